"""Gemma 4's vision tower: Gemma's own layers with a RoPE for each axis, and linear layers that clip."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from inlaid.export.blocks.grids import Grids
from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.rope import Rope, Rotary, plain_frequencies
from inlaid.export.blocks.vit import Tower
from inlaid.export.checkpoint import Floats
from inlaid.export.graph import scalar
from inlaid.export.settings import Section


@dataclass(frozen=True)
class Gemma4Vision:
    tower: Tower
    head_size: int
    theta: float
    patch: int
    pool: int
    places: int  # along each axis, in the table of learned positions
    clips: bool
    standardizes: bool

    @classmethod
    def read(cls, vision: Section) -> Self:
        tower = Tower(
            width=vision.size("hidden_size", 768),
            inner=vision.size("intermediate_size", 3072),
            layers=vision.size("num_hidden_layers", 16),
            heads=vision.size("num_attention_heads", 12),
            activation=vision.with_defaults({"hidden_activation": "gelu_pytorch_tanh"}).choice(
                "hidden_activation", ACTIVATIONS
            ),
            epsilon=vision.number("rms_norm_eps", 1e-6),
        )
        if vision.size("num_key_value_heads", 12) != tower.heads:
            raise vision.refusal("num_key_value_heads", "as many as num_attention_heads")
        if (head_size := vision.size("head_dim", 64)) % 4:
            raise vision.refusal("head_dim", "a multiple of 4")
        rope = vision.section("rope_parameters", {})
        rope.choice("rope_type", ["default", "axial"])
        return cls(
            tower,
            head_size,
            theta=rope.number("rope_theta", 100),
            patch=vision.size("patch_size", 16),
            pool=vision.size("pooling_kernel_size", 3),
            places=vision.size("position_embedding_size", 10240),
            clips=vision.flag("use_clipped_linears"),
            standardizes=vision.flag("standardize"),
        )

    def encode(self, net: Layers, patches: str, positions: str) -> str:
        """Float32 [1, tokens, width], of all pictures. `positions` are (x, y), row by row, and -1 in the padding."""
        g, width, name = net.graph, self.tower.width, "vision.patch_embedder"
        sizes = g.op("Add", g.op("ReduceMax", positions, [1], keepdims=0), [1])
        columns, rows = g.multi("Split", [sizes], [0, 1], axis=1, num_outputs=2)
        grids = Grids(net, rows, columns)
        axes = grids.coordinates()[::-1]

        weight = net.weights.read(f"{name}.input_proj.weight", width, 3 * self.patch**2)
        stream = g.op("MatMul", g.op("Sub", grids.trim(patches), scalar(0.5)), 2 * weight.T)
        tables = net.weights.read(f"{name}.position_embedding_table", 2, self.places, width)
        for table, places in zip(tables, axes, strict=True):
            stream = g.op("Add", stream, net.precision.lookup(table, places))

        layers = _Layers(net, self, grids, g.op("Concat", *(g.op("Unsqueeze", axis, [0]) for axis in axes), axis=0))
        for index in range(self.tower.layers):
            stream = layers.layer(f"vision.encoder.layers.{index}", stream)

        x = g.op("ReduceMean", grids.squares(stream, self.pool, width), [2], keepdims=0)
        x = g.op("Mul", x, scalar(width**0.5))
        if self.standardizes:
            x = g.op("Sub", x, net.weights.read("vision.std_bias", width))
            x = g.op("Mul", x, net.weights.read("vision.std_scale", width))
        return x


class _Layers:
    def __init__(self, net: Layers, vision: Gemma4Vision, grids: Grids, positions: str) -> None:
        self._net, self._vision, self._tower, self._grids = net, vision, vision.tower, grids
        quarter = vision.head_size // 4
        rope = Rope(2 * plain_frequencies(vision.theta, 2 * quarter), axes=(0,) * quarter + (1,) * quarter)
        self._rotary = Rotary(net, rope, positions)
        # Gemma pairs channels within each half of a head, and `Rotary` across the halves. Scores do not depend on
        # the channels' order, so the middle quarters of queries and keys change places.
        self._order = np.arange(4 * quarter).reshape(4, quarter)[[0, 2, 1, 3]].ravel()

    def layer(self, name: str, stream: str) -> str:
        g, narrow = self._net.graph, self._net.precision.narrow
        x = self._attention(f"{name}.self_attn", narrow(self._norm(f"{name}.input_layernorm", stream)))
        stream = g.op("Add", stream, self._norm(f"{name}.post_attention_layernorm", x))
        x = self._mlp(f"{name}.mlp", narrow(self._norm(f"{name}.pre_feedforward_layernorm", stream)))
        return g.op("Add", stream, self._norm(f"{name}.post_feedforward_layernorm", x))

    def _attention(self, name: str, x: str) -> str:
        net, tower, size = self._net, self._tower, self._vision.head_size
        inner = tower.heads * size

        def turned(part: str) -> str:
            weight = self._weight(f"{name}.{part}_proj", inner, tower.width).reshape(tower.heads, size, -1)
            heads = self._linear(f"{name}.{part}_proj", x, weight[:, self._order].reshape(inner, -1))
            gain = net.weights.read(f"{name}.{part}_norm.weight", size)[self._order]
            return self._rotary(net.head_norm(heads, tower.heads, gain, tower.epsilon), tower.heads)

        v = self._linear(f"{name}.v_proj", x, self._weight(f"{name}.v_proj", inner, tower.width))
        v = net.head_norm(v, tower.heads, np.ones(size, np.float32), tower.epsilon)
        x = self._grids.attend(turned("q"), turned("k"), v, tower.heads, scale=1.0)
        return net.precision.widen(
            self._linear(f"{name}.o_proj", x, self._weight(f"{name}.o_proj", tower.width, inner))
        )

    def _mlp(self, name: str, x: str) -> str:
        net, tower, small = self._net, self._tower, 1 / self._net.precision.headroom
        gate = self._linear(f"{name}.gate_proj", x, self._weight(f"{name}.gate_proj", tower.inner, tower.width))
        up = self._linear(
            f"{name}.up_proj", x, small * self._weight(f"{name}.up_proj", tower.inner, tower.width), 1, small
        )
        x = net.graph.op("Mul", net.activate(gate, tower.activation), up)
        x = self._linear(
            f"{name}.down_proj", x, self._weight(f"{name}.down_proj", tower.width, tower.inner), small, small
        )
        return x if small == 1 else net.graph.op("Div", net.precision.widen(x), scalar(small))

    def _norm(self, name: str, x: str) -> str:
        return self._net.rms_norm(x, self._net.weights.read(f"{name}.weight", self._tower.width), self._tower.epsilon)

    def _weight(self, name: str, outputs: int, inputs: int) -> Floats:
        return self._net.weights.read(f"{name}.linear.weight", outputs, inputs)

    def _linear(self, name: str, x: str, weight: Floats, input_scale: float = 1, output_scale: float = 1) -> str:
        """The scales say how many times their true size the input and the output are, and so their bounds."""
        x = self._net.precision.matmul(self._clip(f"{name}.input", x, input_scale), weight)
        return self._clip(f"{name}.output", x, output_scale)

    def _clip(self, name: str, x: str, scale: float) -> str:
        if not self._vision.clips:
            return x
        working = self._net.precision.working
        bounds = [scale * self._net.weights.read(f"{name}_{end}") for end in ("min", "max")]
        limit = np.finfo(working).max
        return self._net.graph.op("Clip", x, *(np.array(np.clip(bound, -limit, limit), working) for bound in bounds))
