"""SmolVLM and Idefics3: square tiles of the picture, then an overview of the whole."""

import math
from collections.abc import Mapping
from typing import Literal

from inlaid.families import (
    Batch,
    Family,
    Filter,
    Media,
    Output,
    Picture,
    Pixels,
    Plan,
    Present,
    Side,
    register,
    units,
)

IMAGE, FENCE, OVERVIEW = "<image>", "<fake_token_around_image>", "<global-img>"
LARGEST_SIDE = 4096


@register
class Idefics3(Family):
    model_types = ("idefics3", "smolvlm")
    processor_classes = ("Idefics3Processor", "SmolVLMProcessor")
    tags = {"image": IMAGE}
    markers = (FENCE, OVERVIEW, *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)))
    fixed = {**Family.fixed, "do_pad": True, "return_row_col_info": False}
    runs = True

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
        rows = batch.by_row("image")
        if not any(rows):
            return {}
        frames, side = (len(rows), max(map(units, rows))), self.tile
        pixels = Pixels(rows, (*frames, 3, side, side))
        return {"pixel_values": pixels, "pixel_attention_mask": Present(pixels, (*frames, side, side))}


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
