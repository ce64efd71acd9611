"""BART: a post-norm encoder, and a decoder that attends to it. Their ports are those that transformers.js feeds.

That library gives such a decoder no mask of its own, so a cache's length is its size, and one row is run at a time.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from inlaid.export.architectures import Builders
from inlaid.export.blocks.decoder import BATCH, TOKENS, token_ids
from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.vit import Tower, Vit
from inlaid.export.checkpoint import Floats
from inlaid.export.graph import StateKind
from inlaid.export.settings import Section

# One table has these names, of which a checkpoint may keep any.
_TABLES = ("text.shared", "text.encoder.embed_tokens", "text.decoder.embed_tokens", "lm_head")
_FIRST_POSITION = 2  # the row of the table of positions that the first token takes
_HIDDEN = -30_000  # added to the score of a token that may not be seen, and within float16's range
_ENCODED = "encoder_sequence_length"
_DEFAULTS = {
    "vocab_size": 50265,
    "d_model": 1024,
    "max_position_embeddings": 1024,
    **{f"{side}_layers": 12 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 4096 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 16 for side in ("encoder", "decoder")},
}


@dataclass(frozen=True)
class Bart:
    vocabulary: int
    context: int
    encoder: Tower
    decoder: Tower
    tied: bool

    @classmethod
    def read(cls, config: Section, tied: bool) -> Self:
        config = config.with_defaults(_DEFAULTS)
        config.choice("scale_embedding", [False])
        width, activation = config.size("d_model"), config.choice("activation_function", ACTIVATIONS)

        def tower(side: str) -> Tower:
            if width % (heads := config.size(f"{side}_attention_heads")):
                raise config.refusal(f"{side}_attention_heads", "a divisor of d_model")
            return Tower(width, config.size(f"{side}_ffn_dim"), config.size(f"{side}_layers"), heads, activation, 1e-5)

        context = config.size("max_position_embeddings")
        return cls(config.size("vocab_size"), context, tower("encoder"), tower("decoder"), tied)

    @property
    def width(self) -> int:
        return self.encoder.width

    def unused(self) -> list[str]:
        return [r"text\.(en|de)coder\.embed_tokens\."]

    def graphs(self) -> Builders:
        return {"embeddings": self._embeddings, "text_encoder": self._encoder, "decoder": self._decoder}

    def _embeddings(self, net: Layers) -> None:
        ids, table = token_ids(net.graph), self._table(net)
        rows = net.precision.lookup(table, ids, tied=np.array_equal(table, self._head(net)))
        net.graph.output("inputs_embeds", rows, np.float32, [BATCH, TOKENS, self.width])

    def _encoder(self, net: Layers) -> None:
        g, stack = net.graph, _Stack(net, self.encoder)
        embeds = g.input("inputs_embeds", np.float32, [BATCH, _ENCODED, self.width])
        bias = stack.padding_bias(g.input("attention_mask", np.int64, [BATCH, _ENCODED]))
        stream = stack.embedded(
            "text.encoder", embeds, _count(net, [0], g.op("Shape", embeds, start=1, end=2)), self.context
        )
        for name in (f"text.encoder.layers.{index}" for index in range(self.encoder.layers)):
            x = net.precision.narrow(stream)
            q, k, v = (stack.heads(f"{name}.self_attn", part, x) for part in "qkv")
            stream = stack.after_attention(f"{name}.self_attn", stream, stack.mix(q, k, v, bias))
            stream = stack.feed_forward(name, stream)
        g.output("last_hidden_state", stream, np.float32, [BATCH, _ENCODED, self.width])

    def _decoder(self, net: Layers) -> None:
        g, precision, stack = net.graph, net.precision, _Stack(net, self.decoder)
        embeds = g.input("inputs_embeds", np.float32, [BATCH, TOKENS, self.width])
        encoded = g.input("encoder_hidden_states", np.float32, [BATCH, _ENCODED, self.width])
        padding = stack.padding_bias(g.input("encoder_attention_mask", np.int64, [BATCH, _ENCODED]))
        cached = g.input("use_cache_branch", np.bool_, [1])
        names = [f"text.decoder.layers.{index}" for index in range(self.decoder.layers)]
        own = [stack.past("kv", f"{index}.decoder") for index in range(len(names))]

        # Only the first run's cross-attention state is kept, so the later ones make that of a single token.
        wanted = g.op("Sub", [self.context], g.op("Mul", g.cast(cached, np.int64), [self.context - 1]))
        encoded = precision.narrow(g.op("Slice", encoded, [0], wanted, [1]))
        crossed = [[stack.heads(f"{name}.encoder_attn", part, encoded) for part in "kv"] for name in names]
        precision.tokens_changed()

        seen = g.op("Shape", own[0][0], start=2, end=3)
        total = g.op("Add", seen, g.op("Shape", embeds, start=1, end=2))
        positions = _count(net, seen, total)
        ahead = g.op("Greater", _count(net, [0], total), g.op("Unsqueeze", positions, [1]))
        causal = g.op("Mul", g.cast(ahead, precision.working), np.array(_HIDDEN, precision.working))
        stream = stack.embedded("text.decoder", embeds, positions, self.context)
        for index, name in enumerate(names):
            x = precision.narrow(stream)
            q, *new = (stack.heads(f"{name}.self_attn", part, x) for part in "qkv")
            k, v = (g.op("Concat", *pair, axis=2) for pair in zip(own[index], new, strict=True))
            stack.present(f"{index}.decoder", k, v)
            stream = stack.after_attention(f"{name}.self_attn", stream, stack.mix(q, k, v, causal))

            q = stack.heads(f"{name}.encoder_attn", "q", precision.narrow(stream))
            sources = stack.past("cross", f"{index}.encoder"), crossed[index]
            earlier, fresh = (partial(stack.mix, q, k, v, padding) for k, v in sources)
            stack.present(f"{index}.encoder", *crossed[index])
            mixed = g.choose(cached, earlier, fresh, precision.working)
            stream = stack.feed_forward(name, stack.after_attention(f"{name}.encoder_attn", stream, mixed))

        precision.tokens_changed()
        last, head = precision.narrow(g.op("Slice", stream, [-1], [2**31 - 1], [1])), self._head(net)
        logits = precision.widen(precision.matmul(last, head, tied=np.array_equal(head, self._table(net))))
        if "text.final_logits_bias" in net.weights:
            logits = g.op("Add", logits, net.weights.read("text.final_logits_bias", 1, self.vocabulary))
        g.output("logits", logits, np.float32, [BATCH, 1, self.vocabulary])

    def _table(self, net: Layers) -> Floats:
        name = next((name for name in _TABLES if f"{name}.weight" in net.weights), _TABLES[0])
        return net.weights.read(f"{name}.weight", self.vocabulary, self.width)

    def _head(self, net: Layers) -> Floats:
        """As in transformers, a head that the checkpoint holds wins over tying."""
        if self.tied and "lm_head.weight" not in net.weights:
            return self._table(net)
        return net.weights.read("lm_head.weight", self.vocabulary, self.width)


class _Stack(Vit):
    """The steps of either side, over a float32 stream of [batch, tokens, width]."""

    @property
    def head_size(self) -> int:
        return self.tower.width // self.tower.heads

    def embedded(self, name: str, embeds: str, positions: str, context: int) -> str:
        table = self.net.weights.read(f"{name}.embed_positions.weight", _FIRST_POSITION + context, self.tower.width)
        x = self.graph.op("Add", embeds, self.graph.op("Gather", table[_FIRST_POSITION:], positions))
        return self.norm(f"{name}.layernorm_embedding", x)

    def padding_bias(self, mask: str) -> str:
        g, working = self.graph, self.precision.working
        absent = g.op("Sub", np.array(1, working), g.cast(g.op("Unsqueeze", mask, [1, 2]), working))
        return g.op("Mul", absent, np.array(_HIDDEN, working))

    def heads(self, name: str, part: str, x: str) -> str:
        """Queries ("q", scaled), keys or values, as [batch, heads, tokens, size]."""
        g, width, name = self.graph, self.tower.width, f"{name}.{part}_proj"
        scale = np.float32(self.head_size**-0.5 if part == "q" else 1)
        x = self.precision.matmul(x, self.net.weights.read(f"{name}.weight", width, width) * scale)
        x = self.net.add(x, self.net.weights.read(f"{name}.bias", width) * scale)
        return g.op("Transpose", g.op("Reshape", x, [0, 0, self.tower.heads, self.head_size]), perm=[0, 2, 1, 3])

    def mix(self, q: str, k: str, v: str, bias: str) -> str:
        g = self.graph
        scores = g.op("Add", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2])), bias)
        return g.op("MatMul", g.op("Softmax", scores), v)

    def after_attention(self, name: str, stream: str, mixed: str) -> str:
        g, width = self.graph, self.tower.width
        x = g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, width])
        return self.norm(f"{name}_layer_norm", self.add_linear(stream, x, f"{name}.out_proj", width))

    def feed_forward(self, name: str, stream: str) -> str:
        return self.norm(f"{name}.final_layer_norm", self.mlp(name, stream, self.precision.narrow(stream)))

    def past(self, kind: StateKind, name: str) -> list[str]:
        shape, working = self._state_shape(f"past_{kind}_length"), self.precision.working
        ports = f"{name}.key", f"{name}.value"
        return [self.graph.state(kind, f"past_key_values.{port}", f"present.{port}", working, shape) for port in ports]

    def present(self, name: str, *values: str) -> None:
        shape = self._state_shape(f"present_{name.partition('.')[2]}_length")
        for part, value in zip(("key", "value"), values, strict=True):
            self.graph.output(f"present.{name}.{part}", value, self.precision.working, shape)

    def _state_shape(self, length: str) -> list[int | str]:
        return [BATCH, self.tower.heads, length, self.head_size]


def _count(net: Layers, start: str | list[int], stop: str) -> str:
    """The numbers from `start` up to `stop`, which are tensors of one element."""
    g = net.graph
    return g.op("Range", g.op("Squeeze", start), g.op("Squeeze", stop), np.array(1, np.int64))
