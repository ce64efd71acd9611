"""Kimi-K2.5: patches at the picture's own size, and video as timestamped chunks of a few frames each."""

import math
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from inlaid.families import (
    Batch,
    Count,
    EncoderRun,
    Family,
    Folder,
    Media,
    Output,
    Plan,
    Positive,
    Side,
    Tiktoken,
    Whole,
    register,
)
from inlaid.families.kimi_tools import declarations, in_order
from inlaid.families.steps import clip_of, gathered, spread, stacked

BEGIN, CONTENT, PAD, END = "<|media_begin|>", "<|media_content|>", "<|media_pad|>", "<|media_end|>"
VIDEO = "<|kimi_k25_video_placeholder|>"

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LEAD, _ENDING = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
WORDS = (
    rf"[\p{{Han}}]+|{_LEAD}{_UPPER}*{_LOWER}+{_ENDING}|{_LEAD}{_UPPER}+{_LOWER}*{_ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@register
class Kimi(Family):
    model_types = ("kimi_k25",)
    processor_classes = ("KimiK25Processor",)
    tokenizer_as_written = True
    tags = {"vision_chunk": PAD, "image": f"{BEGIN}image{CONTENT}{PAD}{END}", "video": VIDEO}
    mixed = {"vision_chunk": {"image": {}, "video_chunk": {"prompt": str, "video_idx": Whole}}}

    patch_size: Side = 14
    merge_kernel_size: Side = 2
    in_patch_limit: Count = 16384
    in_patch_limit_each_frame: Count | None = None
    in_patch_limit_video: Count | None = None  # for all the frames of a chunk together
    patch_limit_on_one_side: Side = 512
    fixed_output_tokens: Side | None = None
    sample_fps: Positive = 2.0
    fps: Positive | None = None  # the other families' name for `sample_fps`
    temporal_merge_kernel_size: Side = 4
    timestamp_mode: Literal["hh:mm:ss.fff", "mm:ss.fff", "mm:ss"] = "hh:mm:ss.fff"
    max_num_frames_each_video: Count | None = None

    @classmethod
    def recognises(cls, folder: Folder) -> bool:
        return super().recognises(folder) or (not folder.model_type and "media_proc_cfg" in folder.image)

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        settings = super().read(folder).get("media_proc_cfg")
        if not isinstance(settings, dict):
            problem = "it has no media_proc_cfg. Kimi is read in Moonshot's format, and not in transformers' own"
            raise folder.error("unsupported_setting", problem)
        return settings

    @classmethod
    def tiktoken(cls, folder: Folder) -> Tiktoken:
        listed = folder.tokenizer.get("added_tokens_decoder", {})
        return {"pattern": WORDS, "added": {token["content"]: int(number) for number, token in listed.items()}}

    def targets(self, modality: str) -> Sequence[str]:
        return (VIDEO if modality == "video" else PAD,)

    def template_arguments(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """What Moonshot's tokenizer adds before it applies the template."""
        if not (tools := in_order(arguments.get("tools"))):
            return arguments
        return {"tools_ts_str": declarations(tools), **arguments, "tools": tools}

    def with_items(self, prompts: Sequence[str], items: Mapping[str, Sequence[Mapping[str, Any]]]) -> Sequence[str]:
        """A video's tag gives way to the `prompt`s of its chunks, each of which has a timestamp and one pad."""
        if "video" in items:
            return prompts
        chunks = deque(items.get("vision_chunk", ()))

        def written(tag: re.Match[str]) -> str:
            if not chunks:
                return tag[0]
            first = chunks.popleft()
            if tag[0] == PAD or "prompt" not in first:
                return tag[0]
            text: str = first["prompt"]
            while chunks and _continues(first, chunks[0]):
                text += chunks.popleft()["prompt"]
            return text

        return [re.sub(f"{re.escape(PAD)}|{re.escape(VIDEO)}", written, prompt) for prompt in prompts]

    def plan(self, media: Media) -> Plan:
        if media.kind == "image":
            return self._chunk(media, [0], self.in_patch_limit)
        if media.kind == "video_chunk":
            return self._moving(media, range(len(media.times)))

        total, size = len(media.times), self.temporal_merge_kernel_size
        count = max(round(total * min(self.fps or self.sample_fps, media.rate) / media.rate), 1)
        kept = spread(total, min(count, self.max_num_frames_each_video or count))
        starts = range(0, len(kept), size)
        chunks = [self._moving(media, kept[at : at + size]) for at in starts]
        stamps = [self._timestamp(media.times[kept[at]]) for at in starts]
        text = "".join(f"{at}{BEGIN}video{CONTENT}{chunk.text}{END}" for at, chunk in zip(stamps, chunks, strict=True))
        grids = np.stack([chunk.fields["grid_thws"] for chunk in chunks])
        return Plan(text, PAD, [sheet for chunk in chunks for sheet in chunk.sheets], {"grid_thws": grids})

    def detail_levels(self, media: Media) -> int:
        patches = int(self._patches(media.width, media.height))
        return 0 if self.fixed_output_tokens else min(self.in_patch_limit, patches) - 1

    def plan_at(self, media: Media, level: int) -> Plan:
        return self._chunk(media, [0], level)

    def costliest(self, modality: str) -> Iterable[Media]:
        """The limit counts whole patches only, so sides just short of one more patch get furthest past it."""
        limit = (self.in_patch_limit_each_frame if modality == "video" else None) or self.in_patch_limit
        patch, most = self.patch_size, min(self.patch_limit_on_one_side, 1024)
        sides = np.append(most * patch, np.arange(1, 2 * most + 1) * patch - 1)
        widths, heights = sides[:, None], sides[: most + 1]
        columns, rows = (np.ceil(side / self.cell) for side in self._size(widths, heights, limit))
        width, height = (int(sides[at]) for at in divmod(int((columns * rows).argmax()), len(heights)))
        rate = self.fps or self.sample_fps
        return [clip_of(width, height, 4096, rate) if modality == "video" else Media("image", width, height)]

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        items = batch.in_order(*self.tags)
        return {"pixel_values": stacked(items), "grid_thws": gathered(items, "grid_thws")}

    def encoder_runs(self, plan: Plan, most: int) -> Iterable[EncoderRun]:
        """One run for each chunk."""
        first, patch = 0, plan.sheets[0].unit_width
        for grid in plan.fields["grid_thws"].reshape(-1, 1, 3):
            count = int(grid.prod())
            yield EncoderRun(range(first, first := first + count), (count, 3, patch, patch), {"grid_thws": grid})

    @property
    def cell(self) -> int:
        """The side of the square of pixels that one token stands for."""
        return self.patch_size * self.merge_kernel_size

    def _patches(self, width: Any, height: Any) -> Any:
        return np.maximum(width // self.patch_size, 1) * np.maximum(height // self.patch_size, 1)

    def _size(self, width: Any, height: Any, limit: int) -> list[Any]:
        """The size before padding, for numbers or arrays of them. Nothing is enlarged."""
        longest = self.patch_limit_on_one_side * self.patch_size
        scale = np.minimum(np.sqrt(limit / self._patches(width, height)), longest / np.maximum(width, height))
        return [np.clip(np.trunc(side * np.minimum(scale, 1)), 1, longest) for side in (width, height)]

    def _moving(self, media: Media, frames: Sequence[int]) -> Plan:
        limit = self.in_patch_limit_each_frame or self.in_patch_limit
        if self.in_patch_limit_video:
            limit = min(limit, round(self.in_patch_limit_video / len(frames)))
        return self._chunk(media, frames, limit)

    def _chunk(self, media: Media, frames: Sequence[int], limit: int) -> Plan:
        """The frames take their size from the first, and together cost the tokens of one."""
        first, patch, cell = media.frame(frames[0]), self.patch_size, self.cell
        width, height = map(int, self._size(first.width, first.height, limit))
        columns, rows = math.ceil(width / cell), math.ceil(height / cell)
        resized = [media.frame(frame).resize(width, height, self.resample) for frame in frames]
        sheets = [picture.pad(columns * cell, rows * cell, centre=False).tiles(patch) for picture in resized]
        grid = np.array([len(frames), sheets[0].rows, sheets[0].columns], np.int64)
        return Plan(PAD * (self.fixed_output_tokens or rows * columns), PAD, sheets, {"grid_thws": grid})

    def _timestamp(self, time: float) -> str:
        minutes, seconds = divmod(int(time), 60)
        hours = f"{minutes // 60 % 24:02d}:" if self.timestamp_mode.startswith("hh") else ""
        fraction = f".{int(time % 1 * 1000):03d}" if self.timestamp_mode.endswith("fff") else ""
        return f"{hours}{minutes % 60:02d}:{seconds:02d}{fraction}"


def _continues(first: Mapping[str, Any], chunk: Mapping[str, Any]) -> bool:
    """Whether a chunk is of the video that `first` began. vLLM numbers videos; without that, timestamps start again."""
    if "prompt" not in chunk or chunk.get("video_idx") != first.get("video_idx"):
        return False
    return "video_idx" in first or chunk["prompt"] != first["prompt"]
