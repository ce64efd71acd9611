"""The last pixel steps on a GPU, for its image encoder: 8-bit pixels go up once, and are resized and normalised there.

The CPU still decodes, and does each step that comes before a picture's final run of resizes. The results are the CPU's
to the bit: the weights are the same, their sums are exact in any order, and normalising is a look-up.
"""

import math
from collections.abc import Sequence
from copy import copy

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.family.plan import Picture, Sheet
from inlaid.core.host.values import Array, Tensor
from inlaid.core.media.items import Item
from inlaid.core.pixels.packing import Normal, steps
from inlaid.core.pixels.raster import Raster, in_strips
from inlaid.core.pixels.resample import kernel, reach

MOST_PIXELS = 2048 * 2048  # A resize holds about a hundred bytes for each, so larger pictures are left to the CPU.
MOST_TAPS = 64  # Up to here, the sum of the weights' low halves fits float32.


class DevicePixels:
    """One item's pixels. The CPU has to render `early`, and from then on the device keeps each step for later units."""

    def __init__(self, item: Item, graphs: BuiltinGraphs, device: str) -> None:
        self._item, self._graphs, self._device = item, graphs, device
        self._origins = [_origin(sheet, item.media.kind == "image") for sheet in item.plan.sheets]
        self.early = copy(item)
        self.early.plan = item.plan._replace(sheets=list(dict.fromkeys(self._origins)))
        self._done: dict[tuple[Picture, ...], Raster] = {}

    async def units(self, units: range, dtype: str) -> list[Tensor]:
        """Normalised units, in flat pieces."""
        table, pieces = _table(self._item.family.normal).astype(dtype), []
        for number, inside in self._item.plan.by_sheet(units):
            sheet, raster = self._item.plan.sheets[number], await self._sheet(number)
            width, rows, shifts, channels, entries = steps(
                sheet, raster, 256 * np.arange(3, dtype=np.int32)[None], inside
            )
            piece = await self._run(
                f"normalise_{dtype}",
                lines=raster.data,
                line_shape=_numbers(-1, width),
                runs=rows[:, None] + shifts,
                step_shape=_numbers(len(rows), len(shifts), -1),
                entries=entries[0][channels, None],
                table=table,
            )
            pieces.append(piece)
        return pieces

    async def shaped(self, pieces: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        """The pieces one after another, and then zeros."""
        values, dtype = pieces[0], pieces[0].dtype
        for piece in pieces[1:]:
            values = await self._run(f"join_{dtype}", first=values, second=piece)
        pads = _numbers(0, math.prod(shape) - values.shape[0])
        return await self._run(f"shape_{dtype}", values=values, pads=pads, shape=_numbers(*shape))

    async def _sheet(self, number: int) -> Raster:
        frames, origin = self._item.plan.sheets[number].frames, self._origins[number]
        if origin.frames not in self._done:
            assert self.early.rasters
            raster = self.early.rasters[self.early.plan.sheets.index(origin)]
            self._done[origin.frames] = raster._replace(data=await self._run("widen", lines=raster.data))
        if frames == origin.frames:
            return self._done[frames]
        raster = await self._resized(frames[0])
        return raster._replace(rows=np.concatenate([raster.rows] * len(frames)))

    async def _resized(self, picture: Picture) -> Raster:
        if (picture,) not in self._done:
            assert picture.parent
            source, (_, width, height, resample, left, top) = await self._resized(picture.parent), picture.step
            along = kernel(picture.parent.width, width, resample, left, picture.width, "halves")
            across = kernel(picture.parent.height, height, resample, top, picture.height, "halves")
            data = await self._run(
                "resize",
                lines=source.data,
                line_shape=_numbers(-1, source.stride),
                columns=along.window,
                weights=along.weights,
                width=_numbers(picture.width),
                rows=source.rows[across.window],
                row_weights=across.weights,
                height=_numbers(picture.height),
            )
            self._done[picture,] = in_strips(data, picture.width, picture.height, 1)
        return self._done[picture,]

    async def _run(self, name: str, **feeds: Tensor) -> Tensor:
        return await self._graphs.run(name, self._device, feeds)


def _origin(sheet: Sheet, still: bool) -> Sheet:
    """What the CPU makes for a sheet. A video's frames are made whole, or all would have to be kept at full size."""
    if not still or len(set(sheet.frames)) > 1:
        return sheet
    picture = sheet.frames[0]
    while picture.parent and picture.step[0] == "resize":
        source, (_, width, height, resample, *_) = picture.parent, picture.step
        taps = max(reach(source.width, width, resample), reach(source.height, height, resample))
        if taps > MOST_TAPS or max(source.width, picture.width) * max(source.height, picture.height) > MOST_PIXELS:
            break
        picture = source
    return picture.whole()


def _table(normal: Normal) -> Array:
    """Each channel's value for each level, by the reference's float32 operations."""
    mean, deviation = np.array([normal.mean, normal.deviation], np.float32)[:, :, None]
    table: Array = (np.arange(256, dtype=np.float32) / np.float32(normal.divisor) - mean) / deviation
    return table.ravel()


def _numbers(*numbers: int) -> Array:
    return np.array(numbers, np.int64)
