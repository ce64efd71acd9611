"""The last pixel step: from a sheet's 8-bit levels to the model's units, normalised, written where they belong."""

import math
from typing import NamedTuple

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.family.plan import Sheet
from inlaid.core.host.graphs import Job
from inlaid.core.host.values import Array, Part, Tensor
from inlaid.core.pixels.raster import Raster, shares

STEP = 1 << 16  # values that the graph handles at a time


class Normal(NamedTuple):
    """A value is (level / divisor − mean) / deviation."""

    divisor: float
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @property
    def folds(self) -> bool:
        """Whether the deviation is one power of two. Folding that into the others changes no bit, and saves a pass."""
        return len(set(self.deviation)) == 1 and math.frexp(self.deviation[0])[0] == 0.5


class Steps(NamedTuple):
    """The graph sees the raster as runs of `width` bytes. Step n gathers the runs `shifts + rows[n]`, and normalises
    them with `constants[:, channels[n]]`: the means, then the deviations."""

    width: int
    rows: Array
    shifts: Array
    channels: Array
    constants: Array


async def pack(
    graphs: BuiltinGraphs, sheet: Sheet, raster: Raster, normal: Normal, out: Tensor, start: int, units: range
) -> list[Job]:
    """Jobs that write `units` of a sheet into `out`, from element `start` on."""
    size, copies = 4 * len(units) * sheet.unit_size, 1
    if len(set(sheet.frames)) == 1 and not sheet.channels_last and _by_rows(sheet, units):
        copies, sheet = len(sheet.frames), sheet._replace(frames=sheet.frames[:1])
        raster = raster._replace(rows=raster.rows[: sheet.frames[0].height])
    graph = await graphs.get(f"pack_{'folded_' * normal.folds}{'repeated_' * (copies > 1)}{out.dtype}")
    by_channel = np.array([normal.mean, normal.deviation], np.float32)
    width, rows, shifts, channels, constants = steps(sheet, raster, by_channel, units)
    fold = normal.deviation[0] if normal.folds else 1.0
    shared = {"shifts": shifts, "divisor": np.array(normal.divisor * fold, np.float32), "means": constants[0] / fold}
    if not normal.folds:
        shared["deviations"] = constants[1]
    shape = (len(shifts), rows.shape[1] * width * copies)
    if copies > 1:
        shapes = {"plane_shape": (-1, 1, sheet.unit_size // 3), "copies": (1, copies, 1), "strip_shape": shape}
        shared |= {name: np.array(own, np.int64) for name, own in shapes.items()}
    jobs = []
    for a, b in shares(len(rows), size, graphs.host.pixel_workers):
        first, stop = int(rows[a:b].min()), int(rows[a:b].max() + shifts[-1, 0]) + 1
        feeds = shared | {"rows": rows[a:b] - first, "channels": channels[a:b]}
        target = Part(out, start + a * shape[0] * shape[1], (b - a, *shape))
        jobs.append(Job(Part(raster.data, first * width, (1, stop - first, width)), graph, feeds, target))
    return jobs


def steps(sheet: Sheet, raster: Raster, constants: Array, units: range) -> Steps:
    """Where the values of some units lie. `constants` has a column for each channel."""
    return (_channels_last if sheet.channels_last else _channels_first)(sheet, raster, constants, units)


def _by_rows(sheet: Sheet, units: range) -> bool:
    """Whether a step is a row of blocks, as it is for all of a sheet's patches."""
    return sheet.unit_size < STEP and len(units) == sheet.units


def _channels_first(sheet: Sheet, raster: Raster, constants: Array, units: range) -> Steps:
    frames, height, width, merge = len(sheet.frames), sheet.unit_height, sheet.unit_width, sheet.merge
    # Axes: block row, row in the block, column in the block, channel, frame, line of the unit.
    lines = raster.rows.reshape(frames, -1, merge, 1, height, 3).transpose(1, 2, 3, 5, 0, 4)
    block = (lines * sheet.columns + np.arange(merge, dtype=np.int32).reshape(merge, 1, 1, 1)).reshape(len(lines), -1)
    shifts = np.arange(0, sheet.columns, merge, dtype=np.int32)[:, None]

    if _by_rows(sheet, units):
        constants = np.tile(constants.repeat(sheet.unit_size // 3, axis=1)[:, None], merge * merge)
        return Steps(width, block, shifts, np.zeros(len(block), np.int32), constants)
    # Tiles: a step is some lines of one channel.
    count = max(n for n in range(1, max(1, min(height, STEP // width)) + 1) if height % n == 0)
    rows = (block[:, None] + shifts).reshape(sheet.units, -1)[units.start : units.stop].reshape(-1, count)
    channels = np.arange(len(rows), dtype=np.int32) // (frames * height // count) % 3
    return Steps(width, rows, shifts[:1], channels, constants[:, :, None])


def _channels_last(sheet: Sheet, raster: Raster, constants: Array, units: range) -> Steps:
    """No two values lie together in the raster, so a run is one byte. A step is some units that stand side by side."""
    width, merge = sheet.unit_width, sheet.merge
    # Axes: row of units, frame, line of the unit, pixel of the line, channel.
    lines = raster.rows.reshape(len(sheet.frames), sheet.rows, -1, 1, 3).swapaxes(0, 1)
    leftmost = (lines * raster.stride + np.arange(width, dtype=np.int32)[:, None]).reshape(sheet.rows, -1)
    order = np.arange(sheet.units, dtype=np.int32).reshape(-1, merge, sheet.columns // merge, merge).swapaxes(1, 2)
    count = math.gcd(merge if merge > 1 else sheet.columns, units.start, units.stop)
    row, column = np.divmod(order.ravel()[units.start : units.stop : count], sheet.columns)
    shifts = np.arange(0, count * width, width, dtype=np.int32)[:, None]
    constants = np.tile(constants[:, None], sheet.unit_size // 3)
    return Steps(1, leftmost[row] + column[:, None] * width, shifts, np.zeros(len(row), np.int32), constants)
