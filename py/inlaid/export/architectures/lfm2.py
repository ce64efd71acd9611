"""LFM2-VL and LFM2.5-VL: SigLIP 2, a pixel shuffle, and a decoder that is mostly gated short convolutions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, siglip
from inlaid.export.architectures.siglip2 import Siglip2
from inlaid.export.blocks.decoder import BATCH, TEXT_NAMES, Decoder, Text, embed_tokens, read_attention, read_text
from inlaid.export.blocks.grids import Grids
from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.rope import Rope, read_frequencies, rope_settings
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.settings import Section

_TEXT = {
    "vocab_size": 65536,
    "hidden_size": 2560,
    "intermediate_size": 12288,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 128000,
    "rope_theta": 1e6,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
}
_PARTS = {
    "embedding_norm": "norm",
    "operator_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "q_layernorm": "q_norm",
    "k_layernorm": "k_norm",
    "self_attn.out_proj": "self_attn.o_proj",
    "feed_forward.w1": "mlp.gate_proj",
    "feed_forward.w3": "mlp.up_proj",
    "feed_forward.w2": "mlp.down_proj",
}


@dataclass(frozen=True)
class Convolutions:
    layers: frozenset[int]
    taps: int
    bias: bool


class Lfm2(Decoder):
    rotates = True
    abilities = {**Decoder.abilities, "replayable": False}  # Each step makes new snapshots.

    def __init__(self, net: Layers, text: Text, convolutions: Convolutions) -> None:
        super().__init__(net, text)
        self._convolutions = convolutions

    def layer(self, index: int, name: str) -> None:
        mix, part = (self._convolve, "conv") if index in self._convolutions.layers else (self.attention, "self_attn")
        self.add(mix(index, f"{name}.{part}", self.norm(f"{name}.input_layernorm")))
        self.add(self.mlp(f"{name}.mlp", self.norm(f"{name}.post_attention_layernorm")))

    def _convolve(self, index: int, name: str, x: str) -> str:
        """The channels stay last, and a tap is one product: with so few, that is quicker than a depthwise Conv."""
        g, width, working = self.graph, self.text.width, self.precision.working
        taps, bias = self._convolutions.taps, self._convolutions.bias
        before, after, x = g.multi(
            "Split", [self.project(x, {f"{name}.in_proj": 3 * width}, bias)], [0, 1, 2], axis=2, num_outputs=3
        )
        shape: list[int | str] = [BATCH, taps - 1, width]
        past = g.state("snapshot", f"past_conv.{index}", f"present_conv.{index}", working, shape)
        x = g.op("Concat", past, g.op("Mul", before, x), axis=1)
        g.output(f"present_conv.{index}", g.op("Slice", x, [1 - taps], [2**31 - 1], [1]), working, shape)

        kernel = self.precision.array(self.net.weights.read(f"{name}.conv.weight", width, 1, taps))
        shifted = (g.op("Slice", x, [tap], [tap + 1 - taps or 2**31 - 1], [1]) for tap in range(taps))
        products = [g.op("Mul", part, kernel[:, 0, tap]) for tap, part in enumerate(shifted)]
        x = self.net.add(reduce(lambda a, b: g.op("Add", a, b), products), self.net.bias(f"{name}.conv", width, bias))
        return self.write(self.drop_early_positions(index, g.op("Mul", after, x)), f"{name}.out_proj", width, bias)


@dataclass(frozen=True)
class Lfm2VL(Architecture):
    model_types = ("lfm2_vl", "lfm2-vl")
    names = {
        **TEXT_NAMES,
        **VISION_NAMES,
        r"^(model\.)?multi_modal_projector\.": "projector.",
        **{rf"^(text\.(?:.*\.)?){old}\.": rf"\1{new}." for old, new in _PARTS.items()},
    }

    vision: Siglip2
    shuffle: int
    projector_inner: int
    projector_activation: str
    projector_bias: bool
    projector_norm: bool
    text: Text
    convolutions: Convolutions

    @classmethod
    def read(cls, config: Section) -> Self:
        vision, text = config.section("vision_config", {}), config.section("text_config", _TEXT)
        vision.choice("model_type", ["siglip2_vision_model"])
        text.choice("model_type", ["lfm2"])
        tied = config.flag("tie_embedding", config.flag("tie_word_embeddings", True))
        return cls(
            Siglip2.read(vision),
            shuffle=config.size("downsample_factor", 2),
            projector_inner=config.size("projector_hidden_size", 2560),
            projector_activation=config.choice("projector_hidden_act", ACTIVATIONS),
            projector_bias=config.flag("projector_bias", True),
            projector_norm=config.flag("projector_use_layernorm", True),
            text=_read_text(text, tied),
            convolutions=_read_convolutions(text),
        )

    def unused(self) -> Sequence[str]:
        return siglip.UNUSED

    def graphs(self) -> Builders:
        return {
            "vision_encoder": self._vision_encoder,
            "embeddings": lambda net: embed_tokens(net, self.text),
            "decoder": lambda net: Lfm2(net, self.text, self.convolutions).build(),
        }

    def _vision_encoder(self, net: Layers) -> None:
        g, width = net.graph, self.vision.tower.width * self.shuffle**2
        patches = g.input("pixel_values", np.float32, ["views", "patches", 3 * self.vision.patch**2])
        g.input("pixel_attention_mask", np.int64, ["views", "patches"])  # not read, since the shapes say as much
        shapes = g.input("spatial_shapes", np.int64, ["views", 2])
        grids = Grids(net, *g.multi("Split", [shapes], [0, 1], axis=1, num_outputs=2))

        x = grids.squares(self.vision.encode(net, patches, grids), self.shuffle, self.vision.tower.width)
        x = g.op("Reshape", x, [1, -1, width])
        if self.projector_norm:
            x = net.layer_norm(x, "projector.layer_norm", width, 1e-5)
        net.precision.tokens_changed()
        sizes = {"projector.linear_1": self.projector_inner, "projector.linear_2": self.text.width}
        x = net.perceptron(net.precision.narrow(x), sizes, width, self.projector_activation, self.projector_bias)
        g.output(
            "image_features", g.op("Squeeze", net.precision.widen(x), [0]), np.float32, ["tokens", self.text.width]
        )


def _read_text(text: Section, tied: bool) -> Text:
    attention = read_attention(text)
    attention = replace(attention, qk_norm=True, rope=Rope(read_frequencies(rope_settings(text), attention.head_size)))
    inner = text.size("block_ff_dim", text.size("intermediate_size"))
    if text.flag("block_auto_adjust_ff_dim", True):
        multiple, inner = text.size("block_multiple_of", 256), int(2 * inner / 3)
        inner = -(-int(text.number("block_ffn_dim_multiplier", 1) * inner) // multiple) * multiple
    epsilon = text.number("norm_eps", 1e-5)
    return replace(read_text(text, attention), inner=inner, epsilon=epsilon, tied=tied, position_ids=True)


def _read_convolutions(text: Section) -> Convolutions:
    layers = range(text.size("num_hidden_layers"))
    attending = layers if text.get("full_attn_idxs") is None else text.integers("full_attn_idxs", 0)
    kinds = text.layer_types(
        ["conv", "full_attention"], ["full_attention" if n in attending else "conv" for n in layers]
    )
    if (taps := text.size("conv_L_cache", 3)) < 2:
        raise text.refusal("conv_L_cache", "at least 2")
    return Convolutions(frozenset(index for index in layers if kinds[index] == "conv"), taps, text.flag("conv_bias"))
