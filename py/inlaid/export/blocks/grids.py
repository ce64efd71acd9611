"""Pictures of different sizes in one batch: each a grid of patches, row by row, and then padding."""

import numpy as np

from inlaid.export.blocks.layers import Layers
from inlaid.export.checkpoint import Floats
from inlaid.export.graph import scalar


class Grids:
    def __init__(self, net: Layers, rows: str, columns: str) -> None:
        """`rows` and `columns` are each grid's, as int64 [batch, 1]."""
        g = self._graph = net.graph
        self._precision, self.rows, self.columns = net.precision, rows, columns
        self._counts = g.op("Mul", rows, columns)
        self._longest = g.op("ReduceMax", self._counts, [0], keepdims=0)
        self._padded = g.op("Less", g.op("ReduceMin", self._counts, [0], keepdims=0), self._longest)
        self._places = self._range(self._longest)
        bias = g.op("Where", g.op("Less", self._places, self._counts), scalar(0), scalar(-6e4))
        self._bias = net.precision.narrow(g.op("Unsqueeze", bias, [1, 2]))

    def trim(self, x: str) -> str:
        """[batch, patches, …] without the padding that all the grids have."""
        return self._graph.op("Slice", x, [0], self._longest, [1])

    def coordinates(self) -> tuple[str, str]:
        """Each trimmed patch's row and column, as int64 [batch, patches]. Padding is at the origin."""
        g = self._graph
        places = g.op("Mul", self._places, g.cast(g.op("Less", self._places, self._counts), np.int64))
        return g.op("Div", places, self.columns), g.op("Mod", places, self.columns)

    def attend(
        self, q: str, k: str, v: str, heads: int, biases: Floats | None = None, scale: float | None = None
    ) -> str:
        """Attention within each grid. Only unequal grids pay for a mask, which rules out the fast kernels."""
        g = self._graph
        bias = None if biases is None else g.constant(self._precision.array(biases))

        def attention(mask: str | None = None) -> str:
            return g.op("ms.MultiHeadAttention", q, k, v, bias, None, mask, num_heads=heads, scale=scale)

        def masked() -> str:
            return attention(g.op("Expand", self._bias, g.op("Concat", self._longest, [1], axis=0)))

        return g.choose(self._padded, masked, attention, self._precision.working)

    def squares(self, x: str, side: int, width: int) -> str:
        """From [batch, patches, width] to [1, squares, side², width]: every grid's squares of patches, row by row."""
        g = self._graph
        across, squares = g.op("Div", self.columns, [side]), self._range(g.op("Div", self._longest, [side**2]))
        corners = g.op("Add", g.op("Mul", g.op("Div", squares, across), self.columns), g.op("Mod", squares, across))
        starts = g.op("Mul", g.op("Unsqueeze", self._range(g.op("Shape", self._counts, end=1)), [1]), self._longest)
        corners = g.op("Add", g.op("Mul", corners, [side]), starts)
        down, right = np.indices((side, side), np.int64).reshape(2, -1)
        inside = g.op("Unsqueeze", g.op("Add", g.op("Mul", self.columns, down), right), [1])
        patches = g.op("Reshape", g.op("Add", g.op("Unsqueeze", corners, [2]), inside), [1, -1, side**2])
        real = g.op("Reshape", g.op("Less", squares, g.op("Div", self._counts, [side**2])), [-1])
        return g.op("Gather", g.op("Reshape", x, [-1, width]), g.op("Compress", patches, real, axis=1))

    def _range(self, count: str) -> str:
        return self._graph.op("Range", np.array(0, np.int64), self._graph.op("Squeeze", count), np.array(1, np.int64))
