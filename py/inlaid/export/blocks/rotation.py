"""Turns the decoder's residual stream to a basis that survives 8 bits better.

A few of Llama's channels are far larger than the rest, and a token's one scale must cover them. An orthogonal matrix
spreads them over their neighbours. An RMS norm without its gain commutes with such a matrix, so the gains and the
rotation fold into the weights on either side, and the network computes the same function at the same cost.

That holds only if every layer reads the stream through an RMS norm and a linear layer, and adds a linear layer's output
to it. A norm after a layer, as Gemma has, rules it out.
"""

import math

import numpy as np

from inlaid.export.checkpoint import Floats
from inlaid.export.graph import Graph

_LARGEST_BLOCK = 64


class Rotation:
    def __init__(self, width: int) -> None:
        self._width = width
        self._block = _hadamard(math.gcd(width, _LARGEST_BLOCK))

    def enter(self, graph: Graph, stream: str) -> str:
        blocks = graph.op("Reshape", stream, [0, -1, len(self._block)])
        return graph.op("Reshape", graph.op("MatMul", blocks, self._block), [0, -1, self._width])

    def turn(self, rows: Floats) -> None:
        """Rotate each row, in place."""
        size = len(self._block)
        for start in range(0, self._width, size):
            rows[:, start : start + size] = rows[:, start : start + size] @ self._block


def _hadamard(size: int) -> Floats:
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return (matrix / math.sqrt(size)).astype(np.float32)
