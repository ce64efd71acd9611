"""Pictures of any size as one sequence of patches, in which a patch attends only to its own frame or window."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from inlaid.export.blocks.layers import Layers
from inlaid.export.graph import Graph

_MASKED = -30000  # This leaves room for a score in float16.


def _scalar(value: int) -> NDArray[Any]:
    return np.array(value, np.int64)


class Grids:
    """Where each patch lies, given int64 [pictures, 3] of frames, rows and columns.

    Patches go frame by frame, then by squares of `merge` a side, and row by row within a square. `row`, `column`, and
    the `height` and `width` of its frame, have a value for each patch.
    """

    def __init__(self, graph: Graph, grids: str, merge: int) -> None:
        g = self.graph = graph
        frames, heights, widths = (g.op("Gather", grids, _scalar(axis), axis=1) for axis in range(3))
        self._areas = g.op("Mul", heights, widths)
        counts = g.op("Mul", frames, self._areas)
        ends = g.op("CumSum", counts, _scalar(0))
        self._index = g.op("Range", _scalar(0), g.op("ReduceMax", ends, keepdims=0), _scalar(1))
        passed = g.op("GreaterOrEqual", g.op("Unsqueeze", self._index, [1]), ends)
        picture = g.op("ReduceSum", g.cast(passed, np.int64), [1], keepdims=0)

        starts, earlier = g.op("Sub", ends, counts), g.op("CumSum", frames, _scalar(0), exclusive=1)
        self.height, self.width, area, start, first_frame = (
            g.op("Gather", values, picture) for values in (heights, widths, self._areas, starts, earlier)
        )
        frame, self._within = self._divide(g.op("Sub", self._index, start), area)
        self._frame = g.op("Add", first_frame, frame)
        square, inside = self._divide(self._within, [merge**2])
        squares = self._divide(square, g.op("Div", self.width, [merge]))
        self.row, self.column = (
            self._join(outer, [merge], inner)
            for outer, inner in zip(squares, self._divide(inside, [merge]), strict=True)
        )

    def frames(self) -> "Groups":
        largest = self.graph.op("ReduceMax", self._areas)
        uniform = self.graph.op("Equal", largest, self.graph.op("ReduceMin", self._areas))
        return Groups(self.graph, self._index, self._frame, self._within, largest, uniform)

    def windows(self, side: int) -> "Groups":
        """Squares of `side` patches from each frame's top left. Those at the far edges may be cut short."""
        g = self.graph
        (down, row), (across, column) = self._divide(self.row, [side]), self._divide(self.column, [side])
        window = self._join(down, g.op("Div", g.op("Add", self.width, [side - 1]), [side]), across)
        window = self._join(self._frame, g.op("Add", g.op("ReduceMax", window), [1]), window)
        return Groups(g, self._index, window, self._join(row, [side], column), g.constant(np.array([side**2])))

    def _divide(self, value: str, by: str | list[int]) -> tuple[str, str]:
        return self.graph.op("Div", value, by), self.graph.op("Mod", value, by)

    def _join(self, quotient: str, by: str | list[int], remainder: str) -> str:
        return self.graph.op("Add", self.graph.op("Mul", quotient, by), remainder)


class Groups:
    """Attention within groups of patches. Each patch has a `group`, and a `slot` in it below `size`.

    `full` is true when the patches already lie group by group and fill every slot.
    """

    def __init__(self, graph: Graph, index: str, group: str, slot: str, size: str, full: str | None = None) -> None:
        g = graph
        self._size, self._full = size, full
        places = g.op("Add", g.op("Mul", group, size), slot)
        empty = g.op("Expand", [-1], g.op("Mul", g.op("Add", g.op("ReduceMax", group), [1]), size))
        # An empty slot takes the last patch, and is masked.
        self._patches = g.op(
            "Reshape", g.op("ScatterElements", empty, places, index), g.op("Concat", [-1], size, axis=0)
        )
        # WebGPU's attention takes no padding mask, only a bias for the scores.
        absent = g.cast(g.op("Less", g.op("Unsqueeze", self._patches, [1, 2]), [0]), np.float32)
        self._key_bias = g.op("Mul", absent, np.array(_MASKED, np.float32))
        self._bias_shape = g.op("Concat", size, size, axis=0)
        self._places = g.op("Unsqueeze", places, [0])

    def attend(self, net: Layers, q: str, k: str, v: str, width: int, heads: int) -> str:
        """The inputs and the result are [1, patches, width]."""
        g = net.graph

        def masked() -> str:
            grouped = (g.op("Gather", g.op("Reshape", x, [-1, width]), self._patches) for x in (q, k, v))
            bias = g.op("Expand", net.precision.narrow(self._key_bias), self._bias_shape)
            attended = g.op("ms.MultiHeadAttention", *grouped, None, None, bias, num_heads=heads)
            return g.op("Gather", g.op("Reshape", attended, [-1, width]), self._places)

        def plain() -> str:
            shape = g.op("Concat", [-1], self._size, [width], axis=0)
            attended = g.op("ms.MultiHeadAttention", *(g.op("Reshape", x, shape) for x in (q, k, v)), num_heads=heads)
            return g.op("Reshape", attended, [1, -1, width])

        # A mask rules out flash attention, and the scores of a large picture would then take gigabytes.
        return g.choose(self._full, plain, masked, net.precision.working) if self._full else masked()
