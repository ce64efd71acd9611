"""The "any resolution" tiles of LLaVA-NeXT, in transformers' format and in the original."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from inlaid.families import InputError, Media, Picture, Plan, Sheet, Side
from inlaid.families.steps import Resized


class AnyResolution(Resized):
    """An overview of the picture, then its tiles on whichever of some canvases keeps the most of it."""

    image_grid_pinpoints: Sequence[tuple[Side, Side]] = ((336, 672), (672, 336), (672, 672), (1008, 336), (336, 1008))
    patch_size: Side = 14

    @property
    def canvases(self) -> Sequence[tuple[int, int]]:
        """Each as (width, height)."""
        raise NotImplementedError

    def tiled(self, picture: Picture) -> Plan:
        """The plan for a picture as it is, made from `tiles` and `kept_cells`."""
        raise NotImplementedError

    def tiles(self, picture: Picture) -> list[Sheet]:
        tile = self.fit(Picture(1, 1)).width
        width, height = self._canvas(picture)
        if self.fit(Picture(tile, tile)).parent or width % tile or height % tile:
            raise InputError("invalid_option", "size and crop_size must be one square that divides every pinpoint")
        across, down = width / picture.width, height / picture.height
        if across < down:
            fitted = picture.resize(width, min(math.ceil(picture.height * across), height), self.resample)
        else:
            fitted = picture.resize(min(math.ceil(picture.width * down), width), height, self.resample)
        return [picture.resize(tile, tile, self.resample).whole(), fitted.pad(width, height).tiles(tile)]

    def kept_cells(self, picture: Picture, tiles: Sheet) -> int:
        """The tiles' features once the model has cut off the padding and ended each row with one more."""
        rows, columns = self._unpadded(picture, tiles)
        return len(rows) * (len(columns) + 1)

    def joined_rows(self, plan: Plan, picture: Picture | None) -> NDArray[np.int64]:
        """The encoder's rows for the overview, then for the tiles' patches as they lie on the canvas.

        With the `picture` that the plan is for, the padding is cut off and each row of patches ends with the newline,
        which the encoder gives after every tile's own rows.
        """
        tiles = plan.sheets[1]
        side = tiles.unit_width // self.patch_size
        by_tile = np.arange(plan.units * (side**2 + bool(picture))).reshape(plan.units, -1)[:, : side**2]
        canvas = (
            by_tile[1:].reshape(tiles.rows, tiles.columns, side, side).swapaxes(1, 2).reshape(tiles.rows * side, -1)
        )
        if picture:
            canvas = np.pad(canvas[np.ix_(*self._unpadded(picture, tiles))], ((0, 0), (0, 1)), constant_values=side**2)
        return np.concatenate([by_tile[0], canvas.ravel()], dtype=np.int64)

    def _unpadded(self, picture: Picture, tiles: Sheet) -> tuple[range, range]:
        """The rows and columns of the canvas's patches that the model keeps."""
        side = tiles.unit_width // self.patch_size
        rows, columns = tiles.rows * side, tiles.columns * side
        top = left = 0
        if picture.width / picture.height > columns / rows:
            top = (rows - int(round(picture.height * (columns / picture.width), 7))) // 2
        else:
            left = (columns - int(round(picture.width * (rows / picture.height), 7))) // 2
        return range(top, rows - top), range(left, columns - left)

    def smaller_plans(self, media: Media) -> list[Plan]:
        """The model finds the canvas from the picture's size, so a coarser plan shrinks the picture to fit one."""
        most = self.tiled(media.picture).tokens
        sizes = {_inside(media.picture, canvas) for canvas in self.canvases}
        pictures = [media.picture.resize(*size, self.resample) for size in sorted(sizes) if min(size)]
        plans = [self.tiled(picture) for picture in pictures if picture.width < media.width]
        return sorted((plan for plan in plans if plan.tokens < most), key=lambda plan: plan.tokens)

    def plan(self, media: Media) -> Plan:
        return self.tiled(media.picture)

    def detail_levels(self, media: Media) -> int:
        return len(self.smaller_plans(media))

    def plan_at(self, media: Media, level: int) -> Plan:
        return self.smaller_plans(media)[level - 1]

    def costliest(self, modality: str) -> Iterable[Media]:
        return [Media("image", width, height) for width, height in self.canvases]

    def _canvas(self, picture: Picture) -> tuple[int, int]:
        def loss(canvas: tuple[int, int]) -> tuple[int, int]:
            return -min(math.prod(_inside(picture, canvas)), picture.width * picture.height), math.prod(canvas)

        if not self.canvases:
            raise InputError("invalid_option", "image_grid_pinpoints is empty")
        return min(self.canvases, key=loss)


def _inside(picture: Picture, canvas: tuple[int, int]) -> tuple[int, int]:
    scale = min(canvas[0] / picture.width, canvas[1] / picture.height)
    return int(picture.width * scale), int(picture.height * scale)
