"""Qwen2-VL: a tower with 2-D RoPE over pictures of any size, a merger of neighbouring patches, and Qwen2 with M-RoPE.

The later Qwen models change parts of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, llama
from inlaid.export.blocks.decoder import TEXT_NAMES, Text, read_attention, read_text
from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.patches import Grids
from inlaid.export.blocks.rope import Rope, Rotary, plain_frequencies, read_frequencies, rope_settings
from inlaid.export.blocks.vit import Tower, Vit
from inlaid.export.checkpoint import Floats, read_json
from inlaid.export.folder import write_json
from inlaid.export.settings import Section

NAMES = TEXT_NAMES | {
    r"^(model\.)?visual\.": "vision.",
    r"^(vision\.blocks\.\d+)\.norm": r"\1.layer_norm",
    r"\.attn\.proj\.": ".self_attn.out_proj.",
    r"\.attn\.qkv\.": ".self_attn.qkv.",
    r"\.merger\.ln_q\.": ".merger.norm.",
    r"\.merger\.mlp\.0\.": ".merger.fc1.",
    r"\.merger\.mlp\.2\.": ".merger.fc2.",
    r"\.linear_fc": ".fc",
}
VISION = {"depth": 32, "num_heads": 16, "patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2}
_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
_TEXT = {"hidden_act": "silu", "max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6}


@dataclass(frozen=True)
class Vision:
    tower: Tower
    patch: tuple[int, int, int]  # frames, height, width
    merge: int
    theta: float

    @classmethod
    def read(cls, vision: Section, width: int, inner: int) -> Self:
        for spelling in ("in_channels", "in_chans"):
            vision.choice(spelling, [3])
        heads, side = vision.size("num_heads"), vision.size("patch_size")
        if width % (4 * heads):
            raise vision.refusal("num_heads", "heads whose size is a multiple of 4")
        tower = Tower(width, inner, vision.size("depth"), heads, vision.choice("hidden_act", ACTIVATIONS), 1e-6)
        rope = vision.section("rope_parameters", {"rope_theta": 10000.0})
        rope.choice("rope_type", ["axial", "default"])
        patch = vision.size("temporal_patch_size"), side, side
        return cls(tower, patch, vision.size("spatial_merge_size"), rope.number("rope_theta"))


class Encoder(Vit):
    """Builds the image encoder. Its stream is [1, patches, width]."""

    grid_name: ClassVar[str] = "image_grid_thw"  # as transformers.js feeds it

    def __init__(self, net: Layers, vision: Vision, width: int) -> None:
        """`width` is the decoder's."""
        g, self.vision, self.width = net.graph, vision, width
        self.pixels = g.input("pixel_values", np.float32, ["patches", 3 * int(np.prod(vision.patch))])
        self.grids = Grids(g, g.input(self.grid_name, np.int64, ["pictures", 3]), vision.merge)
        self.groups = self.grids.frames()
        # Half of a head's channels turn with the row, and half with the column.
        half = plain_frequencies(vision.theta, vision.tower.width // vision.tower.heads // 2)
        rope = Rope(half * 2, (0,) * len(half) + (1,) * len(half))
        positions = g.op("Reshape", g.op("Concat", self.grids.row, self.grids.column, axis=0), [2, 1, -1])
        super().__init__(net, vision.tower, Rotary(net, rope, positions))

    def build(self) -> None:
        stream = self.embed()
        for index in range(self.tower.layers):
            stream = self.block(index, stream)
        self.precision.tokens_changed()
        features = self.features(stream)
        self.graph.output("image_features", self.graph.op("Squeeze", features, [0]), np.float32, ["tokens", "width"])

    def embed(self) -> str:
        """The patch convolution is float32 in every precision, as it is for tiles."""
        weight = self.net.weights.read("vision.patch_embed.proj.weight", self.tower.width, 3, *self.vision.patch)
        return self.graph.op("MatMul", self.graph.op("Unsqueeze", self.pixels, [0]), weight.reshape(len(weight), -1).T)

    def block(self, index: int, stream: str) -> str:
        return self.layer(f"vision.blocks.{index}", stream)

    def attend(self, q: str, k: str, v: str, biases: Floats | None = None) -> str:
        return self.groups.attend(self.net, q, k, v, self.tower.width, self.tower.heads)

    def features(self, stream: str) -> str:
        return self.merger("vision.merger", self.squares(self.norm("vision.merger.norm", stream)))

    @property
    def square_width(self) -> int:
        return self.tower.width * self.vision.merge**2

    def squares(self, x: str) -> str:
        """Each square of patches as one row."""
        return self.graph.op("Reshape", x, [1, -1, self.square_width])

    def merger(self, name: str, squares: str) -> str:
        layers = {f"{name}.fc1": self.square_width, f"{name}.fc2": self.width}
        x = self.net.perceptron(self.precision.narrow(squares), layers, self.square_width, "gelu")
        return self.precision.widen(x)


class _Encoder(Encoder):
    grid_name = "grid_thw"


def read_decoder(config: Section, text: Section, sections: Sequence[int], interleaved: bool) -> Text:
    """A Qwen decoder. `sections` is how many of RoPE's frequencies follow time, rows and columns by default."""
    text.choice("use_sliding_window", [False])
    attention, rope = read_attention(text), rope_settings(text).with_defaults({"mrope_section": sections})
    frequencies, sections = read_frequencies(rope, attention.head_size), rope.integers("mrope_section", 0)
    if len(sections) != 3 or not (interleaved or sum(sections) == len(frequencies)):
        raise rope.refusal("mrope_section", f"three counts that add up to {len(frequencies)}")
    if interleaved:  # the axes take turns, and time takes the turns that the others have no frequencies left for
        axes = [index % 3 if index // 3 < sections[index % 3] else 0 for index in range(len(frequencies))]
    else:
        axes = [axis for axis, count in enumerate(sections) for _ in range(count)]
    attention = replace(attention, rope=Rope(frequencies, tuple(axes)))
    return replace(read_text(text, attention, config.flag("tie_word_embeddings")), position_ids=True)


def read_qwen2(config: Section) -> Text:
    """Published configs have the decoder's settings at their top level."""
    section = config.section("text_config", _TEXT) if config.get("text_config") else config.with_defaults(_TEXT)
    section.choice("partial_rotary_factor", [1])
    text = read_decoder(config, section, (16, 24, 24), interleaved=False)
    return replace(text, layers=tuple(replace(layer, qkv_bias=True, output_bias=False) for layer in text.layers))


@dataclass(frozen=True)
class Qwen2VL(Architecture):
    model_types = ("qwen2_vl",)
    names = NAMES

    vision: Vision
    text: Text

    @classmethod
    def read(cls, config: Section) -> Self:
        vision = config.section("vision_config", VISION | {"hidden_act": "quick_gelu"})
        width = vision.size("embed_dim", 1280)
        return cls(Vision.read(vision, width, int(width * vision.number("mlp_ratio", 4))), read_qwen2(config))

    def restate(self, folder: Path) -> None:
        """transformers.js looks for the decoder's sizes at the top level, where transformers 5 does not save them."""
        config = read_json(folder / "config.json")
        text = config.get("text_config") or {}
        write_json(folder / "config.json", config | {name: text[name] for name in _SIZES if name in text})

    def graphs(self) -> Builders:
        return {
            "vision_encoder": lambda net: _Encoder(net, self.vision, self.text.width).build(),
            **llama.llama_graphs(self.text),
        }
