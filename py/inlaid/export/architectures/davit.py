"""DaViT: stages that each shrink the picture, then attend within windows and across channels by turns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.vit import Tower, Vit
from inlaid.export.settings import Section

# From Microsoft's spelling to transformers'.
NAMES = {
    r"^(vision\.convs\.\d+)\.proj\.": r"\1.conv.",
    r"_block\.(window|channel)_attn\.norm\.": "_block.norm1.",
    r"_block\.ffn\.norm\.": "_block.norm2.",
    r"\.fn(\.dw|\.net)?\.": ".",
}
EPSILON = 1e-5

_DEFAULTS = {
    "depths": (1, 1, 9, 1),
    "embed_dim": (128, 256, 512, 1024),
    "num_heads": (4, 8, 16, 32),
    "num_groups": (4, 8, 16, 32),
    "patch_size": (7, 3, 3, 3),
    "patch_stride": (4, 2, 2, 2),
    "patch_padding": (3, 1, 1, 1),
    "patch_prenorm": (False, True, True, True),
}


@dataclass(frozen=True)
class Stage:
    tower: Tower
    groups: int  # of channels
    patch: int
    stride: int
    padding: int
    prenorm: bool  # whether the norm comes before the patch convolution, or after it


@dataclass(frozen=True)
class Davit:
    stages: tuple[Stage, ...]
    window: int

    @classmethod
    def read(cls, config: Section) -> Self:
        config = config.with_defaults(_DEFAULTS)
        config.choice("in_channels", [3])
        config.choice("qkv_bias", [True])
        widths = config.integers("embed_dim" if config.get("dim_embed") is None else "dim_embed")
        lists = {
            key: config.integers(key) for key in ("depths", "num_heads", "num_groups", "patch_size", "patch_stride")
        }
        lists |= {"patch_padding": config.integers("patch_padding", 0), "patch_prenorm": config.get("patch_prenorm")}
        for key, values in lists.items():
            if not isinstance(values, list | tuple) or len(values) != len(widths):
                raise config.refusal(key, f"a value for each of the {len(widths)} stages")
            if key.startswith("num_") and np.remainder(widths, values).any():
                raise config.refusal(key, "divisors of the stages' widths")
        ratio, activation = config.number("mlp_ratio", 4), config.choice("activation_function", ACTIVATIONS)
        stages = (
            Stage(Tower(width, int(width * ratio), depth, heads, activation, EPSILON), *rest)
            for width, depth, heads, *rest in zip(widths, *lists.values(), strict=True)
        )
        return cls(tuple(stages), config.size("window_size", 12))

    @property
    def width(self) -> int:
        return self.stages[-1].tower.width

    def encode(self, net: Layers, pixels: str) -> str:
        """From [batch, 3, height, width] of any size to [batch, rows, columns, channels], in float32."""
        x, channels = _channels_last(net, pixels), 3
        for number, stage in enumerate(self.stages):
            x = _patches(net, f"vision.convs.{number}", stage, x, channels)
            x, channels = _Blocks(net, stage, self.window, x).layers(x, f"vision.blocks.{number}"), stage.tower.width
        return x


def _patches(net: Layers, name: str, stage: Stage, x: str, channels: int) -> str:
    width, side = stage.tower.width, stage.patch
    if stage.prenorm:
        x = net.layer_norm(x, f"{name}.norm", channels, EPSILON)
    inputs = net.weights.read(f"{name}.conv.weight", width, channels, side, side), net.bias(f"{name}.conv", width)
    x = net.graph.op("Conv", _channels_first(net, x), *inputs, strides=[stage.stride] * 2, pads=[stage.padding] * 4)
    x = _channels_last(net, x)
    return x if stage.prenorm else net.layer_norm(x, f"{name}.norm", width, EPSILON)


class _Blocks(Vit):
    """One stage's layers, over a stream of [batch, rows, columns, channels]."""

    def __init__(self, net: Layers, stage: Stage, window: int, stream: str) -> None:
        super().__init__(net, stage.tower)
        g, self.groups, self.window = net.graph, stage.groups, window
        self.sides = g.op("Shape", stream, start=1, end=3)
        counts = g.op("Div", g.op("Add", self.sides, [window - 1]), [window])
        self.across, self.padded = g.op("Gather", counts, [1]), g.op("Mul", counts, [window])

    def layer(self, name: str, stream: str) -> str:
        for block, attention in (("spatial_block", "window_attn"), ("channel_block", "channel_attn")):
            at, mix = f"{name}.{block}", self.windows if block == "spatial_block" else self.channels
            stream = self.with_neighbours(f"{at}.conv1", stream)
            x = mix(f"{at}.{attention}", self.precision.narrow(self.norm(f"{at}.norm1", stream)))
            stream = self.add_linear(stream, x, f"{at}.{attention}.proj", self.tower.width)
            stream = self.with_neighbours(f"{at}.conv2", stream)
            stream = self.mlp(f"{at}.ffn", stream, self.precision.narrow(self.norm(f"{at}.norm2", stream)))
        return stream

    def with_neighbours(self, name: str, stream: str) -> str:
        """The stream plus its depthwise convolution, which is one convolution with a heavier centre."""
        net, width = self.net, self.tower.width
        weight = net.weights.read(f"{name}.weight", width, 1, 3, 3)
        weight[:, :, 1, 1] += 1
        x = self.graph.op(
            "Conv", _channels_first(net, stream), weight, net.bias(name, width), group=width, pads=[1] * 4
        )
        return _channels_last(net, x)

    def windows(self, name: str, x: str) -> str:
        """Attention within each square window. Zeros fill the last ones, and are attended to like any other cell."""
        g, window, width = self.graph, self.window, self.tower.width

        def reshaped(x: str, *sizes: str | list[int]) -> str:
            return g.op("Reshape", x, g.op("Concat", *sizes, axis=0))

        x = g.op("Pad", x, g.op("Concat", [0] * 5, g.op("Sub", self.padded, self.sides), [0], axis=0))
        x = g.op("Transpose", reshaped(x, [-1, window], self.across, [window * width]), perm=[0, 2, 1, 3])
        self.precision.tokens_changed()
        x = self.attention(name, g.op("Reshape", x, [-1, window**2, width]))
        self.precision.tokens_changed()
        x = g.op("Transpose", reshaped(x, [-1], self.across, [window, window * width]), perm=[0, 2, 1, 3])
        return g.op("Slice", reshaped(x, [-1], self.padded, [width]), [0, 0], self.sides, [1, 2])

    def channels(self, name: str, x: str) -> str:
        """Attention among the channels of each group. Its scores sum over every cell, which needs float32."""
        g, width, precision = self.graph, self.tower.width, self.precision
        q, k, v = (
            g.op("Reshape", self.net.add(precision.matmul(x, weight), bias), [0, -1, self.groups, width // self.groups])
            for weight, bias in zip(self.qkv(name, "weight", width), self.qkv(name, "bias"), strict=True)
        )
        q, k = g.op("Transpose", q, perm=[0, 2, 3, 1]), g.op("Transpose", k, perm=[0, 2, 1, 3])
        root = g.op("Sqrt", g.cast(g.op("ReduceProd", self.sides), np.float32))
        shares = g.op("Softmax", g.op("Div", g.op("MatMul", precision.widen(q), precision.widen(k)), root))
        mixed = g.op("MatMul", precision.narrow(shares), g.op("Transpose", v, perm=[0, 2, 3, 1]))
        return g.op("Reshape", g.op("Transpose", mixed, perm=[0, 3, 1, 2]), g.op("Shape", x))


def _channels_first(net: Layers, x: str) -> str:
    return net.graph.op("Transpose", x, perm=[0, 3, 1, 2])


def _channels_last(net: Layers, x: str) -> str:
    return net.graph.op("Transpose", x, perm=[0, 2, 3, 1])
