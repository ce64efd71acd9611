"""From a video's luma and chroma, or from HDR, to the sRGB levels that a person sees. One graph serves every host.

Ordinary video keeps its primaries and its transfer, as in training. HDR is mapped to SDR: linear light with 203 cd/m²
as white (ITU-R BT.2408), BT.709's primaries, a Möbius curve for the highlights, and a gamma of 2.4 (BT.1886).
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.host.graphs import Job
from inlaid.core.host.pictures import Colour, Planes
from inlaid.core.host.values import Array, HostFailure, Part
from inlaid.core.pixels.raster import Raster, in_strips, shares

STRIP = 8  # rows that are converted together. Their floats stay in the CPU's cache

# The numbers are the code points of ITU-T H.273.
PQ, HLG = 16, 18
_RGB, _YCGCO, _BT601, _BT2020 = 0, 8, 6, 9
_RED_AND_BLUE = {  # their shares in luma
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
_TO_BT709 = {  # linear light, from other primaries
    9: [[1.660491, -0.587641, -0.072850], [-0.124550, 1.132900, -0.008349], [-0.018151, -0.100579, 1.118730]],
    12: [[1.224940, -0.224940, 0], [-0.042057, 1.042057, 0], [-0.019638, -0.078636, 1.098274]],
}
_UNSPECIFIED = 2

WHITE, PEAK = 203, 1000  # cd/m²
KNEE = 0.5  # light below this share of white is left as it is
STEPS = 4095  # of the tables of signal. The tables of light have 65,535


class Component(NamedTuple):
    """Where the samples of one component lie in a block of lines."""

    rows: Array  # the line of each of its rows
    first: int  # the byte at which a row starts
    step: int
    length: int  # samples in a row


def is_hdr(colour: Colour) -> bool:
    return colour["transfer"] in (PQ, HLG)


class Colours:
    def __init__(self, graphs: BuiltinGraphs) -> None:
        self.host, self.graphs = graphs.host, graphs

    async def from_planes(self, frame: Planes) -> Raster:
        width, height, (across, down) = frame["width"], frame["height"], frame["subsampling"]
        size, columns, rows = (frame["bits"] + 7) // 8, -(-width // across), -(-height // down)
        blue = Component(np.arange(rows) + height, 0, size, columns)
        if frame["paired"]:
            blue, red = blue._replace(step=2 * size), blue._replace(first=size, step=2 * size)
        else:
            red = blue._replace(rows=blue.rows + rows)
        lines = Part(frame["samples"], 0, (1, *frame["samples"].shape[:2]))
        luma = Component(np.arange(height), 0, size, width)
        return await self._convert(lines, [luma, blue, red], frame["bits"], frame["subsampling"], frame["colour"])

    async def tone_map(self, raster: Raster, colour: Colour) -> Raster:
        """For a picture that its decoder has already turned into RGB. The raster must not have been flipped."""
        width = len(raster.cells)
        step = int(raster.cells[-1, 0] - raster.cells[0, 0]) // max(width - 1, 1) or 1
        components = [Component(raster.rows[:, n], int(raster.cells[0, n]), step, width) for n in (1, 2, 0)]
        rgb = Colour(primaries=colour["primaries"], transfer=colour["transfer"], matrix=_RGB, full_range=True)
        return await self._convert(raster.lines(0, raster.line_count), components, 8, (1, 1), rgb)

    async def _convert(
        self, lines: Part, components: Sequence[Component], bits: int, subsampling: Sequence[int], colour: Colour
    ) -> Raster:
        (luma, *chroma), (across, down) = components, subsampling
        width, height = luma.length, len(luma.rows)
        strips = -(-height // STRIP)
        y = np.minimum(np.arange(strips * STRIP), height - 1).reshape(strips, STRIP)
        gains, zeros = _matrix(colour, bits)
        # What FFmpeg does decides: nearly all video takes its short cut, and models were trained on the result.
        short_cut = bits == 8 and across == 2 and height % 2 == 0 and colour["matrix"] != _YCGCO
        if short_cut and not is_hdr(colour):
            name, repeats, near = "yuv_fixed", (down, across), y[:, ::down] // down
            gains, scanned = np.round(gains * 255 * 8192) / 8192, {}
        else:
            name, repeats, near = "yuv_hdr" if is_hdr(colour) else "yuv", (1, across), y // down
            gains = gains * (STEPS if is_hdr(colour) else 255)
            far = np.clip(near + (y % 2 * 2 - 1) * (down - 1), 0, len(chroma[0].rows) - 1)
            scanned = {f"far_{axis}_rows": own.rows[far] for axis, own in zip("uv", chroma, strict=True)}
        scanned |= {"y_rows": luma.rows[y], "u_rows": chroma[0].rows[near], "v_rows": chroma[1].rows[near]}

        feeds: dict[str, Array] = {"repeats": np.array([1, 1, *repeats], np.float32)}
        feeds["width"] = np.array([width], np.int64)
        for n, (axis, own) in enumerate(zip("yuv", components, strict=True)):
            stop = own.first + (own.length - 1) * own.step + 1
            bounds = [own.first, stop, own.first + (bits > 8), stop + (bits > 8), own.step]
            feeds[f"{axis}_bounds"] = np.array(bounds, np.int64)
            feeds[f"{axis}_zero"] = np.full((1, 1, 1, 1), zeros[n], np.float32)
            feeds[f"{axis}_gain"] = gains[:, n].astype(np.float32).reshape(1, 3, 1, 1)
        if name == "yuv_fixed":
            feeds["y_gain"] = feeds["y_gain"][:, :1]
        else:
            feeds["high_weight"] = np.array([256 * (bits > 8)], np.float32)
        if is_hdr(colour):
            feeds |= _tone_mapping(colour["transfer"], colour["primaries"])

        graph, data = await self.graphs.get(name), await self.host.scratch("uint8", (strips, 3 * STRIP, width))
        jobs = []
        # Every job reads all of the lines, so there are no more jobs than workers.
        for a, b in shares(strips, min(data.nbytes, 1 << 19), self.host.pixel_workers):
            own_rows = {key: rows[a:b].astype(np.int32) for key, rows in scanned.items()}
            jobs.append(
                Job(lines, graph, feeds | own_rows, Part(data, a * 3 * STRIP * width, (b - a, 3 * STRIP, width)))
            )
        await self.host.compute(jobs)
        return in_strips(data, width, height, STRIP)


def _matrix(colour: Colour, bits: int) -> tuple[Array, list[int]]:
    """What one step of each component adds to red, green and blue, from 0 to 1; and each component's zero."""
    unit, code = 1 << (bits - 8), colour["matrix"]
    if colour["full_range"] or code == _RGB:
        black, luma_span, chroma_span = 0, 2**bits - 1, 2**bits - 1
    else:
        black, luma_span, chroma_span = 16 * unit, 219 * unit, 224 * unit
    if code == _RGB:  # stored as green, blue and red
        return np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]]) / luma_span, [0, 0, 0]
    if code == _YCGCO:
        return np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]]) / luma_span, [black, 128 * unit, 128 * unit]
    if code > _BT2020 + 1:
        raise HostFailure("unsupported", f"VIDEO WITH THE COLOUR MATRIX {code}")
    red, blue = _RED_AND_BLUE.get(code) or _RED_AND_BLUE[_BT2020 if is_hdr(colour) else _BT601]
    to_red, to_blue, green = 2 * (1 - red), 2 * (1 - blue), 1 - red - blue
    rows = [[1, 0, to_red], [1, -to_blue * blue / green, -to_red * red / green], [1, to_blue, 0]]
    return np.array(rows) / [luma_span, chroma_span, chroma_span], [black, 128 * unit, 128 * unit]


