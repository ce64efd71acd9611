"""Gemma 4's dense models, for pictures. The small ones give each layer an input of its own, and share caches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, gemma
from inlaid.export.architectures.gemma import FULL, SLIDING
from inlaid.export.architectures.gemma4_vision import Gemma4Vision
from inlaid.export.blocks.decoder import BATCH, TEXT_NAMES, TOKENS, Attention, Text, read_attention
from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.rope import Rope, Rotary, plain_frequencies, read_frequencies
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.graph import scalar
from inlaid.export.settings import Section

_TEXT = gemma.DEFAULTS | {
    "vocab_size": 262144,
    "num_hidden_layers": 30,
    "max_position_embeddings": 131072,
    "sliding_window": 512,
    "hidden_size_per_layer_input": 256,
    "vocab_size_per_layer_input": 262144,
    "rope_parameters": {
        SLIDING: {"rope_theta": 1e4},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
    },
}


@dataclass(frozen=True)
class Gemma4(Architecture):
    model_types = ("gemma4",)
    names = TEXT_NAMES | VISION_NAMES | {r"^(model\.)?embed_vision\.embedding_projection\.": "projector."}

    vision: Gemma4Vision
    text: Text
    embeddings: gemma.Embeddings
    per_layer: int  # the width of each layer's own input, or 0
    cached: int  # how many layers, from the first, have a cache of their own
    double_wide: bool  # whether the others have an MLP of twice the size
    keys_are_values: bool  # in the full layers

    @classmethod
    def read(cls, config: Section) -> Self:
        text = config.section("text_config", _TEXT)
        text.choice("enable_moe_block", [False])
        layers = _read_layers(text)
        cached = len(layers) - _whole(text, "num_kv_shared_layers")
        if cached < 1 or not set(layers) <= set(layers[:cached]):
            raise text.refusal("num_kv_shared_layers", "a layer with a cache for each type of layer that shares one")
        if per_layer := _whole(text, "hidden_size_per_layer_input"):
            text.choice("vocab_size_per_layer_input", [text.size("vocab_size")])
        both_ways = text.choice("use_bidirectional_attention", [None, "vision"])
        defaults = {"image": 258880, "video": 258884, "audio": 258881}
        embeddings = gemma.Embeddings(
            placeholders=tuple(gemma.read_token(config, *token) for token in defaults.items()),
            padding=_whole(text, "pad_token_id"),
            marks=gemma.read_marks(config, 258882) if both_ways else (),
        )
        cap = text.number("final_logit_softcapping") if text.get("final_logit_softcapping") else None
        return cls(
            Gemma4Vision.read(config.section("vision_config", {})),
            replace(gemma.read_gemma(config, text, layers), norm_offset=0, logit_softcap=cap),
            embeddings,
            per_layer,
            cached,
            double_wide=text.flag("use_double_wide_mlp"),
            keys_are_values=text.flag("attention_k_eq_v"),
        )

    def unused(self) -> Sequence[str]:
        """Sound is not run. Published files also keep the key and value weights of layers that share a cache."""
        sharing = range(self.cached, len(self.text.layers))
        return r"(model\.)?(audio_tower|embed_audio)\.", *(rf"text\.layers\.{n}\.self_attn\.[kv]_" for n in sharing)

    def graphs(self) -> Builders:
        return {
            "vision_encoder": self._vision_encoder,
            "embeddings": self._embeddings,
            "decoder": lambda net: _Decoder(net, self).build(),
            "audio_encoder": self._no_audio,
        }

    def _vision_encoder(self, net: Layers) -> None:
        g, tower = net.graph, self.vision.tower
        patches = g.input("pixel_values", np.float32, ["pictures", "patches", 3 * self.vision.patch**2])
        x = self.vision.encode(net, patches, g.input("pixel_position_ids", np.int64, ["pictures", "patches", 2]))
        x = net.precision.narrow(net.rms_norm(x, np.ones(tower.width, np.float32), tower.epsilon))
        net.precision.tokens_changed()
        x = net.precision.widen(net.matmul(x, "projector", self.text.width, tower.width))
        g.output("image_features", g.op("Squeeze", x, [0]), np.float32, ["tokens", self.text.width])

    def _embeddings(self, net: Layers) -> None:
        g, size, count = net.graph, self.per_layer, len(self.text.layers)
        ids = self.embeddings.look_up(net, self.text)
        if not size:
            return
        # This table is half of a small model, and more than one GPU buffer holds. Each layer's columns are kept apart.
        name, shape = "text.embed_tokens_per_layer.weight", (self.text.vocabulary, count * size)
        tables = (net.weights.read(name, *shape, columns=range(at, at + size)) for at in range(0, count * size, size))
        rows = g.op("Concat", *(net.precision.lookup(table, ids) for table in tables), axis=2)
        rows = g.op("Reshape", g.op("Mul", rows, scalar(size**0.5)), [0, 0, count, size])
        g.output("per_layer_inputs", rows, np.float32, [BATCH, TOKENS, count, size])

    def _no_audio(self, net: Layers) -> None:
        """transformers.js loads no Gemma 4 without this graph. It gives no features, so sound is an error there."""
        net.graph.input("input_features", np.float32, [BATCH, "frames", "bands"])
        none = net.graph.constant(np.zeros((0, self.text.width), np.float32))
        net.graph.output("audio_features", none, np.float32, [0, self.text.width])


class _Decoder(gemma.Gemma3):
    def __init__(self, net: Layers, model: Gemma4) -> None:
        self._model = model
        super().__init__(net, model.text)
        self._per_layer_inputs = self._mix_per_layer_inputs() if model.per_layer else ""
        self._last_rotaries: dict[Rope, Rotary] = {}

    def looks_ahead(self, layer: Attention) -> bool:
        return bool(self._model.embeddings.marks and layer.window)

    def inner(self, index: int) -> int:
        return self.text.inner * (2 if self._model.double_wide and index >= self._model.cached else 1)

    def layer(self, index: int, name: str) -> None:
        super().layer(index, name)
        if self._model.per_layer:
            self.add_normed(f"{name}.post_per_layer_input_norm", self._gated_input(index, name))
        self.stream = self.graph.op("Mul", self.stream, self.net.weights.read(f"{name}.layer_scalar", 1))

    def attention(self, index: int, name: str, x: str) -> str:
        layer, epsilon = self.text.layers[index], self.text.epsilon
        q = self.project(x, {f"{name}.q_proj": layer.heads * layer.head_size}, layer.qkv_bias)
        if index < self._model.cached:
            k = v = self.project(x, {f"{name}.k_proj": layer.kv_heads * layer.head_size}, layer.qkv_bias)
            if layer.window or not self._model.keys_are_values:
                v = self.project(x, {f"{name}.v_proj": layer.kv_heads * layer.head_size}, layer.qkv_bias)
            v = self.net.head_norm(v, layer.kv_heads, np.ones(layer.head_size, np.float32), epsilon)
            x = self.attend(index, self.prepare(index, name, "q", q), self.prepare(index, name, "k", k), v)
        else:
            q = self.net.head_norm(q, layer.heads, self.gain(f"{name}.q_norm", layer.head_size), epsilon)
            source = max(n for n in range(self._model.cached) if self.text.layers[n] == layer)
            x = self.attend_to(source, self._last_rotary(layer)(q, layer.heads))
        # No later layer adds to a cache, so more than half of a small model runs on the last position alone.
        if index == self._model.cached - 1:
            x = self.drop_early_positions(len(self.text.layers) - 1, x)
            self._per_layer_inputs = self._per_layer_inputs and self.last_position(self._per_layer_inputs)
        return self.write(x, f"{name}.o_proj", layer.heads * layer.head_size, layer.output_bias)

    def _last_rotary(self, layer: Attention) -> Rotary:
        assert layer.rope
        if layer.rope not in self._last_rotaries:
            self._last_rotaries[layer.rope] = Rotary(self.net, layer.rope, self.last_position(self.positions))
        return self._last_rotaries[layer.rope]

    def _mix_per_layer_inputs(self) -> str:
        """[batch, tokens, layers, size]: what each token's id gives a layer, and what its embedding does."""
        g, text, size, count = self.graph, self.text, self._model.per_layer, len(self.text.layers)
        looked_up = g.input("per_layer_inputs", np.float32, [BATCH, TOKENS, count, size])
        x = self.precision.narrow(self.unmarked)
        x = self.project(x, {"text.per_layer_model_projection": count * size}, scale=text.width**-0.5)
        x = g.op("Reshape", self.precision.widen(x), [0, 0, count, size])
        x = self.net.rms_norm(x, self.gain("text.per_layer_projection_norm", size), text.epsilon)
        return g.op("Mul", g.op("Add", x, looked_up), scalar(0.5**0.5))

    def _gated_input(self, index: int, name: str) -> str:
        """The gate reads the stream with no norm between, so both products are given headroom."""
        g, precision, size, headroom = self.graph, self.precision, self._model.per_layer, self.precision.headroom

        def scaled(x: str, factor: float) -> str:
            return x if factor == 1 else g.op("Mul", x, scalar(factor))

        x = self.project(precision.narrow(scaled(self.stream, 1 / headroom)), {f"{name}.per_layer_input_gate": size})
        x = self.net.activate(scaled(precision.widen(x), headroom), self.text.activation)
        x = g.op("Mul", x, g.op("Gather", self._per_layer_inputs, np.array(index, np.int64), axis=2))
        return self.write(
            precision.narrow(scaled(x, 1 / headroom)), f"{name}.per_layer_projection", size, scale=headroom
        )


