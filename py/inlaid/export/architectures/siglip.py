"""SigLIP's vision tower, over square tiles."""

from dataclasses import dataclass
from typing import Self

from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.vit import Tiles, Tower, Vit, read_tiles, read_tower
from inlaid.export.settings import Section

DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
# The pooling head serves only SigLIP's own training.
UNUSED = (r"vision\.head\.", r"vision\.embeddings\.position_ids")


@dataclass(frozen=True)
class Siglip:
    tower: Tower
    tiles: Tiles

    @classmethod
    def read(cls, vision: Section) -> Self:
        vision = vision.with_defaults(DEFAULTS)
        return cls(read_tower(vision), read_tiles(vision))

    def encode(self, net: Layers, tiles: str) -> str:
        """From [tiles, 3, size, size] to float32 [tiles, patches, width], after the last norm."""
        width, vit = self.tower.width, Vit(net, self.tower)
        positions = net.weights.read("vision.embeddings.position_embedding.weight", self.tiles.side**2, width)
        positions += net.weights.read("vision.embeddings.patch_embedding.bias", width)
        stream = net.graph.op("Add", self.tiles.embed(net, tiles, width), positions)
        return vit.norm("vision.post_layernorm", vit.layers(stream))