@cache
def _tone_mapping(transfer: int, primaries: int) -> dict[str, Array]:
    """Powers come from tables, because runtimes round them differently. The formulas are those of BT.2100."""
    signal, light = np.linspace(0, 1, STEPS + 1), np.linspace(0, 1, 1 << 16)
    if transfer == PQ:
        root = signal ** (32 / 2523)
        linear = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
        boost = np.full_like(light, 10_000 / WHITE)
    else:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(signal <= 0.5, signal**2 / 3, upper)
        boost = light**0.2 * PEAK / WHITE  # a display of this peak has a system gamma of 1.2
    red, blue = _RED_AND_BLUE[_BT2020]
    gamut = _TO_BT709.get(_BT2020 if primaries == _UNSPECIFIED else primaries, np.eye(3))
    # Above the knee, light x becomes knee + d / (1 + bend·d), where d = x − knee. The peak becomes white.
    bend = 1 / (1 - KNEE) - 1 / (PEAK / WHITE - KNEE)
    floats = {
        "linear": linear,
        "luminance": np.array([red, 1 - red - blue, blue]).reshape(1, 3, 1, 1) * (len(light) - 1),
        "boost": boost,
        "gamut": np.array(gamut).T.reshape(3, 3, 1, 1),
        "knee": np.array([KNEE]),
        "bend": np.array([bend]),
    }
    levels = np.round(255 * light ** (1 / 2.4)).astype(np.uint8)
    return {name: np.ascontiguousarray(table, np.float32) for name, table in floats.items()} | {"levels": levels}
