"""SmolVLM and Idefics3: square tiles of the picture, then an overview of the whole. SmolVLM2 adds video."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal

import numpy as np

from inlaid.families import (
    Batch,
    EncoderRun,
    Family,
    Filter,
    Folder,
    Media,
    Output,
    Picture,
    Placed,
    Plan,
    Positive,
    Present,
    Side,
    register,
)
from inlaid.families.steps import clip_of, padded

IMAGE, FENCE, OVERVIEW = "<image>", "<fake_token_around_image>", "<global-img>"
LARGEST_SIDE = 4096

# DocTags, in which the Docling models write a page. Other vocabularies have none of them.
_ELEMENTS = (
    "doctag text title paragraph caption footnote formula code smiles chart picture otsl form key_value_region "
    "references page_header page_footer ordered_list unordered_list list_item checkbox_selected checkbox_unselected "
    "group page_break"
)
DOCTAGS = (
    *(f"<{end}{name}>" for name in _ELEMENTS.split() for end in ("", "/")),
    *(f"<{end}section_header_level_{level}>" for level in range(1, 7) for end in ("", "/")),
    *(f"<{cell}>" for cell in ("fcel", "ecel", "lcel", "ucel", "xcel", "nl", "ched", "rhed", "srow")),
    *("<key_", "</key_", "<value_", "</value_", "<link_", "<rec_", "<loc_"),
    *(f"<loc_{n}>" for n in range(501)),
)


@register
class Idefics3(Family):
    model_types = ("idefics3",)
    processor_classes = ("Idefics3Processor",)
    tags = {"image": IMAGE}
    markers = (FENCE, OVERVIEW, *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)))
    words = DOCTAGS
    fixed = {**Family.fixed, "do_pad": True, "return_row_col_info": False}

    resample: Filter = 1
    size: Mapping[Literal["longest_edge"], Side] = {"longest_edge": 1456}
    max_image_size: Mapping[Literal["longest_edge"], Side] = {"longest_edge": 364}
    do_image_splitting: bool = True
    image_seq_len: Side = 169

    @property
    def tile(self) -> int:
        return self.max_image_size["longest_edge"]

    def plan(self, media: Media) -> Plan:
        return self._plan(media.picture, self.size["longest_edge"])

    def detail_levels(self, media: Media) -> int:
        return (self.size["longest_edge"] - 1) // self.tile

    def plan_at(self, media: Media, level: int) -> Plan:
        return self._plan(media.picture, level * self.tile)

    def _plan(self, picture: Picture, edge: int) -> Plan:
        picture = picture.resize(*_fit(picture, edge), self.resample)
        features = IMAGE * self.image_seq_len
        text, sheets = "", []
        if self.do_image_splitting:
            picture = picture.resize(*_whole_tiles(picture, self.tile), self.resample)
            tiles = picture.tiles(self.tile)
            if tiles.units > 1:
                sheets.append(tiles)
                for row in range(1, tiles.rows + 1):
                    text += "".join(f"{FENCE}<row_{row}_col_{n + 1}>{features}" for n in range(tiles.columns)) + "\n"
                text += "\n"
        overview = picture.resize(self.tile, self.tile, self.resample).whole()
        return Plan(f"{text}{FENCE}{OVERVIEW}{features}{FENCE}", IMAGE, [*sheets, overview])

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        pixels = padded(self._groups(batch))
        mask = Present(pixels, (*pixels.shape[:2], *pixels.shape[3:]))
        return {"pixel_values": pixels, "pixel_attention_mask": mask}

    def encoder_runs(self, plan: Plan, most: int) -> Iterable[EncoderRun]:
        for units, shape, *_ in super().encoder_runs(plan, most):
            mask = np.broadcast_to(True, (1, len(units), *shape[2:]))
            yield EncoderRun(units, (1, *shape), {"pixel_attention_mask": mask}, axis=1)

    def _groups(self, batch: Batch) -> Sequence[Sequence[Placed]]:
        return batch.by_row(*self.tags)


@register
class SmolVLM(Idefics3):
    """A video is a sentence about it, and then each frame's time and overview."""

    model_types = ("smolvlm",)
    published_dtypes = {"embed_tokens": "fp16", "vision_encoder": "q4", "decoder_model_merged": "q4"}
    processor_classes = ("SmolVLMProcessor",)
    tokenizer_as_written = True
    tags = {"image": IMAGE, "video": "<video>"}

    do_sample_frames: bool = True
    fps: Positive | None = None
    num_frames: Side | None = None  # the most that sampling keeps

    @classmethod
    def read_video(cls, folder: Folder) -> Mapping[str, Any]:
        own = {name: value for name, value in (folder.video or folder.image).items() if value is not None}
        sampling = own.get("video_sampling") or {}
        rates = {"fps": sampling.get("fps"), "num_frames": sampling.get("max_frames")} if sampling else {}
        # transformers' chat call samples whenever it knows how, whatever the file says.
        return {"size": sampling.get("video_size"), **own, **rates, "do_sample_frames": True}

    def plan(self, media: Media) -> Plan:
        if media.kind == "image":
            return super().plan(media)
        frames = self._sample(media)
        length = timedelta(seconds=int(len(media.times) / media.rate))
        count = _in_words(len(frames))
        text = f"You are provided the following series of {count} frames from a {length} [H:MM:SS] video.\n"
        size, sheets = _fit(media.picture, min(self.size["longest_edge"], LARGEST_SIDE)), []
        for frame in frames:
            minutes, seconds = divmod(int(media.times[frame]), 60)
            text += f"\nFrame from {minutes:02d}:{seconds:02d}:{FENCE}{OVERVIEW}{IMAGE * self.image_seq_len}{FENCE}"
            picture = media.frame(frame).resize(*size, self.resample)
            sheets.append(picture.resize(self.tile, self.tile, self.resample).whole())
        return Plan(text + "\n\n", IMAGE, sheets)

    def costliest(self, modality: str) -> Iterable[Media]:
        return [*super().costliest(modality), clip_of(self.tile, self.tile, self.num_frames or 4096, self.fps or 1)]

    def _groups(self, batch: Batch) -> Sequence[Sequence[Placed]]:
        """transformers gives each video a row, and cannot mix videos with pictures. The model reads either form."""
        return super()._groups(batch) if batch.of("image") else [[video] for video in batch.of("video")]

    def _sample(self, media: Media) -> list[int]:
        total, duration = len(media.times), len(media.times) / media.rate
        if not (self.do_sample_frames and (self.fps or self.num_frames)):
            return list(range(total))
        fps, most = self.fps or media.rate, self.num_frames or total
        first, last = 0, total - 1
        if duration - 2 > most * fps and int(media.rate) < min(int(total - media.rate), last):
            first, last = int(media.rate), min(int(total - media.rate), last)  # a long clip loses a second at each end
        points = np.linspace(first, last, max(min(round(fps * duration), most), 1))
        return sorted({int(point) for point in points})


