"""The decoder of a VQGAN, which turns a square of codebook indices into a picture."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from inlaid.export.blocks.layers import Layers
from inlaid.export.settings import Section

_GROUPS = 32
UNUSED = (r"vq\.(encoder|quant_conv)\.", r"vq\.quantize\.codebook_used")


@dataclass(frozen=True)
class Vqgan:
    codes: int
    code_size: int
    latent: int
    widths: tuple[int, ...]  # at each resolution, from the coarsest
    blocks: int  # at each resolution

    @classmethod
    def read(cls, vq: Section) -> Self:
        vq.choice("out_channels", [3])
        base, factors = vq.size("base_channels"), vq.integers("channel_multiplier")
        if base % _GROUPS:
            raise vq.refusal("base_channels", f"a multiple of {_GROUPS}")
        return cls(
            codes=vq.size("num_embeddings"),
            code_size=vq.size("embed_dim"),
            latent=vq.size("latent_channels"),
            widths=tuple(base * factor for factor in reversed(factors)),
            blocks=vq.size("num_res_blocks") + 1,
        )

    def decode(self, net: Layers, side: int) -> None:
        """The whole graph. It runs once for a picture and its errors show, so it is always float32."""
        g, width = net.graph, self.widths[0]
        tokens = g.input("generated_tokens", np.int64, ["batch_size", side**2])
        codebook = net.weights.read("vq.quantize.embedding.weight", self.codes, self.code_size)
        codebook /= np.maximum(np.linalg.norm(codebook, axis=1, keepdims=True), 1e-12)
        x = g.op("Transpose", g.op("Gather", codebook, tokens), perm=[0, 2, 1])
        x = _conv(net, g.op("Reshape", x, [0, 0, side, side]), "vq.post_quant_conv", self.latent, self.code_size, 1)
        x = _conv(net, x, "vq.decoder.conv_in", width, self.latent, 3)
        x = _residual(net, x, "vq.decoder.mid.block_1", width, width)
        x = _attention(net, x, "vq.decoder.mid.attn_1", width)
        x = _residual(net, x, "vq.decoder.mid.block_2", width, width)
        for level, outputs in enumerate(self.widths):
            name = f"vq.decoder.up.{level}"
            for block in range(self.blocks):
                x, width = _residual(net, x, f"{name}.block.{block}", outputs, width), outputs
                if level == 0:
                    x = _attention(net, x, f"{name}.attn.{block}", width)
            if level < len(self.widths) - 1:
                twice = np.array([1, 1, 2, 2], np.float32)
                x = g.op("Resize", x, None, twice, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
                x, side = _conv(net, x, f"{name}.upsample.conv", width, width, 3), 2 * side
        x = _conv(net, _silu(net, _norm(net, x, "vq.decoder.norm_out", width)), "vq.decoder.conv_out", 3, width, 3)
        g.output("decoded_image", x, np.float32, ["batch_size", 3, side, side])


def _conv(net: Layers, x: str, name: str, outputs: int, inputs: int, size: int) -> str:
    weight = net.weights.read(f"{name}.weight", outputs, inputs, size, size)
    return net.graph.op("Conv", x, weight, net.bias(name, outputs), pads=[size // 2] * 4)


def _norm(net: Layers, x: str, name: str, width: int) -> str:
    """A group norm, in operators that every provider has."""
    g, ones = net.graph, np.ones(_GROUPS, np.float32)
    groups = g.op("InstanceNormalization", g.op("Reshape", x, [0, _GROUPS, -1]), ones, 0 * ones, epsilon=1e-6)
    gain, shift = (net.weights.read(f"{name}.{part}", width)[:, None, None] for part in ("weight", "bias"))
    return g.op("Add", g.op("Mul", g.op("Reshape", groups, g.op("Shape", x)), gain), shift)


def _silu(net: Layers, x: str) -> str:
    return net.activate(x, "silu")


def _residual(net: Layers, x: str, name: str, outputs: int, inputs: int) -> str:
    update = _conv(net, _silu(net, _norm(net, x, f"{name}.norm1", inputs)), f"{name}.conv1", outputs, inputs, 3)
    update = _conv(net, _silu(net, _norm(net, update, f"{name}.norm2", outputs)), f"{name}.conv2", outputs, outputs, 3)
    if outputs != inputs:
        x = _conv(net, x, f"{name}.nin_shortcut", outputs, inputs, 1)
    return net.graph.op("Add", x, update)


def _attention(net: Layers, x: str, name: str, width: int) -> str:
    """One head, over all positions."""
    g, normed = net.graph, _norm(net, x, f"{name}.norm", width)
    q, k, v = (g.op("Reshape", _conv(net, normed, f"{name}.{part}", width, width, 1), [0, 0, -1]) for part in "qkv")
    scores = g.op("Mul", g.op("MatMul", g.op("Transpose", k, perm=[0, 2, 1]), q), np.array(width**-0.5, np.float32))
    mixed = g.op("Reshape", g.op("MatMul", v, g.op("Softmax", scores, axis=1)), g.op("Shape", x))
    return g.op("Add", x, _conv(net, mixed, f"{name}.proj_out", width, width, 1))
