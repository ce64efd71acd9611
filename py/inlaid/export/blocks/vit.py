"""The layers of a pre-norm vision transformer. An architecture overrides the steps in which it differs."""

from dataclasses import dataclass

import numpy as np

from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.rope import Rotary
from inlaid.export.checkpoint import Floats
from inlaid.export.settings import Section

VISION_NAMES = {r"^(model\.)?(vision_model|vision_tower(\.vision_model)?)\.": "vision."}


@dataclass(frozen=True)
class Tower:
    width: int
    inner: int
    layers: int
    heads: int
    activation: str
    epsilon: float


@dataclass(frozen=True)
class Tiles:
    """Square tiles of `size` pixels, cut into square patches."""

    size: int
    patch: int

    @property
    def side(self) -> int:
        return self.size // self.patch

    def embed(self, net: Layers, tiles: str, width: int) -> str:
        """The patch convolution without its bias. It is small and sensitive, so it is float32 in every precision."""
        g, side, patch = net.graph, self.side, self.patch
        if side * patch < self.size:
            tiles = g.op("Slice", tiles, [0, 0], [side * patch] * 2, [2, 3])
        x = g.op("Transpose", g.op("Reshape", tiles, [-1, 3, side, patch, side, patch]), perm=[0, 2, 4, 1, 3, 5])
        weight = net.weights.read("vision.embeddings.patch_embedding.weight", width, 3, patch, patch)
        return g.op("MatMul", g.op("Reshape", x, [-1, side**2, 3 * patch**2]), weight.reshape(width, -1).T)


def read_tower(vision: Section) -> Tower:
    """For configs that spell their settings as CLIP's does."""
    vision.choice("num_channels", [3])
    if vision.size("hidden_size") % vision.size("num_attention_heads"):
        raise vision.refusal("num_attention_heads", "a divisor of hidden_size")
    return Tower(
        width=vision.size("hidden_size"),
        inner=vision.size("intermediate_size"),
        layers=vision.size("num_hidden_layers"),
        heads=vision.size("num_attention_heads"),
        activation=vision.choice("hidden_act", ACTIVATIONS),
        epsilon=vision.number("layer_norm_eps"),
    )


def read_tiles(vision: Section) -> Tiles:
    return Tiles(vision.size("image_size"), vision.size("patch_size"))


class Vit:
    """Layers over a float32 stream of [batch, tokens, width], with CLIP's names for their parts.

    `rotary` turns queries and keys. `score_bias` is added to the attention scores: [batch or 1, 1, tokens, tokens], in
    the working type.
    """

    def __init__(self, net: Layers, tower: Tower, rotary: Rotary | None = None, score_bias: str | None = None) -> None:
        self.net, self.graph, self.precision, self.tower = net, net.graph, net.precision, tower
        self.rotary, self.score_bias = rotary, score_bias

    def layers(self, stream: str, name: str = "vision.encoder.layers") -> str:
        for index in range(self.tower.layers):
            stream = self.layer(f"{name}.{index}", stream)
        return stream

    def layer(self, name: str, stream: str) -> str:
        narrow = self.precision.narrow
        x = self.attention(f"{name}.self_attn", narrow(self.norm(f"{name}.layer_norm1", stream)))
        stream = self.add_linear(stream, x, f"{name}.self_attn.out_proj", self.tower.width)
        return self.mlp(f"{name}.mlp", stream, narrow(self.norm(f"{name}.layer_norm2", stream)))

    def norm(self, name: str, stream: str) -> str:
        return self.net.layer_norm(stream, name, self.tower.width, self.tower.epsilon)

    def attention(self, name: str, x: str) -> str:
        """Up to the output projection."""
        # Three products, because the CPU's attention kernel takes no packed input and splitting one would copy it.
        weights, biases = self.qkv(name, "weight", self.tower.width), self.qkv(name, "bias")
        q, k, v = (self.precision.matmul(x, weight) for weight in weights)
        if not self.rotary:
            return self.attend(q, k, v, np.concatenate(biases))
        q, k, v = map(self.net.add, (q, k, v), biases)
        return self.attend(self.rotary(q, self.tower.heads), self.rotary(k, self.tower.heads), v)

    def qkv(self, name: str, kind: str, *inputs: int) -> list[Floats]:
        """The three projections' weights or biases, which a checkpoint keeps apart, or together as `qkv`."""
        weights, width = self.net.weights, self.tower.width
        if f"{name}.qkv.{kind}" in weights:
            return np.split(weights.read(f"{name}.qkv.{kind}", 3 * width, *inputs), 3)
        return [weights.read(f"{name}.{part}_proj.{kind}", width, *inputs) for part in "qkv"]

    def attend(self, q: str, k: str, v: str, biases: Floats | None = None) -> str:
        bias = None if biases is None else self.precision.array(biases)
        return self.graph.op("ms.MultiHeadAttention", q, k, v, bias, None, self.score_bias, num_heads=self.tower.heads)

    def mlp(self, name: str, stream: str, x: str) -> str:
        """The stream plus the MLP of `x`."""
        net, tower = self.net, self.tower
        x = net.matmul(x, f"{name}.fc1", tower.inner, tower.width)
        x = net.activate(x, tower.activation, net.bias(f"{name}.fc1", tower.inner))
        return self.add_linear(stream, x, f"{name}.fc2", tower.inner)

    def add_linear(self, stream: str, x: str, name: str, inputs: int) -> str:
        """The stream plus a linear layer of `x`.

        The bias goes last. That keeps ONNX Runtime from fusing these sums and the next norm into
        SkipLayerNormalization, which on a CPU takes five times as long.
        """
        update = self.precision.widen(self.net.matmul(x, name, self.tower.width, inputs))
        return self.graph.op("Add", self.graph.op("Add", update, stream), self.net.bias(name, self.tower.width))
