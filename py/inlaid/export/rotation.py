"""Turns the decoder's residual stream to a basis that survives 8 bits better.

A few of Llama's channels are far larger than the rest, and a token's one scale must cover them. An orthogonal matrix
spreads them over their neighbours. An RMS norm without its gain commutes with such a matrix, so the gains and the
rotation fold into the weights on either side, and the network computes the same function at the same cost.
"""

import math
import re

import numpy as np

from inlaid.export.checkpoint import Floats, Source
from inlaid.export.graph import Graph

_LARGEST_BLOCK = 64

# Weights that read the stream, and the norm that each reads it through.
_READERS = {
    r"(text\.layers\.\d+)\.self_attn\.[qkv]_proj\.weight": r"\1.input_layernorm.weight",
    r"(text\.layers\.\d+)\.mlp\.(gate|up)_proj\.weight": r"\1.post_attention_layernorm.weight",
    r"lm_head\.weight|text\.embed_tokens\.weight": "text.norm.weight",  # the decoder reads embeddings as a tied head
}
_WRITERS = r".*\.(o|down)_proj\.(weight|bias)"


class RotatedWeights:
    """The weights of a decoder that expects its input to have been through `enter`."""

    def __init__(self, weights: Source, width: int) -> None:
        self._weights = weights
        self._width = width
        self._block = _hadamard(math.gcd(width, _LARGEST_BLOCK))

    def enter(self, graph: Graph, stream: str) -> str:
        blocks = graph.op("Reshape", stream, [0, -1, len(self._block)])
        return graph.op("Reshape", graph.op("MatMul", blocks, self._block), [0, -1, self._width])

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def read(self, name: str, *shape: int) -> Floats:
        if name.endswith("norm.weight"):
            return np.ones(shape, np.float32)
        values = self._weights.read(name, *shape)
        if re.fullmatch(_WRITERS, name):
            self._rotate(values.reshape(self._width, -1).T)
        for pattern, norm in _READERS.items():
            if match := re.fullmatch(pattern, name):
                values *= self._weights.read(match.expand(norm), self._width)
                self._rotate(values)
        return values

    def _rotate(self, rows: Floats) -> None:
        size = len(self._block)
        for start in range(0, self._width, size):
            rows[:, start : start + size] = rows[:, start : start + size] @ self._block


def _hadamard(size: int) -> Floats:
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return (matrix / math.sqrt(size)).astype(np.float32)
