"""Qwen3-VL: Qwen2-VL with learned positions in the tower, Qwen3 with interleaved M-RoPE, and DeepStack.

DeepStack adds features from some of the tower's inner layers to the stream after the decoder's first layers. They
travel beside the usual features, so `image_features` and `inputs_embeds` are wider by a width for each, as in vLLM.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, llama, qwen2_vl
from inlaid.export.blocks.decoder import Text, embed_tokens
from inlaid.export.blocks.layers import Layers
from inlaid.export.settings import Section

TEXT = {"hidden_act": "silu", "rms_norm_eps": 1e-6}
_TEXT = TEXT | {"head_dim": 128, "max_position_embeddings": 128000, "rope_theta": 500000.0}
_VISION = qwen2_vl.VISION | {
    "depth": 27,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_position_embeddings": 2304,
    "deepstack_visual_indexes": (8, 16, 24),
}


@dataclass(frozen=True)
class Vision:
    base: qwen2_vl.Vision
    side: int  # of the square of learned positions
    deep_layers: tuple[int, ...] = ()

    @classmethod
    def read(cls, config: Section, deep: bool) -> Self:
        vision = config.section("vision_config", _VISION)
        base = qwen2_vl.Vision.read(vision, vision.size("hidden_size"), vision.size("intermediate_size"))
        side = math.isqrt(vision.size("num_position_embeddings"))
        if side**2 != vision.size("num_position_embeddings"):
            raise vision.refusal("num_position_embeddings", "a square number")
        layers = vision.integers("deepstack_visual_indexes", 0) if deep else ()
        if list(layers) != sorted(set(layers) & set(range(base.tower.layers))):
            raise vision.refusal("deepstack_visual_indexes", "layers of the tower, in rising order")
        return cls(base, side, layers)


class Encoder(qwen2_vl.Encoder):
    def __init__(self, net: Layers, vision: Vision, width: int) -> None:
        super().__init__(net, vision.base, width)
        self._side, self._deep_layers = vision.side, vision.deep_layers
        self._deep_streams: list[str] = []

    def embed(self) -> str:
        g, width, grids = self.graph, self.tower.width, self.grids
        x = g.op("Add", super().embed(), self.net.bias("vision.patch_embed.proj", width))
        # The learned positions are stretched over the frame, corner to corner, by bilinear interpolation.
        table = g.constant(self.net.weights.read("vision.pos_embed.weight", self._side**2, width))
        columns = self._neighbours(grids.column, grids.width)
        for row, row_share in self._neighbours(grids.row, grids.height):
            for column, column_share in columns:
                learned = g.op("Gather", table, g.op("Add", g.op("Mul", row, [self._side]), column))
                x = g.op("Add", x, g.op("Mul", learned, g.op("Unsqueeze", g.op("Mul", row_share, column_share), [1])))
        return x

    def _neighbours(self, index: str, length: str) -> list[tuple[str, str]]:
        """Along one axis, the learned positions on either side of each patch, each with its share."""
        g, last = self.graph, self._side - 1
        scaled, steps = g.op("Mul", index, [last]), g.op("Max", g.op("Sub", length, [1]), [1])
        before = g.op("Div", scaled, steps)
        past = g.op("Div", g.cast(g.op("Mod", scaled, steps), np.float32), g.cast(steps, np.float32))
        after = g.op("Min", g.op("Add", before, [1]), [last])
        return [(before, g.op("Sub", np.array(1, np.float32), past)), (after, past)]

    def block(self, index: int, stream: str) -> str:
        stream = super().block(index, stream)
        if index in self._deep_layers:
            self._deep_streams.append(stream)
        return stream

    def features(self, stream: str) -> str:
        levels = [super().features(stream)]
        for level, deep in enumerate(self._deep_streams):
            name = f"vision.deepstack_merger_list.{level}"
            squares = self.net.layer_norm(self.squares(deep), f"{name}.norm", self.square_width, self.tower.epsilon)
            levels.append(self.merger(name, squares))
        return self.graph.op("Concat", *levels, axis=-1)


class _Decoder(llama.Llama):
    def __init__(self, net: Layers, text: Text, levels: int) -> None:
        super().__init__(net, text, text.width * (1 + levels))
        sizes = [text.width] * (1 + levels)
        self._embeds, *self._deep = self.graph.multi("Split", [self.embeds, sizes], range(len(sizes)), axis=-1)

    def build(self, embeds: str | None = None) -> None:
        super().build(self._embeds)

    def layer(self, index: int, name: str) -> None:
        super().layer(index, name)
        if index < len(self._deep):
            last = index == len(self.text.layers) - 1
            self.add(self.enter(self.last_position(self._deep[index]) if last else self._deep[index]))


@dataclass(frozen=True)
class Qwen3VL(Architecture):
    model_types = ("qwen3_vl",)
    names = qwen2_vl.NAMES

    vision: Vision
    text: Text

    @classmethod
    def read(cls, config: Section) -> Self:
        section = config.section("text_config", _TEXT)
        section.choice("partial_rotary_factor", [1])
        return cls(Vision.read(config, deep=True), read_qwen3(config, section, (24, 20, 20)))

    def graphs(self) -> Builders:
        text, levels = self.text, len(self.vision.deep_layers)
        return {
            "vision_encoder": lambda net: Encoder(net, self.vision, text.width).build(),
            "embeddings": lambda net: embed_tokens(net, text, padding=levels * text.width),
            "decoder": lambda net: _Decoder(net, text, levels).build(),
        }


def read_qwen3(config: Section, section: Section, sections: tuple[int, int, int]) -> Text:
    text = qwen2_vl.read_decoder(config, section, sections, interleaved=True)
    return replace(text, layers=tuple(replace(layer, qk_norm=True) for layer in text.layers))
