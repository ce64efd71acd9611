"""Qwen3.5: Qwen3-VL's tower without DeepStack, and a decoder in which most layers follow the gated delta rule.

Such a layer keeps the last inputs of a short convolution, and a matrix for each head that stands for all the tokens so
far. Neither can be trimmed. Both are float32 in every precision, since errors in them add up from token to token.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, qwen2_vl, qwen3_vl
from inlaid.export.blocks.decoder import BATCH, Decoder, Text, embed_tokens
from inlaid.export.blocks.layers import Layers
from inlaid.export.settings import Section

_TEXT = qwen3_vl.TEXT | {
    "head_dim": 256,
    "max_position_embeddings": 32768,
    "rope_theta": 10000.0,
    "partial_rotary_factor": 0.25,
    "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
_LINEAR, _FULL = "linear_attention", "full_attention"


@dataclass(frozen=True)
class Delta:
    layers: frozenset[int]
    key_heads: int
    key_size: int
    heads: int  # of values, and so of the state
    value_size: int
    kernel: int

    @classmethod
    def read(cls, text: Section) -> Self:
        count, interval = text.size("num_hidden_layers"), text.size("full_attention_interval")
        kinds = text.layer_types([_LINEAR, _FULL], [_LINEAR if (n + 1) % interval else _FULL for n in range(count)])
        names = "num_key_heads", "key_head_dim", "num_value_heads", "value_head_dim", "conv_kernel_dim"
        layers = frozenset(index for index, kind in enumerate(kinds) if kind == _LINEAR)
        delta = cls(layers, *(text.size(f"linear_{name}") for name in names))
        if delta.heads % delta.key_heads:
            raise text.refusal("linear_num_key_heads", "a divisor of linear_num_value_heads")
        return delta


class _Decoder(Decoder):
    rotates = True
    abilities = {**Decoder.abilities, "replayable": False}  # Each step makes new snapshots.

    def __init__(self, net: Layers, text: Text, delta: Delta) -> None:
        super().__init__(net, text)
        self._delta = delta

    def attention(self, index: int, name: str, x: str) -> str:
        if index in self._delta.layers:
            return self._linear_attention(index, name, x)
        g, layer = self.graph, self.text.layers[index]
        size, kv_size = layer.heads * layer.head_size, layer.kv_heads * layer.head_size
        # Each head's queries are followed by the gate of its output.
        both = self.weight(x, f"{name}.q_proj", 2 * size).reshape(layer.heads, 2, layer.head_size, -1)
        q, gate = (self.precision.matmul(x, both[:, half].reshape(size, -1)) for half in range(2))
        k, v = (self.project(x, {f"{name}.{part}_proj": kv_size}) for part in "kv")
        x = self.attend(index, self.prepare(index, name, "q", q), self.prepare(index, name, "k", k), v)
        x = g.op("Mul", x, g.op("Sigmoid", gate))
        return self.write(self.drop_early_positions(index, x), f"{name}.o_proj", size)

    def _linear_attention(self, index: int, name: str, x: str) -> str:
        g, delta, precision = self.graph, self._delta, self.precision
        keys, values = delta.key_heads * delta.key_size, delta.heads * delta.value_size
        mixed = precision.widen(self.project(x, {f"{name}.in_proj_qkv": 2 * keys + values}))
        mixed = self._convolve(index, name, mixed, 2 * keys + values)
        qk, v = g.multi("Split", [mixed, [2 * keys, values]], [0, 1], axis=-1)

        shape: list[int | str] = [BATCH, delta.heads, delta.key_size, delta.value_size]
        past = g.state("snapshot", f"past_recurrent.{index}", f"present_recurrent.{index}", np.float32, shape)
        inputs = *self._unit_heads(qk), v, past, *self._gates(name, x)
        heads = {"q_num_heads": delta.heads, "kv_num_heads": delta.heads}
        read, present = g.multi("ms.LinearAttention", inputs, [0, 1], update_rule="gated_delta", **heads)
        g.output(f"present_recurrent.{index}", present, np.float32, shape)

        # Unlike the model's other norms, this one stores its whole gain.
        gain = self.net.weights.read(f"{name}.norm.weight", delta.value_size)
        read = self.net.rms_norm(g.op("Reshape", read, [0, 0, -1, delta.value_size]), gain, self.text.epsilon)
        gate = self.net.activate(self.project(x, {f"{name}.in_proj_z": values}), "silu")
        x = g.op("Mul", precision.narrow(g.op("Reshape", read, [0, 0, values])), gate)
        return self.write(self.drop_early_positions(index, x), f"{name}.out_proj", values)

    def _convolve(self, index: int, name: str, x: str, channels: int) -> str:
        g, kernel = self.graph, self._delta.kernel
        shape: list[int | str] = [BATCH, channels, kernel - 1]
        past = g.state("snapshot", f"past_conv.{index}", f"present_conv.{index}", np.float32, shape)
        weight = self.net.weights.read(f"{name}.conv1d.weight", channels, 1, kernel)
        inputs = g.op("Transpose", x, perm=[0, 2, 1]), weight, None, past
        x, present = g.multi("ms.CausalConvWithState", inputs, [0, 1], activation="silu")
        g.output(f"present_conv.{index}", present, np.float32, shape)
        return g.op("Transpose", x, perm=[0, 2, 1])

    def _unit_heads(self, qk: str) -> list[str]:
        """Queries and keys of length 1, one of each for every head of values."""
        g, delta, size = self.graph, self._delta, self._delta.key_size
        gain = np.full(size, 1 / math.sqrt(size), np.float32)  # which turns an RMS norm into an L2 norm
        qk = self.net.rms_norm(g.op("Reshape", qk, [0, 0, -1, size]), gain, 1e-6 / size)
        if delta.heads > delta.key_heads:
            qk = g.op("Gather", qk, np.arange(2 * delta.heads) // (delta.heads // delta.key_heads), axis=2)
        return g.multi("Split", [g.op("Reshape", qk, [0, 0, -1])], [0, 1], axis=-1, num_outputs=2)

    def _gates(self, name: str, x: str) -> tuple[str, str]:
        """For each head, the logarithm of how much of its state it keeps, and how strongly it writes."""
        g, heads, wide = self.graph, self._delta.heads, self.precision.widen(x)
        a, b = (g.op("MatMul", wide, self.weight(x, f"{name}.in_proj_{part}", heads).T) for part in "ab")
        a = g.op("Add", a, self.net.weights.read(f"{name}.dt_bias", heads))
        # Softplus, for which WebGPU has no kernel. Beyond 20 it equals its input.
        grown = g.op("Exp", g.op("Min", a, np.array(20, np.float32)))
        step = g.op("Max", a, g.op("Log", g.op("Add", grown, np.array(1, np.float32))))
        return g.op("Mul", step, -np.exp(self.net.weights.read(f"{name}.A_log", heads))), g.op("Sigmoid", b)


@dataclass(frozen=True)
class Qwen35(Architecture):
    model_types = ("qwen3_5",)
    names = qwen2_vl.NAMES | {r"\.linear_attn\.": ".self_attn."}

    vision: qwen3_vl.Vision
    text: Text
    delta: Delta

    @classmethod
    def read(cls, config: Section) -> Self:
        section = config.section("text_config", _TEXT)
        for setting, only in {"attention_bias": False, "attn_output_gate": True, "hidden_act": "silu"}.items():
            section.choice(setting, [only])
        text = replace(qwen3_vl.read_qwen3(config, section, (11, 11, 10)), norm_offset=1)
        return cls(qwen3_vl.Vision.read(config, deep=False), text, Delta.read(section))

    def unused(self) -> Sequence[str]:
        return (r"mtp\.",)  # the layer that drafts a second token

    def graphs(self) -> Builders:
        return {
            "vision_encoder": lambda net: qwen3_vl.Encoder(net, self.vision, self.text.width).build(),
            "embeddings": lambda net: embed_tokens(net, self.text),
            "decoder": lambda net: _Decoder(net, self.text, self.delta).build(),
        }
