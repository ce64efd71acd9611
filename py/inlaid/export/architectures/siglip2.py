"""SigLIP 2's vision tower, over grids of patches of any shape."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from inlaid.export.architectures import siglip
from inlaid.export.blocks.grids import Grids
from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.vit import Tower, Vit, read_tower
from inlaid.export.checkpoint import Floats
from inlaid.export.graph import scalar
from inlaid.export.settings import Section


class _Layers(Vit):
    def __init__(self, net: Layers, tower: Tower, grids: Grids) -> None:
        super().__init__(net, tower)
        self._grids = grids

    def attend(self, q: str, k: str, v: str, biases: Floats | None = None) -> str:
        return self._grids.attend(q, k, v, self.tower.heads, biases)


@dataclass(frozen=True)
class Siglip2:
    tower: Tower
    patch: int
    side: int  # of the square of learned positions

    @classmethod
    def read(cls, vision: Section) -> Self:
        vision = vision.with_defaults(siglip.DEFAULTS)
        side = math.isqrt(count := vision.size("num_patches", 256))
        if side**2 != count:
            raise vision.refusal("num_patches", "a square number")
        return cls(read_tower(vision), vision.size("patch_size"), side)

    def encode(self, net: Layers, patches: str, grids: Grids) -> str:
        """From [batch, patches, values of a patch] to float32 [batch, patches, width], after the last norm."""
        g, width, name, vit = net.graph, self.tower.width, "vision.embeddings", _Layers(net, self.tower, grids)
        x = g.op(
            "MatMul",
            grids.trim(patches),
            net.weights.read(f"{name}.patch_embedding.weight", width, 3 * self.patch**2).T,
        )
        # A patch's shares of the table add up to one, so the table can carry the bias.
        table = net.weights.read(f"{name}.position_embedding.weight", self.side**2, width)
        table += net.weights.read(f"{name}.patch_embedding.bias", width)
        row, column = grids.coordinates()
        down, across = self._shares(net, row, grids.rows), self._shares(net, column, grids.columns)
        shares = g.op("Mul", g.op("Unsqueeze", down, [3]), g.op("Unsqueeze", across, [2]))
        positions = g.op("MatMul", g.op("Reshape", shares, [0, 0, self.side**2]), table)
        return vit.norm("vision.post_layernorm", vit.layers(g.op("Add", x, positions)))

    def _shares(self, net: Layers, places: str, length: str) -> str:
        """[batch, patches, side]: the weights of an antialiased bilinear resize of the table, along one axis."""
        g = net.graph
        places, length = (g.op("Unsqueeze", g.cast(value, np.float32), [2]) for value in (places, length))
        step = g.op("Div", scalar(self.side), length)
        centres = g.op("Mul", g.op("Add", places, scalar(0.5)), step)
        distances = g.op("Abs", g.op("Sub", centres, np.arange(self.side, dtype=np.float32) + 0.5))
        weights = g.op("Relu", g.op("Sub", g.op("Max", step, scalar(1)), distances))
        return g.op("Div", weights, g.op("ReduceSum", weights, [2]))