def _in_words(number: int) -> str:
    small = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
    tens = "twenty thirty forty fifty sixty seventy eighty ninety"
    if number < 20:
        return f"{small} seventeen eighteen nineteen".split()[number]
    if number < 100:
        return tens.split()[number // 10 - 2] + (f"-{_in_words(number % 10)}" if number % 10 else "")
    unit, name = (100, "hundred") if number < 1000 else (1000, "thousand")
    many, rest = divmod(number, unit)
    return f"{_in_words(many)} {name}" + (f"{' and' if rest < 100 else ','} {_in_words(rest)}" if rest else "")


def _fit(picture: Picture, edge: int) -> tuple[int, int]:
    """The long side becomes `edge`, also when that enlarges, and the short side is made even."""
    wide = picture.width >= picture.height
    ratio = picture.width / picture.height
    short = int(edge / ratio) if wide else int(edge * ratio)
    short = max(short + short % 2, 1)
    if edge > LARGEST_SIDE:
        short = int(LARGEST_SIDE / (edge / short)) if wide else int(LARGEST_SIDE * (short / edge))
        edge, short = LARGEST_SIDE, max(short, 1)
    return (edge, short) if wide else (short, edge)


def _whole_tiles(picture: Picture, tile: int) -> tuple[int, int]:
    ratio = picture.width / picture.height
    long = math.ceil(max(picture.width, picture.height) / tile) * tile
    if picture.width >= picture.height:
        return long, math.ceil(max(int(long / ratio), 1) / tile) * tile
    return math.ceil(max(int(long * ratio), 1) / tile) * tile, long
