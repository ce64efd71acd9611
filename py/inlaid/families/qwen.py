"""Qwen2-VL and Qwen2.5-VL: the picture at about its own size, as patches that span two frames."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np

from inlaid.core.family.family import EncoderRun
from inlaid.core.host.values import Array
from inlaid.families import (
    Batch,
    Count,
    Family,
    Folder,
    InputError,
    Media,
    Output,
    Pixels,
    Placed,
    Plan,
    Positive,
    Sheet,
    Side,
    register,
    units,
)
from inlaid.families.mrope import Block, positions
from inlaid.families.steps import CLIP_COLOURS, clip_of, gathered, spread, token_types

START, END = "<|vision_start|>", "<|vision_end|>"
PADS = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
PIXELS = {"image": "pixel_values", "video": "pixel_values_videos"}
WIDEST = 200  # the greatest ratio of the sides
# What Qwen's own tools sample: frames a second, tokens for one time step, and a share of the context for the video.
USUAL_FPS, STEP_TOKENS, VIDEO_SHARE = 2, 768, 0.9

Seconds = Annotated[float, 0, 1e9]


@register
class Qwen2VL(Family):
    model_types: ClassVar[Sequence[str]] = ("qwen2_vl",)
    processor_classes: ClassVar[Sequence[str]] = ("Qwen2VLProcessor",)
    tokenizer_class = "Qwen2Tokenizer"
    tags = {modality: START + pad + END for modality, pad in PADS.items()}
    per_call = ("return_position_ids",)

    # Video does not inherit the picture's settings: what its file leaves out has these values.
    video_defaults: ClassVar[Mapping[str, Any]] = {
        **CLIP_COLOURS,
        "patch_size": 14,
        "size": {"shortest_edge": 100352, "longest_edge": 602112},
    }

    patch_size: Side = 14
    merge_size: Side = 2
    temporal_patch_size: Side = 2
    do_resize: bool = True
    min_pixels: Count = 3136
    max_pixels: Count = 1003520
    size: Mapping[
        Literal["shortest_edge", "longest_edge", "min_pixels", "max_pixels"], Count
    ] = {}  # the same two areas
    resized_width: Side | None = None  # with its twin, a size that is only rounded to whole cells
    resized_height: Side | None = None
    return_position_ids: bool = False

    do_sample_frames: bool = True
    fps: Positive | None = None
    num_frames: Side | None = None
    nframes: Side | None = None  # the same, as Qwen's tools spell it
    min_frames: Side = 4
    max_frames: Side = 768
    video_start: Seconds = 0
    video_end: Seconds | None = None
    # True is transformers' cap. Left unset, a sampled video has the bounds of Qwen's tools, within the context.
    cap_pixels_per_frame: bool | None = None
    max_video_tokens: Count = 128000
    context: Count = 128000
    max_frame_pixels: Count | None = None
    total_pixels: Count | None = None  # of all the time steps together

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        return {**CLIP_COLOURS, **super().read(folder)}

    @classmethod
    def read_video(cls, folder: Folder) -> Mapping[str, Any]:
        # transformers writes its own default, false, into every folder that it saves.
        sampled = {"do_sample_frames": True, "context": folder.text_config.get("max_position_embeddings")}
        return cls._video_settings(folder) | sampled

    @classmethod
    def _video_settings(cls, folder: Folder) -> dict[str, Any]:
        own = {name: value for name, value in (folder.video or folder.image).items() if value is not None}
        shared = ("resample", "do_resize", "do_rescale", "rescale_factor", "do_normalize", "merge_size")
        unset = {name: getattr(cls, name) for name in (*shared, "temporal_patch_size", "do_sample_frames")}
        return {**unset, **cls.video_defaults, **own}

    def updated(self, values: Mapping[str, Any], where: str = "") -> Self:
        changed = super().updated(values, where)
        given = {name for name, value in values.items() if value is not None}
        size: Mapping[Any, int] = changed.size if "size" in given else {}
        for name, edge in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")):
            if name not in given and (area := size.get(edge) or size.get(name)):
                setattr(changed, name, area)
        if asked := given & {"fps", "num_frames", "nframes"}:
            if len(asked) > 1:
                raise InputError("invalid_option", f"{where}{' and '.join(sorted(asked))} exclude each other")
            changed.do_sample_frames |= "do_sample_frames" not in given
            if "nframes" in asked:
                changed.num_frames = changed.nframes
            setattr(changed, "num_frames" if "fps" in asked else "fps", None)
        if (changed.resized_width is None) != (changed.resized_height is None):
            raise InputError("invalid_option", f"{where}resized_width and resized_height go together")
        return changed

    @property
    def cell(self) -> int:
        """The side of the square of pixels that one token stands for."""
        return self.patch_size * self.merge_size

    def targets(self, modality: str) -> Sequence[str]:
        return (PADS[modality],)

    def plan(self, media: Media) -> Plan:
        if media.kind == "image":
            return self._plan(media, [0], *self._size(media.width, media.height, self.max_pixels))
        frames = self._excerpt(media)
        if frames and self.do_sample_frames:
            frames = [frames[index] for index in self._sample(len(frames), media.rate)]
        if not frames:
            raise InputError("invalid_source", f"sampling keeps none of its {len(media.times)} frame(s)")
        return self._video(media, frames)

    def detail_levels(self, media: Media) -> int:
        return self.plan(media).tokens - 1 if self.do_resize else 0

    def plan_at(self, media: Media, level: int) -> Plan:
        """What a `max_pixels` of `level` cells gives, held to that many even for the thinnest picture."""
        shrink = math.sqrt(media.height * media.width / (level * self.cell**2))
        columns, rows = (min(max(int(side / shrink / self.cell), 1), level) for side in (media.width, media.height))
        return self._plan(media, [0], columns * self.cell, rows * self.cell)

    def costliest(self, modality: str) -> Iterable[Media]:
        # Rounding lets thin pictures past a small bound, and enlarged ones past a bound near the lower.
        sizes = [self._fullest(self.max_pixels), *((self.cell * n, self.cell) for n in range(1, WIDEST + 1))]
        sizes += [(n, 10) for n in range(10, 10 * WIDEST + 1)]
        areas = [math.prod(self._size(width, height, self.max_pixels)) for width, height in sizes if self.do_resize]
        size = sizes[areas.index(max(areas)) if areas else 0]
        if modality == "image":
            return [Media("image", *size)]
        # Under a budget for the whole video, fewer and larger frames may come to more tokens.
        span, rate = self.temporal_patch_size, self.fps or USUAL_FPS
        most = (self.num_frames or self.max_frames) // span * span
        counts = sorted({most, *(span << n for n in range(16) if span << n < most)} - {0}, reverse=True)
        return [clip_of(*sides, n, rate) for n in counts for sides in (size, self._fullest(self._frame_area(n)))]

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        outputs: dict[str, Output] = {"mm_token_type_ids": token_types(batch)}
        for modality, name in PIXELS.items():
            items = batch.of(modality)
            width = max((sheet.unit_size for item in items for sheet in item.plan.sheets[:1]), default=0)
            outputs[name] = Pixels([items], (units(items), width))
            outputs[f"{modality}_grid_thw"] = gathered(items, f"{modality}_grid_thw")
        return outputs | self._positions(batch) if self.return_position_ids else outputs

    def encoder_runs(self, plan: Plan, most: int) -> Iterable[EncoderRun]:
        """Patches attend only within their time step, so a video goes through `most` steps at a time."""
        sheet = plan.sheets[0]
        for first in range(0, len(plan.sheets), most):
            steps = min(most, len(plan.sheets) - first)
            patches = range(first * sheet.units, (first + steps) * sheet.units)
            grid = np.array([[steps, sheet.rows, sheet.columns]], np.int64)
            yield EncoderRun(patches, (len(patches), sheet.unit_size), {"grid_thw": grid, "image_grid_thw": grid})

    def token_inputs(self, batch: Batch) -> Mapping[str, Array]:
        return {"position_ids": self._positions(batch)["position_ids"]}

    def _positions(self, batch: Batch) -> dict[str, Array]:
        return positions(batch.attention_mask, [block for item in batch.items for block in self._blocks(item)])

    def _size(self, width: int, height: int, most: int, frames: int = 1) -> tuple[int, int]:
        """The nearest whole cells, scaled so that the area of all the frames is within bounds."""
        cell, sides = self.cell, (width, height)
        if self.resized_width and self.resized_height:
            columns, rows = (max(round(side / cell), 1) for side in (self.resized_width, self.resized_height))
            return columns * cell, rows * cell
        if not self.do_resize:
            if width % cell or height % cell:
                raise InputError("invalid_size", f"without do_resize, {width}×{height} must be multiples of {cell}")
            return sides
        if max(sides) / min(sides) > WIDEST:
            raise InputError("invalid_size", f"one side of {width}×{height} is over {WIDEST} times the other")
        columns, rows = (round(side / cell) for side in sides)
        if frames * columns * rows * cell**2 > most:
            shrink = math.sqrt(frames * height * width / most)
            columns, rows = (max(math.floor(side / shrink / cell), 1) for side in sides)
        elif frames * columns * rows * cell**2 < self.min_pixels:
            grow = math.sqrt(self.min_pixels / (frames * height * width))
            columns, rows = (math.ceil(side * grow / cell) for side in sides)
        return columns * cell, rows * cell

    def _fullest(self, area: int) -> tuple[int, int]:
        """The size with the most cells that `area` allows."""
        cells = max(area // self.cell**2, 1)
        grids = [(min(cells // rows, WIDEST * rows), rows) for rows in range(math.isqrt(cells), 0, -1)]
        columns, rows = max(grids, key=math.prod)
        return columns * self.cell, rows * self.cell

    def _plan(self, media: Media, frames: Sequence[int], width: int, height: int) -> Plan:
        pictures = [media.frame(frame).resize(width, height, self.resample) for frame in frames]
        patch, pad = self.patch_size, PADS[media.kind]
        sheets = [Sheet(step, patch, patch, self.merge_size) for step in self._steps(pictures)]
        grid = np.array([len(sheets), height // patch, width // patch], np.int64)
        tokens = len(sheets) * (width // self.cell) * (height // self.cell)
        return Plan(pad * tokens, pad, sheets, {f"{media.kind}_grid_thw": grid})

    def _steps(self, frames: Sequence[Any]) -> list[tuple[Any, ...]]:
        """The frames in the groups that a patch spans. The last frame fills up the last group."""
        span = self.temporal_patch_size
        filled = [*frames, *[frames[-1]] * (-len(frames) % span)]
        return [tuple(filled[at : at + span]) for at in range(0, len(filled), span)]

    def _excerpt(self, media: Media) -> list[int]:
        end = math.inf if self.video_end is None else self.video_end
        return [frame for frame, time in enumerate(media.times) if self.video_start <= time <= end]

    def _sample(self, total: int, rate: float) -> list[int]:
        """The frames that transformers keeps for `fps` or `num_frames`, and otherwise those that Qwen's tools keep."""
        span = self.temporal_patch_size
        wanted = min(max(total / rate * (self.fps or USUAL_FPS), self.min_frames), self.max_frames, total)
        count = round(self.num_frames / span) * span if self.num_frames else int(wanted) // span * span
        if not (self.fps or self.num_frames):
            return spread(total, total if wanted == total else count)
        if count > total:
            raise InputError("invalid_option", f"num_frames asks for {count} frames, and the video has {total}")
        return [int(np.float32(number * (total / count))) for number in range(count)]

    def _frame_area(self, frames: int) -> int:
        """The most pixels for each of so many frames."""
        each, total, cell = self.max_frame_pixels, self.total_pixels, self.cell
        if self.cap_pixels_per_frame:
            total = total or int(self.max_video_tokens * cell**2 * VIDEO_SHARE)
        elif self.cap_pixels_per_frame is None and self.do_sample_frames:
            each = each or STEP_TOKENS * cell**2
            total = total or int(min(self.max_video_tokens, self.context) * cell**2 * VIDEO_SHARE)
        most = min(self.max_pixels, each or self.max_pixels)
        if not total:
            return most
        return max(min(most, total * self.temporal_patch_size // frames), int(self.min_pixels * 1.05))

    def _video(self, media: Media, frames: Sequence[int]) -> Plan:
        return self._plan(media, frames, *self._size(media.width, media.height, self._frame_area(len(frames))))

    def _blocks(self, item: Placed) -> Iterator[Block]:
        steps, rows, columns = item.plan.fields[f"{item.modality}_grid_thw"].tolist()
        merge = math.isqrt(steps * rows * columns // item.plan.tokens)  # a video's may not be the picture's
        yield Block(item.row, item.span.offset, (steps, rows // merge, columns // merge))


@register
class Qwen25VL(Qwen2VL):
    """Its positions in time follow the clock."""

    model_types = ("qwen2_5_vl",)
    processor_classes = ("Qwen2_5_VLProcessor",)

    tokens_per_second: Positive = 4

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        vision = folder.config.get("vision_config") or {}
        return {"tokens_per_second": vision.get("tokens_per_second"), **super().read(folder)}

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        seconds = gathered(batch.of("video"), "second_per_grid_ts")
        return {**super().tensors(batch), "second_per_grid_ts": None if seconds is None else seconds.reshape(-1)}

    def _video(self, media: Media, frames: Sequence[int]) -> Plan:
        plan = super()._video(media, frames)
        seconds = self.temporal_patch_size / (len(frames) / len(self._excerpt(media)) * media.rate)
        return plan._replace(fields={**plan.fields, "second_per_grid_ts": np.array([seconds], np.float32)})

    def _blocks(self, item: Placed) -> Iterator[Block]:
        (seconds,) = item.plan.fields.get("second_per_grid_ts", [0])
        return (block._replace(interval=self.tokens_per_second * seconds) for block in super()._blocks(item))
