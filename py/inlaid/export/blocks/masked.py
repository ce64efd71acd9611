"""A decoder whose attention is more than GroupQueryAttention does on every device.

That operator still keeps each layer's cache, so rows of different lengths run together and are written in place. Where
its own answer will not do, attention is spelled out over that cache, under a mask.
"""

from functools import cached_property

import numpy as np

from inlaid.export.blocks.decoder import Attention, Decoder, Text
from inlaid.export.blocks.layers import Layers
from inlaid.export.graph import scalar


class MaskedDecoder(Decoder):
    abilities = {**Decoder.abilities, "replayable": False}

    def __init__(self, net: Layers, text: Text) -> None:
        super().__init__(net, text)
        self._buffers: dict[int, tuple[str, str]] = {}
        self._caches: dict[int, tuple[str, str]] = {}
        self._masks: dict[tuple[int | None, bool], str] = {}

    def looks_ahead(self, layer: Attention) -> bool:
        """Whether `visible` ever lets a token of this layer see a later one."""
        return False

    def visible(self, window: int | None, ages: str) -> str:
        """Which keys each query sees. `ages` is [batch, 1, queries, keys]: how far before the query a key is."""
        return self._causal(window, ages)

    def attend(self, index: int, q: str, k: str | None = None, v: str | None = None) -> str:
        g, layer = self.graph, self.text.layers[index]
        causal = super().attend(index, q, k, v)
        if layer.softcap:  # On WebGPU the operator ignores it.
            return self._mix(layer, q, *self._cache(index), self._mask(layer.window))
        if not self.looks_ahead(layer):
            return causal
        mask, total = self._mask(layer.window), self._total
        # One token has nothing ahead of it. Several are never in a batch of unequal rows, so the cache has no gaps.
        return g.choose(
            self._several_tokens,
            lambda: self._mix(layer, q, *self._filled(index, total), mask),
            lambda: causal,
            self.precision.working,
        )

    def attend_to(self, source: int, q: str) -> str:
        """The attention of the last position's queries to another layer's cache."""
        layer = self.text.layers[source]
        return self._mix(layer, q, *self._cache(source), self._mask(layer.window, last_only=True))

    def present(self, index: int, keys: str, values: str) -> None:
        super().present(index, keys, values)
        self._buffers[index] = keys, values

    @cached_property
    def past_length(self) -> str:
        """How many tokens the longest row had before this run, as int64 [1]."""
        return self.graph.op("Sub", self._total, self._count)

    def _mix(self, layer: Attention, q: str, keys: str, values: str, mask: str) -> str:
        """The heads that share a key head are run as more queries of it, so that no key is copied."""
        g, precision, size = self.graph, self.precision, layer.head_size
        q = g.op("Mul", q, precision.array(scalar(layer.scale or size**-0.5)))
        q = g.op("Transpose", g.op("Reshape", q, [0, 0, layer.heads, size]), perm=[0, 2, 1, 3])
        scores = precision.widen(g.op("MatMul", g.op("Reshape", q, [0, layer.kv_heads, -1, size]), keys))
        scores = g.op("Reshape", scores, [0, layer.heads, -1, 0])
        if layer.softcap:
            scores = g.op("Mul", g.op("Tanh", g.op("Div", scores, scalar(layer.softcap))), scalar(layer.softcap))
        shares = precision.narrow(g.op("Softmax", g.op("Where", mask, scores, scalar(-1e30))))
        x = g.op("MatMul", g.op("Reshape", shares, [0, layer.kv_heads, -1, 0]), values)
        x = g.op("Transpose", g.op("Reshape", x, [0, layer.heads, -1, size]), perm=[0, 2, 1, 3])
        return g.op("Reshape", x, [0, 0, layer.heads * size])

    def _filled(self, index: int, total: str) -> tuple[str, str]:
        """A layer's keys, transposed, and its values, up to the end of the longest row."""
        keys, values = (self.graph.op("Slice", buffer, [0], total, [2]) for buffer in self._buffers[index])
        return self.graph.op("Transpose", keys, perm=[0, 1, 3, 2]), values

    def _cache(self, index: int) -> tuple[str, str]:
        """The same for any batch. Past a row's end there may be NaN, which a share of zero would not hide."""
        if index not in self._caches:
            keys, values = self._filled(index, self._total)
            self._caches[index] = keys, self.graph.op("Where", self._in_row, values, self.precision.array(scalar(0)))
        return self._caches[index]

    def _causal(self, window: int | None, ages: str) -> str:
        g = self.graph
        earlier = g.op("GreaterOrEqual", ages, scalar(0))
        return g.op("And", earlier, g.op("Less", ages, scalar(window))) if window else earlier

    def _mask(self, window: int | None, last_only: bool = False) -> str:
        if (window, last_only) not in self._masks:
            visible = self._causal(window, self._last_ages) if last_only else self.visible(window, self._ages)
            self._masks[window, last_only] = visible
        return self._masks[window, last_only]

    @cached_property
    def _total(self) -> str:
        return self.graph.op("Shape", self.mask, start=1)

    @cached_property
    def _count(self) -> str:
        return self.graph.op("Shape", self.embeds, start=1, end=2)

    @cached_property
    def _several_tokens(self) -> str:
        return self.graph.op("Greater", self._count, [1])

    @cached_property
    def _last_ages(self) -> str:
        """The ages for each row's last query. They are float32, which every device can compare."""
        g = self.graph
        last = g.op("Reshape", g.cast(self.lengths[0], np.float32), [-1, 1, 1, 1])
        return g.op("Sub", last, g.op("Range", scalar(0), g.cast(self.lengths[1], np.float32), scalar(1)))

    @cached_property
    def _ages(self) -> str:
        g = self.graph
        first = g.op("Sub", scalar(1), g.cast(g.op("Squeeze", self._count), np.float32))
        return g.op("Add", self._last_ages, g.op("Unsqueeze", g.op("Range", first, scalar(1), scalar(1)), [1]))

    @cached_property
    def _in_row(self) -> str:
        return self.graph.op("GreaterOrEqual", self.graph.op("Reshape", self._last_ages, [0, 1, -1, 1]), scalar(0))