def _whole(text: Section, key: str) -> int:
    return text.size(key) if text.get(key) else 0


def _read_layers(text: Section) -> list[Attention]:
    """Published configs give the full layers' heads at the top, and transformers 5 saves them layer by layer."""
    plain, layers = replace(read_attention(text), qk_norm=True, scale=1.0), []
    kinds = [*gemma.read_layer_types(text, 6)[:-1], FULL]
    saved = text.section("per_layer_config", {})
    keys = {int(key): key for key in text.get("per_layer_config", {}) if str(key).isdecimal()}
    for index, kind in enumerate(kinds):
        size, kv_heads = plain.head_size, plain.kv_heads
        if text.get("per_layer_config") is None and kind == FULL:
            size = text.size("global_head_dim", 512)
            kv_heads = text.size("num_global_key_value_heads", kv_heads) if text.flag("attention_k_eq_v") else kv_heads
        elif index in keys:
            own = saved.section(keys[index], {})
            size, kv_heads = own.size("head_dim", size), own.size("num_key_value_heads", kv_heads)
            if set(saved.get(keys[index])) - {"head_dim", "num_key_value_heads"}:
                raise saved.refusal(keys[index], "only head_dim and num_key_value_heads to differ by layer")
        rope = _read_rope(text.section("rope_parameters", {}).section(kind, {}), size)
        window = text.size("sliding_window") if kind == SLIDING else None
        layers.append(replace(plain, head_size=size, kv_heads=kv_heads, rope=rope, window=window))
    return layers


def _read_rope(rope: Section, head_size: int) -> Rope:
    if rope.get("rope_type") != "proportional":
        return Rope(read_frequencies(rope, head_size))
    # Only the fastest pairs turn, and they keep the places and speeds that they would have in a whole head.
    frequencies = np.array(plain_frequencies(rope.number("rope_theta"), head_size)) / rope.number("factor", 1)
    frequencies[int(rope.number("partial_rotary_factor", 1) * head_size // 2) :] = 0
    return Rope(tuple(frequencies.tolist()))
