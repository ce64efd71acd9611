"""Idefics3 and SmolVLM: SigLIP, a pixel shuffle and Llama."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, llama, siglip
from inlaid.export.blocks.decoder import TEXT_NAMES, Text
from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.settings import Section

_VISION = {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32}


@dataclass(frozen=True)
class Idefics3(Architecture):
    model_types = ("idefics3", "smolvlm")
    names = TEXT_NAMES | VISION_NAMES | {r"^(model\.)?connector\.modality_projection\.proj\.": "projector."}

    vision: siglip.Siglip
    shuffle: int
    text: Text

    @classmethod
    def read(cls, config: Section) -> Self:
        vision, shuffle = siglip.Siglip.read(config.section("vision_config", _VISION)), config.size("scale_factor", 2)
        if vision.tiles.side % shuffle:
            raise config.refusal("scale_factor", f"a divisor of the {vision.tiles.side} patches along a tile")
        text = config.section("text_config", {}, if_absent={"rms_norm_eps": 1e-5})
        return cls(vision, shuffle, llama.read_llama(text, config.flag("tie_word_embeddings")))

    def unused(self) -> Sequence[str]:
        return *siglip.UNUSED, *llama.UNUSED

    def graphs(self) -> Builders:
        return {"vision_encoder": self._vision_encoder, **llama.llama_graphs(self.text)}

    def _vision_encoder(self, net: Layers) -> None:
        g, size, shuffle, width = net.graph, self.vision.tiles.size, self.shuffle, self.vision.tower.width
        frames = g.input("pixel_values", np.float32, ["batch_size", "frames", 3, size, size])
        # Not read: the processor fills every real tile, and a mask would rule out the fast attention kernels.
        g.input("pixel_attention_mask", np.bool_, ["batch_size", "frames", size, size])

        # The all-zero frames that pad a batch are dropped. Inlaid sends none, and counting them would stall a GPU.
        tiles = g.op("Reshape", frames, [-1, 3, size, size])
        real = g.op("NonZero", g.op("ReduceL1", tiles, [1, 2, 3], keepdims=0))
        x = self.vision.encode(net, g.shortcut(g.op("Gather", tiles, g.op("Reshape", real, [-1])), tiles))

        # Pixel shuffle: each square of patches becomes one row.
        side = self.vision.tiles.side // shuffle
        x = g.op("Reshape", net.precision.narrow(x), [-1, shuffle, side, shuffle * width])
        x = g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 1, 3]), [-1, side**2, width * shuffle**2])
        net.precision.tokens_changed()
        x = net.matmul(x, "projector", self.text.width, width * shuffle**2)
        g.output("image_features", net.precision.widen(x), np.float32, ["tiles", side**2, self.text.width])
