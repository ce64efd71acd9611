"""A pre-norm transformer decoder with a cache. An architecture overrides the steps in which it differs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.rope import Rope, Rotary, number_tokens
from inlaid.export.blocks.rotation import Rotation
from inlaid.export.checkpoint import Floats
from inlaid.export.graph import Graph
from inlaid.export.settings import Section

# Each part has had several prefixes, by family and by version of transformers.
TEXT_NAMES = {
    r"^(model\.)?(language_model\.)?lm_head\.": "lm_head.",
    r"^(model\.)?(text_model|language_model(\.model)?)\.": "text.",
    r"^model\.(?=(layers|embed_tokens|norm)\.)": "text.",
}
EMBEDDINGS = "text.embed_tokens"
# transformers.js makes the first, empty state from the ports' shapes, and knows the batch's axis by its name.
BATCH, TOKENS = "batch_size", "sequence_length"


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int
    rope: Rope | None = None
    qkv_bias: bool = False
    output_bias: bool = False
    qk_norm: bool = False
    window: int | None = None  # how many tokens a token sees, itself included
    scale: float | None = None  # of the scores, if not 1 / √head_size
    softcap: float | None = None


@dataclass(frozen=True)
class Text:
    vocabulary: int
    width: int
    inner: int
    layers: tuple[Attention, ...]
    activation: str
    epsilon: float
    context: int
    tied: bool
    mlp_bias: bool = False
    norm_offset: float = 0  # added to every norm's stored gain
    logit_softcap: float | None = None
    # Whether positions are an input. If not, a token's position is its slot in the cache, which takes fewer nodes.
    position_ids: bool = False


def read_attention(text: Section) -> Attention:
    """The settings that most configs spell alike. The caller adds RoPE, and what else is its own."""
    width, heads, bias = text.size("hidden_size"), text.size("num_attention_heads"), text.flag("attention_bias")
    kv_heads, head_size = text.size("num_key_value_heads", heads), text.size("head_dim", width // heads)
    if heads % kv_heads:
        raise text.refusal("num_key_value_heads", "a divisor of num_attention_heads")
    if head_size % 8:  # GroupQueryAttention's rule
        raise text.refusal("head_dim", f"heads whose size is a multiple of 8, not {head_size}")
    return Attention(heads, kv_heads, head_size, qkv_bias=bias, output_bias=bias)


def read_text(text: Section, attention: Attention, tied: bool = False) -> Text:
    """The settings that most configs spell alike. `tied` is what the config's top level says."""
    return Text(
        vocabulary=text.size("vocab_size"),
        width=text.size("hidden_size"),
        inner=text.size("intermediate_size"),
        layers=(attention,) * text.size("num_hidden_layers"),
        activation=text.choice("hidden_activation" if text.get("hidden_activation") else "hidden_act", ACTIVATIONS),
        epsilon=text.number("rms_norm_eps"),
        context=text.size("max_position_embeddings"),
        tied=tied or text.flag("tie_word_embeddings"),
    )


def head_name(net: Layers, text: Text) -> str:
    """As in transformers, a head that the checkpoint holds wins over tying."""
    return EMBEDDINGS if text.tied and "lm_head.weight" not in net.weights else "lm_head"


def token_ids(g: Graph) -> str:
    """An embeddings graph's input. The direct graph takes int32, which WebGPU can make and use without the CPU."""
    ids = g.cast(g.input("input_ids", np.int64, [BATCH, TOKENS]), np.int32)
    return g.given(ids, "token_ids", np.int32, [BATCH, TOKENS])


def embedding_rows(net: Layers, text: Text, ids: str) -> str:
    table = net.weights.read(f"{EMBEDDINGS}.weight", text.vocabulary, text.width)
    return net.precision.lookup(table, ids, tied=head_name(net, text) == EMBEDDINGS)


def embed_tokens(net: Layers, text: Text, scale: float = 1, padding: int = 0) -> None:
    """The embeddings graph. Each row is multiplied by `scale`, and followed by `padding` zeros."""
    g = net.graph
    rows = embedding_rows(net, text, token_ids(g))
    if scale != 1:
        rows = g.op("Mul", rows, np.array(scale, np.float32))
    if padding:
        rows = g.op("Pad", rows, [0, 0, 0, 0, 0, padding])
    g.output("inputs_embeds", rows, np.float32, [BATCH, TOKENS, text.width + padding])


