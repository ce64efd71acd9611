"""Gemma 3: SigLIP, average pooling, and a decoder whose sliding and full layers each have their own RoPE."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from inlaid.export.architectures import gemma, siglip
from inlaid.export.architectures.gemma import FULL, SLIDING
from inlaid.export.blocks.decoder import TEXT_NAMES, Text, read_attention
from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.rope import Rope, read_frequencies
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.settings import Section

_TEXT = gemma.DEFAULTS | {"vocab_size": 262208, "max_position_embeddings": 131072}


@dataclass(frozen=True)
class Gemma3(gemma.SiglipGemma):
    model_types = ("gemma3",)
    names = TEXT_NAMES | VISION_NAMES | {r"^(model\.)?multi_modal_projector\.": "projector."}

    side: int  # of a picture's square of tokens

    @classmethod
    def read(cls, config: Section) -> Self:
        vision = siglip.Siglip.read(config.section("vision_config", {}))
        side = math.isqrt(tokens := config.size("mm_tokens_per_image", 256))
        if side**2 != tokens or vision.tiles.side % side:
            raise config.refusal("mm_tokens_per_image", f"the square of a divisor of {vision.tiles.side}")
        embeddings = gemma.Embeddings(
            (gemma.read_token(config, "image", 262144),), marks=gemma.read_marks(config, 256000)
        )
        return cls(vision, _read_text(config, config.section("text_config", _TEXT)), embeddings, gemma.Gemma3, side)

    def _vision_encoder(self, net: Layers) -> None:
        g, size, side, tower = net.graph, self.vision.tiles.size, self.side, self.vision.tower
        x = self.vision.encode(net, g.input("pixel_values", np.float32, ["pictures", 3, size, size]))
        pool = self.vision.tiles.side // side
        x = g.op("ReduceMean", g.op("Reshape", x, [-1, pool, side, pool, tower.width]), [1, 3], keepdims=0)
        gain = 1 + net.weights.read("projector.mm_soft_emb_norm.weight", tower.width)
        x = net.rms_norm(g.op("Reshape", x, [-1, side**2, tower.width]), gain, tower.epsilon)
        net.precision.tokens_changed()
        weight = net.weights.read("projector.mm_input_projection_weight", tower.width, self.text.width)
        x = net.precision.widen(net.precision.matmul(net.precision.narrow(x), np.ascontiguousarray(weight.T)))
        g.output("image_features", x, np.float32, ["pictures", side**2, self.text.width])


def _read_text(config: Section, text: Section) -> Text:
    text.choice("model_type", ["gemma3_text"])
    text.choice("use_bidirectional_attention", [False])
    for cap in ("attn_logit_softcapping", "final_logit_softcapping"):
        text.choice(cap, [None])
    attention = replace(read_attention(text), qk_norm=True, scale=text.number("query_pre_attn_scalar") ** -0.5)

    # transformers 4 keeps RoPE's settings at the top, and transformers 5 by type of layer.
    by_type, scaling = text.section("rope_parameters", {}), text.section("rope_scaling", {})
    older = {name: scaling.get(name) for name in ("rope_type", "type", "factor")}
    full = by_type.section(FULL, older | {"rope_theta": text.get("rope_theta", 1e6)})
    sliding = by_type.section(SLIDING, {"rope_theta": text.get("rope_local_base_freq", 1e4)})
    ropes = [Rope(read_frequencies(settings, attention.head_size)) for settings in (full, sliding)]
    layers = {
        FULL: replace(attention, rope=ropes[0]),
        SLIDING: replace(attention, rope=ropes[1], window=text.size("sliding_window")),
    }
    kinds = gemma.read_layer_types(text, text.size("sliding_window_pattern", 6))
    return gemma.read_gemma(config, text, [layers[kind] for kind in kinds])
