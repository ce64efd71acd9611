"""Rotary position embeddings. A head's first half is paired with its second, as in transformers."""

import math
from dataclasses import dataclass

import numpy as np

from inlaid.export.blocks.layers import Layers
from inlaid.export.graph import Graph
from inlaid.export.settings import Section


@dataclass(frozen=True)
class Rope:
    """Radians per position, for each pair of channels. Channels past the last pair are not turned."""

    frequencies: tuple[float, ...]
    axes: tuple[int, ...] | None = None  # where a position has several axes, the one that each pair follows

    def tables(self, net: Layers, context: int) -> tuple[str, str]:
        """The cosines and sines of every position, for GroupQueryAttention to index by cache slot."""
        angles = np.arange(context, dtype=np.float32)[:, None] * np.array(self.frequencies, np.float32)
        cos, sin = (net.graph.constant(net.precision.array(wave(angles))) for wave in (np.cos, np.sin))
        return cos, sin


class Rotary:
    """Turns queries and keys by given positions: [batch, tokens], or [axes, batch, tokens] if `rope` has axes."""

    def __init__(self, net: Layers, rope: Rope, positions: str, numbers: str | None = None) -> None:
        """`numbers` are those of `number_tokens`."""
        g = self._graph = net.graph
        self._size = 2 * len(rope.frequencies)
        if rope.axes:
            by_token = g.op("Transpose", g.op("Flatten", g.cast(positions, np.float32), axis=1))
            by_token = g.op("Gather", by_token, list(rope.axes), axis=1)
        else:
            by_token = g.op("Reshape", g.cast(positions, np.float32), [-1, 1])
        angles = g.op("Mul", by_token, np.array(rope.frequencies, np.float32))
        # The operator looks each token up in a table. This one has a row for each token of the call, in order.
        self._waves = [net.precision.narrow(g.op(wave, angles)) for wave in ("Cos", "Sin")]
        self._rows = numbers or number_tokens(g, positions)

    def __call__(self, x: str, heads: int) -> str:
        """`x` is [batch, tokens, heads × size], in the working type."""
        inputs = x, self._rows, *self._waves
        return self._graph.op("ms.RotaryEmbedding", *inputs, num_heads=heads, rotary_embedding_dim=self._size)


def number_tokens(g: Graph, positions: str) -> str:
    """0, 1, 2 and so on, as int64 [batch, tokens]."""
    shape = g.op("Shape", positions, start=-2)
    count = g.op("ReduceProd", shape, keepdims=0)
    return g.op("Reshape", g.op("Range", np.array(0, np.int64), count, np.array(1, np.int64)), shape)


def rope_settings(text: Section) -> Section:
    """A decoder's RoPE settings, where transformers 4 or 5 keeps them."""
    defaults = {
        "rope_theta": text.get("rope_theta"),
        "partial_rotary_factor": text.get("partial_rotary_factor"),
        "original_max_position_embeddings": text.get("max_position_embeddings"),
    }
    return text.section("rope_scaling" if text.get("rope_scaling") else "rope_parameters", defaults)


def plain_frequencies(theta: float, size: int) -> tuple[float, ...]:
    return tuple(theta ** -(channel / size) for channel in range(0, size, 2))


def read_frequencies(rope: Section, head_size: int) -> tuple[float, ...]:
    kind = rope.choice("rope_type" if rope.get("rope_type") else "type", ["default", "linear", "llama3", "mrope"])
    size = int(head_size * rope.number("partial_rotary_factor", 1))
    frequencies = np.array(plain_frequencies(rope.number("rope_theta"), size))
    if kind == "linear":
        frequencies /= rope.number("factor")
    elif kind == "llama3":
        # Channels that turn often within the original context are kept, slow ones stretched, the rest blended.
        turns = frequencies * rope.number("original_max_position_embeddings") / (2 * math.pi)
        kept = np.interp(turns, [rope.number("low_freq_factor"), rope.number("high_freq_factor")], [0, 1])
        frequencies *= kept + (1 - kept) / rope.number("factor")
    return tuple(frequencies.tolist())
