"""PaliGemma and PaliGemma 2: SigLIP, one linear layer, and Gemma or Gemma 2 with a prompt that attends both ways."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from inlaid.export.architectures import gemma, siglip
from inlaid.export.blocks.decoder import TEXT_NAMES, Attention, Text, read_attention
from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.masked import MaskedDecoder
from inlaid.export.blocks.rope import Rope, read_frequencies, rope_settings
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.settings import Section

_SECOND = gemma.DEFAULTS | {"vocab_size": 256000, "max_position_embeddings": 8192, "rope_theta": 1e4}
_FIRST = _SECOND | {
    "hidden_size": 3072,
    "intermediate_size": 24576,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
}


class Prefixed(MaskedDecoder):
    """The first run is the whole prompt, in which every token sees every other, however far away."""

    def looks_ahead(self, layer: Attention) -> bool:
        return True

    def visible(self, window: int | None, ages: str) -> str:
        return self.graph.either(super().visible(window, ages), self.graph.op("Equal", self.past_length, [0]))


class PrefixedGemma2(Prefixed, gemma.Gemma2):
    pass


@dataclass(frozen=True)
class PaliGemma(gemma.SiglipGemma):
    model_types = ("paligemma",)
    names = TEXT_NAMES | VISION_NAMES | {r"^(model\.)?multi_modal_projector\.linear\.": "projector."}

    @classmethod
    def read(cls, config: Section) -> Self:
        text = config.section("text_config", {})
        second = text.choice("model_type", ["gemma", "gemma2"]) == "gemma2"
        return cls(
            siglip.Siglip.read(config.section("vision_config", {})),
            _read_gemma2(config, text.with_defaults(_SECOND))
            if second
            else _read_gemma(config, text.with_defaults(_FIRST)),
            gemma.Embeddings((gemma.read_token(config, "image", 256000),)),
            PrefixedGemma2 if second else Prefixed,
        )

    def _vision_encoder(self, net: Layers) -> None:
        g, tiles = net.graph, self.vision.tiles
        x = self.vision.encode(net, g.input("pixel_values", np.float32, ["pictures", 3, tiles.size, tiles.size]))
        x = net.linear(net.precision.narrow(x), "projector", self.text.width, self.vision.tower.width)
        g.output("image_features", net.precision.widen(x), np.float32, ["pictures", tiles.side**2, self.text.width])


def _read_attention(text: Section) -> Attention:
    attention = read_attention(text)
    return replace(attention, rope=Rope(read_frequencies(rope_settings(text), attention.head_size)))


def _read_gemma(config: Section, text: Section) -> Text:
    read = gemma.read_gemma(config, text, [_read_attention(text)] * text.size("num_hidden_layers"))
    # Google's first configs say "gelu", and mean its approximation.
    return replace(read, activation="gelu_pytorch_tanh") if read.activation == "gelu" else read


def _read_gemma2(config: Section, text: Section) -> Text:
    def cap(name: str, default: float) -> float | None:
        return None if text.is_null(name) else text.number(name, default)

    scale = text.number("query_pre_attn_scalar") ** -0.5
    full = replace(_read_attention(text), scale=scale, softcap=cap("attn_logit_softcapping", 50))
    layers = {gemma.FULL: full, gemma.SLIDING: replace(full, window=text.size("sliding_window"))}
    read = gemma.read_gemma(config, text, [layers[kind] for kind in gemma.read_layer_types(text, 2)])
    return replace(read, logit_softcap=cap("final_logit_softcapping", 30))
