"""LLaVA: CLIP, a two-layer projector and Llama."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, llama
from inlaid.export.architectures.clip import Clip
from inlaid.export.blocks.decoder import TEXT_NAMES, Text
from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.settings import Section

# What LLaVA takes when there is no vision_config at all.
_CLIP_LARGE = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 336,
    "patch_size": 14,
}


@dataclass(frozen=True)
class Llava(Architecture):
    model_types = ("llava",)
    names = TEXT_NAMES | VISION_NAMES | {r"^(model\.)?multi_modal_projector\.": "projector."}

    vision: Clip
    activation: str
    bias: bool
    text: Text

    @classmethod
    def read(cls, config: Section) -> Self:
        if config.get("mm_vision_tower") and not config.get("vision_config"):
            raise config.refusal("mm_vision_tower", "a checkpoint in transformers' format, such as llava-hf's")
        vision = config.section("vision_config", {}, if_absent=_CLIP_LARGE)
        whole = config.choice("vision_feature_select_strategy", ["default", "full"]) == "full"
        return cls(
            vision=Clip.read(vision, config, "vision_feature_layer", keep_class_token=whole),
            activation=config.choice("projector_hidden_act", ACTIVATIONS),
            bias=config.flag("multimodal_projector_bias", True),
            text=llama.read_llama(config.section("text_config", {}), config.flag("tie_word_embeddings")),
        )

    def unused(self) -> Sequence[str]:
        return *self.vision.unused(), *llama.UNUSED

    def graphs(self) -> Builders:
        return {"vision_encoder": self._vision_encoder, **llama.llama_graphs(self.text)}

    def _vision_encoder(self, net: Layers) -> None:
        g, size, width = net.graph, self.vision.tiles.size, self.text.width
        x = self.vision.encode(net, g.input("pixel_values", np.float32, ["tiles", 3, size, size]))
        x = net.matmul(net.precision.narrow(x), "projector.linear_1", width, self.vision.width)
        x = net.activate(x, self.activation, net.bias("projector.linear_1", width, self.bias))
        x = net.linear(x, "projector.linear_2", width, width, self.bias)
        g.output("image_features", net.precision.widen(x), np.float32, ["tiles", self.vision.rows, width])
