"""CLIP's vision tower, of which a projector reads the states after chosen layers."""

from dataclasses import dataclass
from typing import Self

from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.vit import Tiles, Tower, Vit, read_tiles, read_tower
from inlaid.export.settings import Section

_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 32,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}


@dataclass(frozen=True)
class Clip:
    tower: Tower
    tiles: Tiles
    depths: tuple[int, ...]  # the features are the tower's states after this many layers, side by side
    keep_class_token: bool

    @classmethod
    def read(cls, vision: Section, config: Section, layer_setting: str, keep_class_token: bool) -> Self:
        """`config` chooses the layers, by `layer_setting`."""
        vision = vision.with_defaults(_DEFAULTS)
        vision.choice("model_type", ["clip_vision_model"])
        tower = read_tower(vision)
        states, chosen = tower.layers + 1, config.get(layer_setting, -2)
        indices = chosen if isinstance(chosen, list) else [chosen]
        if not indices or any(type(index) is not int or not -states <= index < states for index in indices):
            raise config.refusal(layer_setting, f"one or more integers from {-states} to {states - 1}")
        return cls(tower, read_tiles(vision), tuple(index % states for index in indices), keep_class_token)

    @property
    def rows(self) -> int:
        return self.tiles.side**2 + self.keep_class_token

    @property
    def width(self) -> int:
        return self.tower.width * len(self.depths)

    def unused(self) -> list[str]:
        later = [rf"vision\.encoder\.layers\.{index}\." for index in range(max(self.depths), self.tower.layers)]
        return [*later, r"vision\.post_layernorm\.", r"vision\.embeddings\.position_ids"]

    def encode(self, net: Layers, tiles: str) -> str:
        """From [tiles, 3, size, size] to float32 [tiles, rows, width]."""
        g, width, vit = net.graph, self.tower.width, Vit(net, self.tower)
        # The class token is a row of zeros put in front, with its embedding folded into its position's.
        rows = self.tiles.side**2 + 1
        positions = net.weights.read("vision.embeddings.position_embedding.weight", rows, width)
        positions[0] += net.weights.read("vision.embeddings.class_embedding", width)
        x = g.op("Add", g.op("Pad", self.tiles.embed(net, tiles, width), [0, 1, 0, 0, 0, 0]), positions)
        states = [vit.norm("vision.pre_layrnorm", x)]  # the checkpoint's spelling
        for index in range(max(self.depths)):
            states.append(vit.layer(f"vision.encoder.layers.{index}", states[-1]))

        chosen = [states[depth] for depth in self.depths]
        x = g.op("Concat", *chosen, axis=2) if len(chosen) > 1 else chosen[0]
        if not self.keep_class_token:
            x = g.op("Slice", x, [1], [rows], [1])
            net.precision.tokens_changed()
        return x
