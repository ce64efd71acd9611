"""LFM2-VL and LFM2.5-VL: a small picture at about its own size, and a large one as tiles and a thumbnail."""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate, product
from typing import Any, NamedTuple, Self

import numpy as np

from inlaid.core.family.markup import CallSyntax, Notation, Reasoning
from inlaid.families import (
    Batch,
    EncoderRun,
    Family,
    Filter,
    Folder,
    InputError,
    Media,
    Output,
    Plan,
    Positive,
    Side,
    register,
)
from inlaid.families.steps import by_patch, gathered, sequences

IMAGE, START, END, THUMBNAIL = "<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>"
TILE = "<|img_row_{}_col_{}|>"

Grid = tuple[int, int]  # columns and rows


class Views(NamedTuple):
    """What the model is shown of a picture. Either may be (0, 0), for none."""

    tiles: Grid
    whole: Grid  # in tokens


@register
class Lfm2VL(Family):
    model_types = ("lfm2_vl", "lfm2-vl")
    published_dtypes = {"embed_tokens": "fp16", "vision_encoder": "fp16", "decoder_model_merged": "q4"}
    processor_classes = ("Lfm2VlProcessor",)
    tags = {"image": IMAGE}
    markers = (START, END, THUMBNAIL, *(TILE.format(*place) for place in product(range(1, 11), repeat=2)))
    frame = ("", "")
    reasoning = Reasoning()
    call_syntax = CallSyntax(  # a list of calls in Python
        block=("<|tool_call_start|>[", "]<|tool_call_end|>"),
        call=("", "(", ")"),
        between=", ",
        arguments=Notation(key=("", "="), words=("True", "False", "None")),
    )
    fixed = {**Family.fixed, "do_pad": True}

    resample: Filter = 2
    do_resize: bool = True  # transformers resizes either way
    encoder_patch_size: Side = 16
    downsample_factor: Side = 2
    min_image_tokens: Side = 64
    max_image_tokens: Side = 256  # for the whole view alone. The option of this name is a budget for all the views
    max_pixels_tolerance: Positive = 2.0
    do_image_splitting: bool = True
    tile_size: Side = 512
    min_tiles: Side = 2
    max_tiles: Side = 10
    use_thumbnail: bool = True
    use_image_special_tokens: bool = True

    @classmethod
    def read(cls, folder: Folder) -> Mapping[str, Any]:
        # config.json has most of these too, and may disagree. transformers does not read them there.
        return {**super().read(folder), "use_image_special_tokens": folder.processor.get("use_image_special_tokens")}

    def updated(self, values: Mapping[str, Any], where: str = "") -> Self:
        changed = super().updated(values, where)
        if changed.do_image_splitting and (changed.min_tiles > changed.max_tiles or changed.tile_size % changed._cell):
            problem = f"min_tiles must not exceed max_tiles, and tile_size must be a multiple of {changed._cell}"
            raise InputError("invalid_option", where + problem)
        return changed

    def plan(self, media: Media) -> Plan:
        return self._plan(media, self._views(media, self.max_tiles))

    def detail_levels(self, media: Media) -> int:
        return len(self._coarser(media))

    def plan_at(self, media: Media, level: int) -> Plan:
        return self._plan(media, self._coarser(media)[level - 1])

    def costliest(self, modality: str) -> Iterable[Media]:
        """A line that is long enough to be split takes the most tiles, and its whole view fills a sequence."""
        split = self.max_image_tokens * self.max_pixels_tolerance * self.downsample_factor + 1
        return [Media("image", max(math.ceil(split * self._cell), self._room**2 // self.max_image_tokens + 1), 1)]

    def tensors(self, batch: Batch) -> Mapping[str, Output]:
        images = batch.of("image")
        mask = by_patch([image for image in images if image.plan.sheets], "pixel_attention_mask")
        return {
            "pixel_values": sequences(images, mask),
            "pixel_attention_mask": mask,
            "spatial_shapes": gathered(images, "spatial_shapes"),
        }

    def encoder_runs(self, plan: Plan, most: int) -> Iterable[EncoderRun]:
        counts, starts = plan.sequences, list(accumulate(plan.sequences, initial=0))
        step = most if plan.fields["pixel_attention_mask"][0].all() else 1  # only a run's last view may end in padding
        for first in range(0, len(counts), step):
            stop = min(first + step, len(counts))
            feeds = {name: rows[first:stop] for name, rows in plan.fields.items()}
            shape = (*feeds["pixel_attention_mask"].shape, plan.sheets[0].unit_size)
            yield EncoderRun(range(starts[first], starts[stop]), shape, feeds)

    @property
    def _cell(self) -> int:
        """The side of the square of pixels that one token stands for."""
        return self.encoder_patch_size * self.downsample_factor

    @property
    def _tile_tokens(self) -> int:
        return (self.tile_size // self._cell) ** 2 * self.do_image_splitting

    @property
    def _room(self) -> int:
        """The most tokens that one view can have, and so what each is padded to."""
        return max(self.max_image_tokens, self._tile_tokens)

    def _plan(self, media: Media, views: Views) -> Plan:
        patch, mark = self.encoder_patch_size, self.use_image_special_tokens
        (columns, rows), (across, down), side = views.tiles, views.whole, self.tile_size // patch
        places = list(product(range(1, rows + 1), range(1, columns + 1)))
        text = "".join(TILE.format(*place) * mark + IMAGE * self._tile_tokens for place in places)
        sheets, shapes = [], [(side, side)] * len(places)
        if places:
            canvas = media.picture.resize(columns * self.tile_size, rows * self.tile_size, self.resample)
            sheets.append(canvas.patches(patch, merge=side))
        if across:
            sheets.append(media.picture.resize(across * self._cell, down * self._cell, self.resample).patches(patch))
            shapes.append((sheets[-1].rows, sheets[-1].columns))
            text += THUMBNAIL * (mark and bool(places)) + IMAGE * (across * down)
        counts = [math.prod(shape) for shape in shapes]
        mask = np.arange(self._room * self.downsample_factor**2) < np.array(counts)[:, None]
        fields = {"pixel_attention_mask": mask.astype(np.int32), "spatial_shapes": np.array(shapes, np.int64)}
        return Plan(START * mark + text + END * mark, IMAGE, sheets, fields, sequences=counts)

    def _views(self, media: Media, max_tiles: int) -> Views:
        width, height, cell = media.width, media.height, self._cell
        area = math.prod(max(round(side / cell) * cell, self.encoder_patch_size) for side in (width, height))
        large = area > self.max_image_tokens * cell**2 * self.max_pixels_tolerance
        if not (large and self.do_image_splitting and max_tiles > 1):
            return Views((0, 0), self._whole(media))
        least, tiles = math.inf, (1, 1)
        for grid in self._grids(max_tiles):  # of two that fit as well, the larger wins if the picture half fills it
            error = abs(width / height - grid[0] / grid[1])
            if error < least or (error == least and 2 * width * height > math.prod(grid) * self.tile_size**2):
                least, tiles = error, grid
        if tiles == (1, 1):  # a lone tile is not announced, and has no thumbnail
            return Views((0, 0), (self.tile_size // cell,) * 2)
        return Views(tiles, self._whole(media) if self.use_thumbnail else (0, 0))

    def _grids(self, max_tiles: int) -> list[Grid]:
        counts = range(self.min_tiles, max_tiles + 1)
        return [(across, count // across) for count in counts for across in range(1, count + 1) if count % across == 0]

    def _whole(self, media: Media) -> Grid:
        sides, cell = (media.width, media.height), self._cell
        columns, rows = (max(round(side / cell), 1) for side in sides)
        if columns * rows > self.max_image_tokens:
            columns, rows = self._shrunk(media, self.max_image_tokens)
        elif columns * rows < self.min_image_tokens:
            scale = math.sqrt(self.min_image_tokens * cell**2 / math.prod(sides))
            columns, rows = (math.ceil(side * scale / cell) for side in sides)
        # A sliver may still be longer than a sequence. transformers fails on it, and here it is squeezed.
        return (
            (columns, rows) if columns * rows <= self._room else _squeezed(self._shrunk(media, self._room), self._room)
        )

    def _shrunk(self, media: Media, tokens: int) -> Grid:
        scale = math.sqrt(media.width * media.height / (tokens * self._cell**2))
        columns, rows = (max(math.floor(side / scale / self._cell), 1) for side in (media.width, media.height))
        return columns, rows

    def _coarser(self, media: Media) -> list[Views]:
        """The picture in fewer tiles, then whole, and then ever smaller. The cheapest comes first."""

        def tokens(views: Views) -> int:
            return math.prod(views.tiles) * self._tile_tokens + math.prod(views.whole)

        whole, full = self._whole(media), tokens(self._views(media, self.max_tiles))
        choices = {self._views(media, most) for most in range(self.min_tiles, self.max_tiles)} | {Views((0, 0), whole)}
        choices |= {Views((0, 0), _squeezed(self._shrunk(media, most), most)) for most in range(1, math.prod(whole))}
        return sorted((views for views in choices if tokens(views) < full), key=lambda views: (tokens(views), views))


def _squeezed(grid: Grid, tokens: int) -> Grid:
    return min(grid[0], tokens), min(grid[1], tokens)
