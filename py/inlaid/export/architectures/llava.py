"""LLaVA and LLaVA-NeXT, in transformers' format and in the original: CLIP, a small projector, and Llama or Mistral."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inlaid.export.architectures import Architecture, Borrowed, Builders, llama
from inlaid.export.architectures.clip import Clip
from inlaid.export.blocks.decoder import TEXT_NAMES, Text
from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.checkpoint import read_json
from inlaid.export.folder import write_json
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
_NAMES = {
    **TEXT_NAMES,
    r"^(model\.)?(multi_modal_projector|mm_projector)\.": "projector.",
    r"^model\.image_newline$": "image_newline",
}
_OWN_TOWER = r"^model\.vision_tower\.vision_tower\.(vision_model\.)?"


@dataclass(frozen=True)
class Llava(Architecture):
    model_types = ("llava", "llava_next", "llava_llama", "llava_mistral")
    names = _NAMES | {_OWN_TOWER: "vision."} | VISION_NAMES

    vision: Clip
    projector: tuple[str, ...]  # its linear layers
    activation: str
    bias: bool
    newline: bool  # whether a learned row ends each row of the picture's patches
    text: Text

    @classmethod
    def borrowed_tower(cls, config: Section) -> Borrowed | None:
        if not (name := config.get("mm_vision_tower")):
            return None
        if not isinstance(name, str):
            raise config.refusal("mm_vision_tower", "the name of a CLIP checkpoint")
        return Borrowed(name, weights=not config.flag("unfreeze_mm_vision_tower"))

    @classmethod
    def read(cls, config: Section) -> "Llava":
        vision = config.section("vision_config", {}, if_absent=_CLIP_LARGE)
        if tower := cls.borrowed_tower(config):
            return _read_original(_WithBorrowedTower if tower.weights else Llava, config, vision)
        config.choice("model_type", ["llava", "llava_next"])
        tiled = config.get("model_type") == "llava_next"
        whole = config.choice("vision_feature_select_strategy", ["default"] if tiled else ["default", "full"]) == "full"
        return cls(
            vision=Clip.read(vision, config, "vision_feature_layer", keep_class_token=whole),
            projector=("projector.linear_1", "projector.linear_2"),
            activation=config.choice("projector_hidden_act", ACTIVATIONS),
            bias=config.flag("multimodal_projector_bias", True),
            newline=tiled,
            text=llama.read_llama(config.section("text_config", {}), config.flag("tie_word_embeddings")),
        )

    def unused(self) -> Sequence[str]:
        return *self.vision.unused(), *llama.UNUSED

    def graphs(self) -> Builders:
        return {"vision_encoder": self._vision_encoder, **llama.llama_graphs(self.text)}

    def restate(self, folder: Path) -> None:
        """Reword the processor's config so that transformers.js counts image tokens as transformers does.

        It adds the class token, and overlooks that the "default" strategy takes it away again. One token fewer, with
        none taken away, is the same count for both.
        """
        settings = read_json(path) if (path := folder / "processor_config.json").exists() else {}
        strategy, added = "vision_feature_select_strategy", "num_additional_image_tokens"
        if not self.newline and (settings.get(strategy), settings.get(added)) == ("default", 1):
            write_json(path, settings | {strategy: "full", added: 0})

    def _vision_encoder(self, net: Layers) -> None:
        """The newline follows each tile's rows. The family then picks the rows that a picture takes."""
        g, size, width, rows = net.graph, self.vision.tiles.size, self.text.width, self.vision.rows
        x = net.precision.narrow(self.vision.encode(net, g.input("pixel_values", np.float32, ["tiles", 3, size, size])))
        x = net.perceptron(x, dict.fromkeys(self.projector, width), self.vision.width, self.activation, self.bias)
        x = net.precision.widen(x)
        if self.newline:
            shape = g.op("Concat", g.op("Shape", x, end=1), [1, width], axis=0)
            x = g.op("Concat", x, g.op("Expand", net.weights.read("image_newline", width), shape), axis=1)
        g.output("image_features", x, np.float32, ["tiles", rows + self.newline, width])


class _WithBorrowedTower(Llava):
    """The original code loads a frozen tower from its own repository, whatever copy the checkpoint holds."""

    names = _NAMES | {
        r"^borrowed\.vision_model\.": "vision.",
        r"^borrowed\.(?=embeddings|encoder|pre_|post_)": "vision.",
    }

    def unused(self) -> Sequence[str]:
        return *super().unused(), _OWN_TOWER, r"borrowed\.(text_model|text_projection|visual_projection|logit_scale)"


def _read_original(kind: type[Llava], config: Section, vision: Section) -> Llava:
    """The decoder's settings are at the config's top level."""
    projector = re.fullmatch(r"linear|mlp([1-9])x_gelu", str(config.get("mm_projector_type", "linear")))
    if not projector:
        raise config.refusal("mm_projector_type", "'linear', or one like 'mlp2x_gelu'")
    config.choice("s2", [False])
    merge = config.choice("mm_patch_merge_type", ["flat", "spatial", "spatial_unpad"])
    whole = (
        config.choice("mm_vision_select_feature", ["patch", "cls_patch"] if merge == "flat" else ["patch"]) != "patch"
    )
    return kind(
        vision=Clip.read(vision, config, "mm_vision_select_layer", keep_class_token=whole),
        projector=tuple(f"projector.{2 * index}" for index in range(int(projector[1])))
        if projector[1]
        else ("projector",),
        activation="gelu",
        bias=True,
        newline=merge == "spatial_unpad",
        text=llama.read_llama(config, model_type="mistral" if config.get("model_type") == "llava_mistral" else "llama"),
    )
