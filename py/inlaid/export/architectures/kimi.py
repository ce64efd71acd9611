"""Kimi-K2.5's MoonViT and its projector. The decoder, of a trillion weights, is left in its shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders
from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.rope import Rope, Rotary, plain_frequencies
from inlaid.export.blocks.vit import Tower, Vit
from inlaid.export.checkpoint import Floats
from inlaid.export.settings import Section

_THETA, _EPSILON = 10_000, 1e-5
_ONLY = {
    "merge_type": "sd2_tpool",
    "mm_projector_type": "patchmerger",
    "pos_emb_type": "divided_fixed",
    "projector_hidden_act": "gelu",
    "video_attn_type": "spatial_temporal",
}


@dataclass(frozen=True)
class KimiK25(Architecture):
    model_types = ("kimi_k25",)
    names = {
        r"^vision_tower\.": "vision.",
        r"^(vision\.encoder)\.blocks\.": r"\1.layers.",
        r"^(vision\..*)\.norm1\.": r"\1.layer_norm2.",
        r"^(vision\..*)\.norm0\.": r"\1.layer_norm1.",
        r"^(vision\..*)\.fc1\.": r"\1.fc2.",
        r"^(vision\..*)\.fc0\.": r"\1.fc1.",
        r"\.wqkv\.": ".self_attn.qkv.",
        r"\.wo\.": ".self_attn.out_proj.",
        r"^mm_projector\.": "projector.",
    }

    tower: Tower
    patch: int
    table: tuple[int, int]  # the rows and columns of learned positions
    merge: int
    projector_epsilon: float
    width: int

    @classmethod
    def read(cls, config: Section) -> Self:
        vision = config.section("vision_config", {"merge_kernel_size": [2, 2]})
        for key, only in _ONLY.items():
            vision.choice(key, [only])
        width, heads = vision.size("vt_hidden_size"), vision.size("vt_num_attention_heads")
        if width % (4 * heads):
            raise vision.refusal("vt_num_attention_heads", "heads whose size is a multiple of 4")
        vision.choice("mm_hidden_size", [width])
        if len(merge := vision.integers("merge_kernel_size")) != 2 or merge[0] != merge[1]:
            raise vision.refusal("merge_kernel_size", "a square")
        inner, layers = vision.size("vt_intermediate_size"), vision.size("vt_num_hidden_layers")
        return cls(
            tower=Tower(width, inner, layers, heads, "gelu_pytorch_tanh", _EPSILON),
            patch=vision.size("patch_size", 14),
            table=(vision.size("init_pos_emb_height", 64), vision.size("init_pos_emb_width", 64)),
            merge=merge[0],
            projector_epsilon=vision.number("projector_ln_eps", 1e-5),
            width=vision.size("text_hidden_size"),
        )

    def unused(self) -> Sequence[str]:
        return (r"language_model\.",)

    def graphs(self) -> Builders:
        return {"vision_encoder": self._vision_encoder}

    def _vision_encoder(self, net: Layers) -> None:
        """A run is one picture, or one chunk of a video, all of whose patches attend to each other."""
        g, width, merge = net.graph, self.tower.width, self.merge
        patches = g.input("pixel_values", np.float32, ["patches", 3, self.patch, self.patch])
        grid = g.op("Reshape", g.input("grid_thws", np.int64, [1, 3]), [3])
        frames, rows, columns = (g.op("Slice", grid, [axis], [axis + 1]) for axis in range(3))

        weight = net.weights.read("vision.patch_embed.proj.weight", width, 3, self.patch, self.patch)
        x = g.op("MatMul", g.op("Flatten", patches), weight.reshape(width, -1).T)
        by_frame = _shape(net, frames, [-1, width])
        x = g.op("Reshape", g.op("Add", x, net.bias("vision.patch_embed.proj", width)), by_frame)
        x = g.op("Add", g.op("Add", x, self._places(net, rows, columns)), self._times(net, frames))

        # Pairs of channels take turns to follow the column and the row.
        index = g.op("Unsqueeze", _count(net, g.op("Shape", patches, end=1)), [0, 1])
        positions = g.op("Mod", index, columns), g.op("Mod", g.op("Div", index, columns), rows)
        frequencies = plain_frequencies(_THETA, width // self.tower.heads // 2)
        rope = Rope(tuple(np.repeat(frequencies, 2).tolist()), (0, 1) * len(frequencies))
        vit = _MoonVit(net, self.tower, Rotary(net, rope, g.op("Concat", *positions, axis=0)))
        x = vit.norm("vision.encoder.final_layernorm", vit.layers(g.op("Reshape", x, [1, -1, width])))

        # The frames are averaged, and each square of patches becomes one row.
        x = g.op("ReduceMean", g.op("Reshape", x, by_frame), [0])
        x = net.precision.narrow(net.layer_norm(x, "projector.pre_norm", width, self.projector_epsilon))
        x = g.op("Reshape", x, _shape(net, g.op("Div", rows, [merge]), [merge, -1, merge * width]))
        x = g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 1, 3]), [-1, merge**2 * width])
        net.precision.tokens_changed()
        layers = {"projector.proj.0": merge**2 * width, "projector.proj.2": self.width}
        x = net.perceptron(x, layers, merge**2 * width, "gelu")
        g.output("image_features", net.precision.widen(x), np.float32, ["tokens", self.width])

    def _places(self, net: Layers, rows: str, columns: str) -> str:
        """The learned positions, resized to the grid: [patches of a frame, width]."""
        g, width = net.graph, self.tower.width
        table = net.weights.read("vision.patch_embed.pos_emb.weight", *self.table, width)
        planes = np.ascontiguousarray(table.transpose(2, 0, 1)[None])
        resized = g.op("Resize", planes, None, None, _shape(net, [1, width], rows, columns), mode="cubic")
        return g.op("Transpose", g.op("Reshape", resized, [width, -1]))

    def _times(self, net: Layers, frames: str) -> str:
        """Sines and cosines of each frame's number, as [frames, 1, width]. A lone frame has none."""
        g = net.graph
        numbers = g.op("Unsqueeze", g.cast(_count(net, frames), np.float32), [1, 2])
        angles = g.op("Mul", numbers, np.array(plain_frequencies(_THETA, self.tower.width), np.float32))
        waves = g.op("Concat", g.op("Sin", angles), g.op("Cos", angles), axis=2)
        return g.op("Mul", waves, g.cast(g.op("Greater", frames, [1]), np.float32))


class _MoonVit(Vit):
    def qkv(self, name: str, kind: str, *inputs: int) -> list[Floats]:
        """Moonshot pairs neighbouring channels for RoPE. Here a head's first half is paired with its second."""
        q, k, v = super().qkv(name, kind, *inputs)
        order = np.arange(self.tower.width).reshape(self.tower.heads, -1, 2).transpose(0, 2, 1).reshape(-1)
        return [q[order], k[order], v]


def _shape(net: Layers, *sizes: str | list[int]) -> str:
    return net.graph.op("Concat", *sizes, axis=0)


def _count(net: Layers, stop: str) -> str:
    return net.graph.op("Range", np.array(0, np.int64), net.graph.op("Squeeze", stop), np.array(1, np.int64))