class Decoder:
    """Builds the decoder graph.

    The residual stream is float32. `norm` reads it and gives the working type, `project` multiplies what `norm` gave,
    `write` makes an update in float32, and `add` puts that into the stream.
    """

    # Whether 8-bit graphs may rotate the stream. Only for a decoder that touches it by those four steps alone.
    rotates: ClassVar[bool] = False
    # What `attend` can do: take rows of different lengths, write new keys and values into the old ones' memory, and
    # leave the direct graph with no branch and no computed shape, so that a GPU can record a step and replay it.
    abilities: ClassVar[Mapping[str, bool]] = {"row_lengths": True, "in_place": True, "replayable": True}

    def __init__(self, net: Layers, text: Text, input_width: int | None = None) -> None:
        self.net, self.graph, self.precision, self.text = net, net.graph, net.precision, text
        self.embeds = self.graph.input("inputs_embeds", np.float32, [BATCH, TOKENS, input_width or text.width])
        self.mask = self.graph.input("attention_mask", np.int64, [BATCH, "total_sequence_length"])
        self.graph.declared |= self.abilities
        self._rotation = Rotation(text.width) if self.rotates and self.precision.rotates else None
        self._stream = ""
        self._update: str | None = None  # not yet added, because the next norm can do that in the same node
        self._last_only = False
        self._folded_gains: dict[str, Floats] = {}
        self._tables: dict[Rope, tuple[str, str]] = {}
        self._rotaries: dict[Rope, Rotary] = {}

    def build(self, embeds: str | None = None) -> None:
        """`embeds` starts the stream, if that is not the whole input."""
        self.stream = self.enter(embeds or self.embeds)
        for index in range(len(self.text.layers)):
            self.layer(index, f"text.layers.{index}")
        if not self._last_only:
            self.stream = self.last_position(self.stream)
            self.precision.tokens_changed()
        self.head(self.norm("text.norm"))

    def layer(self, index: int, name: str) -> None:
        self.add(self.attention(index, f"{name}.self_attn", self.norm(f"{name}.input_layernorm")))
        self.add(self.mlp(f"{name}.mlp", self.norm(f"{name}.post_attention_layernorm")))

    def head(self, x: str) -> None:
        g, text = self.graph, self.text
        logits = self.precision.widen(self.project(x, {head_name(self.net, text): text.vocabulary}))
        if text.logit_softcap:
            cap = np.array(text.logit_softcap, np.float32)
            logits = g.op("Mul", g.op("Tanh", g.op("Div", logits, cap)), cap)
        g.output("logits", logits, np.float32, [BATCH, 1, text.vocabulary])

    def attention(self, index: int, name: str, x: str) -> str:
        """The update that a layer's attention makes."""
        layer = self.text.layers[index]
        heads = {"q": layer.heads, "k": layer.kv_heads, "v": layer.kv_heads}
        sizes = {f"{name}.{part}_proj": count * layer.head_size for part, count in heads.items()}
        if layer.qk_norm or self.text.position_ids:
            q, k, v = (self.project(x, {part: size}, layer.qkv_bias) for part, size in sizes.items())
            x = self.attend(index, self.prepare(index, name, "q", q), self.prepare(index, name, "k", k), v)
        else:
            x = self.attend(index, self.project(x, sizes, layer.qkv_bias))
        x = self.drop_early_positions(index, x)
        return self.write(x, f"{name}.o_proj", layer.heads * layer.head_size, layer.output_bias)

    def prepare(self, index: int, name: str, part: str, x: str) -> str:
        """Queries ("q") or keys ("k") after their norm, and turned if positions are an input."""
        layer = self.text.layers[index]
        heads = layer.heads if part == "q" else layer.kv_heads
        if layer.qk_norm:
            x = self.net.head_norm(x, heads, self.gain(f"{name}.{part}_norm", layer.head_size), self.text.epsilon)
        if layer.rope and self.text.position_ids:
            if layer.rope not in self._rotaries:
                self._rotaries[layer.rope] = Rotary(self.net, layer.rope, self.positions, self._token_numbers)
            x = self._rotaries[layer.rope](x, heads)
        return x

    def attend(self, index: int, q: str, k: str | None = None, v: str | None = None) -> str:
        """Causal attention over the layer's cache, which it extends. Without `k` and `v`, `q` holds all three."""
        layer = self.text.layers[index]
        tables: Sequence[str] = ()
        if layer.rope and not self.text.position_ids:
            if layer.rope not in self._tables:
                self._tables[layer.rope] = layer.rope.tables(self.net, self.text.context)
            tables = self._tables[layer.rope]
        options: dict[str, Any] = {"local_window_size": layer.window, "scale": layer.scale, "softcap": layer.softcap}
        attended, *present = self.graph.multi(
            "ms.GroupQueryAttention",
            [q, k, v, *self.past(index), *self.lengths, *tables],
            [0, 1, 2],
            num_heads=layer.heads,
            kv_num_heads=layer.kv_heads,
            do_rotary=int(bool(tables)),
            **options,
        )
        self.present(index, *present)
        return attended

    def past(self, index: int) -> list[str]:
        """Declare a layer's cached keys and values."""
        layer, working = self.text.layers[index], self.precision.working
        shape: list[int | str] = [BATCH, layer.kv_heads, "past_sequence_length", layer.head_size]
        names = f"{index}.key", f"{index}.value"
        return [self.graph.state("kv", f"past_key_values.{name}", f"present.{name}", working, shape) for name in names]

    def present(self, index: int, keys: str, values: str) -> None:
        layer = self.text.layers[index]
        shape: list[int | str] = [BATCH, layer.kv_heads, "total_sequence_length", layer.head_size]
        self.graph.output(f"present.{index}.key", keys, self.precision.working, shape)
        self.graph.output(f"present.{index}.value", values, self.precision.working, shape)

    def mlp(self, name: str, x: str, inner: int | None = None) -> str:
        """The update that a gated MLP makes."""
        text, inner, headroom = self.text, inner or self.text.inner, self.precision.headroom
        # Two products are as many nodes as one and a Split, and copy nothing.
        gate = self.project(x, {f"{name}.gate_proj": inner})
        gate = self.net.activate(gate, text.activation, self.net.bias(f"{name}.gate_proj", inner, text.mlp_bias))
        up = self.project(x, {f"{name}.up_proj": inner}, text.mlp_bias, scale=1 / headroom)
        return self.write(self.graph.op("Mul", gate, up), f"{name}.down_proj", inner, text.mlp_bias, scale=headroom)

    @property
    def stream(self) -> str:
        if self._update:
            self.stream = self.graph.op("Add", self._stream, self._update)
        return self._stream

    @stream.setter
    def stream(self, value: str) -> None:
        self._stream, self._update = value, None

    def enter(self, x: str) -> str:
        """Embeddings or image features, in the stream's basis."""
        return self._rotation.enter(self.graph, x) if self._rotation else x

    def leave(self, x: str) -> str:
        """What `norm` gave, as the checkpoint's network has it, in float32."""
        if not self._rotation:
            return self.precision.widen(x)
        # The rotation is its own inverse.
        return self.graph.op("Mul", self.enter(self.precision.widen(x)), self._folded_gains[x])

    def add(self, update: str) -> None:
        self._stream, self._update = self.stream, update

    def gain(self, name: str, size: int) -> Floats:
        return self.net.weights.read(f"{name}.weight", size) + np.float32(self.text.norm_offset)

    def norm(self, name: str) -> str:
        """The stream's RMS norm, in the working type."""
        gain, epsilon = self.gain(name, self.text.width), self.text.epsilon
        applied = np.ones_like(gain) if self._rotation else gain
        if self._update:
            inputs = self._update, self._stream, applied
            x, self.stream = self.graph.multi("ms.SkipSimplifiedLayerNormalization", inputs, [0, 3], epsilon=epsilon)
        else:
            x = self.net.rms_norm(self._stream, applied, epsilon)
        x = self.precision.narrow(x)
        self._folded_gains[x] = gain
        return x

    def weight(self, x: str, name: str, outputs: int) -> Floats:
        """A linear layer's weight, ready to multiply `x`, which `norm` gave."""
        weight = self.net.weights.read(f"{name}.weight", outputs, self.text.width)
        if self._rotation:
            weight *= self._folded_gains[x]
            self._rotation.turn(weight)
        return weight

    def project(self, x: str, outputs: Mapping[str, int], bias: bool = False, scale: float = 1) -> str:
        """One or more linear layers of `x`, side by side, by name and size."""
        parts = [self.weight(x, name, size) for name, size in outputs.items()]
        weight = np.concatenate(parts) if len(parts) > 1 else parts[0]
        weight *= scale
        x = self.precision.matmul(x, weight, tied=EMBEDDINGS in outputs)
        if not bias:
            return x
        biases = [self.net.weights.read(f"{name}.bias", size) for name, size in outputs.items()]
        return self.net.add(x, np.concatenate(biases) * np.float32(scale))

    def write(self, x: str, name: str, inputs: int, bias: bool = False, scale: float = 1) -> str:
        """A linear layer whose output is an update for the stream. Its product is multiplied by `scale`."""
        width = self.text.width
        weight, shift = self.net.weights.read(f"{name}.weight", width, inputs), self.net.bias(name, width, bias)
        if self._rotation:
            self._rotation.turn(weight.T)
            if shift is not None:
                self._rotation.turn(shift[None])
        x = self.precision.widen(self.precision.matmul(x, weight))
        if scale != 1:
            x = self.graph.op("Mul", x, np.array(scale, np.float32))
        return x if shift is None else self.graph.op("Add", x, shift)

    def drop_early_positions(self, index: int, x: str) -> str:
        """Once the last layer has mixed its tokens into `x`, the state is complete and only the last one matters."""
        if index < len(self.text.layers) - 1:
            return x
        self.stream, self._last_only = self.last_position(self.stream), True
        self.precision.tokens_changed()
        return self.last_position(x)

    def last_position(self, x: str) -> str:
        return self.graph.op("Slice", x, [-1], [2**31 - 1], [1])

    @cached_property
    def positions(self) -> str:
        """As float32, which every device computes with."""
        ropes = [layer.rope for layer in self.text.layers if layer.rope]
        g, axes = self.graph, [3] if any(rope.axes for rope in ropes) else []
        positions = g.cast(g.input("position_ids", np.int64, [*axes, BATCH, TOKENS]), np.float32)
        return g.given(positions, "position_ids", np.float32, [*axes, BATCH, TOKENS])

    @cached_property
    def _token_numbers(self) -> str:
        return self.graph.given(number_tokens(self.graph, self.positions), "token_numbers", np.int64, [BATCH, TOKENS])

    @cached_property
    def lengths(self) -> tuple[str, str]:
        """Each row's last slot in the cache, and the longest row's length, as GroupQueryAttention takes them.

        A row of the mask is ones and then zeros, and has zeros only when one token is run. The fused attention would
        answer any other mask wrongly. ONNX has no assertion, so such a mask becomes an index out of range, in a node
        whose name is the message.
        """
        g = self.graph
        total, ones = g.op("Shape", self.mask, start=1), g.op("ReduceSum", self.mask, [1], keepdims=0)
        last = g.op("Sub", ones, [1])
        holes = g.op("Sub", g.op("ArgMax", self.mask, axis=1, keepdims=0, select_last_index=1), last)
        padding = g.op("Mul", g.op("Sub", total, ones), g.op("Sub", g.op("Shape", self.embeds, start=1, end=2), [1]))
        faults = g.op("ReduceSum", g.op("Add", holes, padding), keepdims=0)
        last = g.op("Gather", g.op("Unsqueeze", last, [0]), faults, name="padded_batches_are_not_supported")
        last, total = g.cast(last, np.int32), g.cast(g.op("Squeeze", total), np.int32)
        return g.given(last, "seqlens_k", np.int32, [BATCH]), g.given(total, "total_sequence_length", np.int32, [])
