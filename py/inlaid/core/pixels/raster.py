"""Runs a plan's pixel steps as ONNX graphs. The pixels stay with the host; only indices and weights are made here.

A `Raster` is a 2-D block of bytes and two index maps: channel c of pixel (x, y) is `data[rows[y, c], cells[x, c]]`.
Interleaved and planar layouts, grey, flips, crops and padding are all just maps, and cost nothing until a pass
reads through them. A pass works in bands of rows, so its scratch memory stays small whatever the picture's shape.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.family.plan import Picture
from inlaid.core.host.graphs import Job
from inlaid.core.host.pictures import Decoded
from inlaid.core.host.values import Array, Part, Tensor
from inlaid.core.pixels.resample import Kernel, kernel

CHANNELS = np.arange(3, dtype=np.int32)
STRIP = 32  # rows that are turned on their side together
SLAB = 256  # bytes of each line that a quarter turn moves together
BAND_BYTES = 6 << 20


class Raster(NamedTuple):
    data: Tensor
    stride: int  # bytes in a line
    rows: Array
    cells: Array

    @property
    def planar(self) -> bool:
        """Whether each channel has lines of its own."""
        return bool(self.rows[0, 0] != self.rows[0, 1])

    @property
    def tidy(self) -> bool:
        """Whether each line is exactly one channel of one row."""
        return len(self.cells) == self.stride and bool((self.cells == _count(self.stride)[:, None]).all())

    def lines(self, first: int, stop: int) -> Part:
        return Part(self.data, first * self.stride, (1, stop - first, self.stride))

    @property
    def line_count(self) -> int:
        return self.data.nbytes // self.stride


def _count(n: int) -> Array:
    return np.arange(n, dtype=np.int32)


def _each_channel(index: Array) -> Array:
    return index[:, None].repeat(3, axis=1)


def _strip_rows(height: int, strip: int) -> Array:
    """The row map of strips that each hold their red lines, then their green, then their blue."""
    y = _count(height)[:, None]
    rows: Array = y + y // strip * 2 * strip + CHANNELS * strip
    return rows


def in_strips(data: Tensor, width: int, height: int, strip: int) -> Raster:
    return Raster(data, width, _strip_rows(height, strip), _each_channel(_count(width)))


def shares(count: int, size: int, workers: int) -> Iterator[tuple[int, int]]:
    """Split `count` steps, which touch `size` bytes in all, into even runs: small ones, and enough for every worker."""
    runs = -(-size // BAND_BYTES)
    if size > 1 << 18:
        runs = -(-runs // workers) * workers
    runs = max(1, min(runs, count))
    return pairwise(count * run // runs for run in range(runs + 1))


class Rasters:
    def __init__(self, graphs: BuiltinGraphs) -> None:
        self.host, self.graphs = graphs.host, graphs

    async def opaque(self, decoded: Decoded, planes: bool) -> Raster:
        """Decoded pixels over white. They are (height, width, channels), or with `planes` the other way round."""
        pixels = decoded["pixels"]
        if planes:
            channels, height, width = pixels.shape
            rows = _count(height)[:, None] + CHANNELS % channels * height
            return Raster(pixels, width, rows, _each_channel(_count(width)))
        height, width, channels = pixels.shape
        first = _count(width)[:, None] * channels
        colours = CHANNELS[:: -1 if decoded.get("blue_first") else 1] * (channels > 2)
        raster = Raster(pixels, width * channels, _each_channel(_count(height)), first + colours)
        return await self._pass(raster, alpha=first + (channels - 1)) if decoded["alpha"] else raster

    async def upright(self, raster: Raster, orientation: int) -> Raster:
        if orientation >= 5:
            raster = await self._turn(raster)
        flip_x, flip_y = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
        return raster._replace(rows=raster.rows[:: -1 if flip_y else 1], cells=raster.cells[:: -1 if flip_x else 1])

    async def render(self, picture: Picture, done: dict[Picture, Raster]) -> Raster:
        """Follow a recipe. `done` starts with its source, and keeps each step for recipes that share it."""
        if picture not in done:
            assert picture.parent is not None, "the source is rendered by the decoder"
            parent = await self.render(picture.parent, done)
            step, *arguments = picture.step
            if step == "crop":
                done[picture] = cropped(parent, arguments[0], arguments[1], picture.width, picture.height)
            elif step == "pad":
                done[picture] = await self._pad(parent, picture, *arguments)
            else:
                done[picture] = await self._resize(parent, picture, *arguments)
        return done[picture]

    async def settle(self, raster: Raster, source: Tensor) -> Raster:
        """A tidy raster that shares no memory with `source`, which may be the caller's own array."""
        return raster if raster.tidy and raster.data is not source else await self._pass(raster, always=True)

    async def join(self, rasters: Sequence[Raster]) -> Raster:
        """Tidy rasters of one width, one below the other."""
        first = rasters[0]
        if all(raster is first for raster in rasters):
            return first._replace(rows=np.concatenate([first.rows] * len(rasters)))
        starts = np.cumsum([0] + [raster.line_count for raster in rasters]).tolist()
        joined = first._replace(
            data=await self.host.scratch("uint8", (starts[-1], first.stride)),
            rows=np.concatenate([raster.rows + start for raster, start in zip(rasters, starts, strict=False)]),
        )
        same = await self.graphs.get("same")
        await self.host.compute(
            [
                Job(raster.lines(0, stop - start), same, {}, joined.lines(start, stop))
                for raster, (start, stop) in zip(rasters, pairwise(starts), strict=True)
            ]
        )
        return joined

    async def _resize(
        self, raster: Raster, kept: Picture, width: int, height: int, resample: int, left: int, top: int
    ) -> Raster:
        horizontal = vertical = None
        if width == len(raster.cells):
            raster = raster._replace(cells=raster.cells[left : left + kept.width])
        else:
            horizontal = kernel(len(raster.cells), width, resample, left, kept.width)
        if height == len(raster.rows):
            raster = raster._replace(rows=raster.rows[top : top + kept.height])
        else:
            vertical = kernel(len(raster.rows), height, resample, top, kept.height)
        return await self._pass(raster, horizontal, vertical)

    async def _pad(self, raster: Raster, canvas: Picture, left: int, top: int, colour: Sequence[int]) -> Raster:
        """Add one cell and one row of the colour, and point the whole margin at them."""
        if not (raster.planar and raster.tidy):
            raster = await self._pass(raster, always=True)
        count, width = raster.line_count, raster.stride
        column = np.zeros((1, count, 1), np.uint8)
        column[0, raster.rows, 0] = colour
        foot = np.array(colour, np.uint8).reshape(1, 3, 1).repeat(width + 1, axis=2)
        rows = (CHANNELS + count)[None].repeat(canvas.height, axis=0)
        rows[top : top + len(raster.rows)] = raster.rows
        cells = np.full((canvas.width, 3), width, np.int32)
        cells[left : left + width] = raster.cells
        padded = Raster(await self.host.scratch("uint8", (count + 3, width + 1)), width + 1, rows, cells)
        border, feeds = await self.graphs.get("border"), {"column": column, "foot": foot}
        await self.host.compute([Job(raster.lines(0, count), border, feeds, padded.lines(0, count + 3))])
        return padded

    async def _turn(self, raster: Raster) -> Raster:
        """Swap the axes. The last slab starts early, so that all have one size."""
        slab, count = min(SLAB, raster.stride), raster.line_count
        starts = np.minimum(np.arange(0, raster.stride, slab, dtype=np.int64), raster.stride - slab)[:, None]
        data = await self.host.scratch("uint8", (len(starts), slab, count))
        turn = await self.graphs.get("turn")
        await self.host.compute(
            [
                Job(
                    raster.lines(0, count),
                    turn,
                    {"starts": starts[a:b], "stops": starts[a:b] + slab},
                    Part(data, a * slab * count, (b - a, slab, count)),
                )
                for a, b in shares(len(starts), min(data.nbytes, BAND_BYTES), self.host.pixel_workers)
            ]
        )
        rows = raster.cells + (raster.cells >= (len(starts) - 1) * slab) * (len(starts) * slab - raster.stride)
        return Raster(data, count, rows.astype(np.int32), raster.rows)

    async def _pass(
        self,
        raster: Raster,
        horizontal: Kernel | None = None,
        vertical: Kernel | None = None,
        alpha: Array | None = None,
        always: bool = False,
    ) -> Raster:
        """Read through the maps into a tidy, planar raster, resampling or flattening on the way."""
        width = horizontal.size if horizontal else len(raster.cells)
        height = vertical.size if vertical else len(raster.rows)
        strip = min(STRIP, len(raster.rows))
        along, shared = "", dict[str, Array]()
        if horizontal or always or alpha is not None or not raster.tidy:
            along, shared = _along(raster, strip, horizontal, alpha)
        graph = await self.graphs.get("_".join(filter(None, [along, vertical and "across_" + vertical.variant])))

        block = vertical.block if vertical else strip
        blocks = -(-height // block)
        shape = (1, 3 * block * width) if vertical else (3 * block, width)
        data = await self.host.scratch("uint8", (blocks, *shape))
        read = int(vertical.window[-1, -1] - vertical.window[0, 0]) + 1 if vertical else height
        jobs = []
        for a, b in shares(blocks, 3 * max(read, height) * max(width, len(raster.cells)), self.host.pixel_workers):
            top = int(vertical.window[a, 0]) if vertical else a * block
            rows = raster.rows[top : vertical.window[b - 1, -1] + 1 if vertical else b * block]
            first = int(rows.min())
            source, rows = raster.lines(first, int(rows.max()) + 1), rows - first
            feeds = dict(shared)
            if along:
                strips = rows[np.minimum(_count(-(-len(rows) // strip) * strip), len(rows) - 1)].reshape(-1, strip, 3)
                lines = strips.transpose(0, 2, 1).reshape(-1, 3 * strip) if raster.planar else strips[:, :, 0].copy()
                feeds["rows"] = lines
                rows = _strip_rows(len(rows), strip)
            if vertical:
                feeds |= {"taps": rows[vertical.window[a:b] - top], "tap_weights": vertical.weights[a:b]}
            jobs.append(Job(source, graph, feeds, Part(data, a * 3 * block * width, (b - a, *shape))))
        await self.host.compute(jobs)
        return in_strips(data, width, height, 1 if vertical else strip)


def _along(raster: Raster, strip: int, horizontal: Kernel | None, alpha: Array | None) -> tuple[str, dict[str, Array]]:
    """The graph that works along lines, and its inputs that every band shares."""
    window = horizontal.window if horizontal else _count(len(raster.cells))[:, None]
    cells = raster.cells
    if horizontal and horizontal.variant == "split":  # The graph adds a last cell, of ones.
        window = np.concatenate([window, np.full((len(window), 1), -1, np.int32)], axis=1)
        cells = np.concatenate([cells, np.full((1, 3), -1, np.int32)])
    columns = cells[window, 0] if raster.planar else cells[window].reshape(len(window), -1)
    shapes = {
        "cell_shape": (-1, 3 * strip if raster.planar else strip),
        "window_shape": (*window.shape, 3 * strip) if horizontal else (len(window), 3, strip),
        "mixed_shape": (-1, 3 * strip),
        "width": (horizontal.size if horizontal else len(window),),
    }
    feeds = {name: np.array(shape, np.int64) for name, shape in shapes.items()} | {"columns": columns}
    if horizontal:
        return "along_" + horizontal.variant, feeds | {"weight": horizontal.weights}
    if alpha is not None:
        return "flatten", feeds | {"alpha": alpha}
    return "unpack", feeds


def cropped(raster: Raster, left: int, top: int, width: int, height: int) -> Raster:
    return raster._replace(rows=raster.rows[top : top + height], cells=raster.cells[left : left + width])
