"""Everything that differs between the dtypes' graphs.

The residual stream and the norms are float32 in all of them. Between one norm and the next, values have the precision's
working type: `narrow` enters it and `widen` leaves it.
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from inlaid.errors import InputError
from inlaid.export.checkpoint import Floats
from inlaid.export.graph import Graph

# No form of GELU goes below minus this.
_GELU_DIP = 0.171
# The size for which WebGPU has its fastest kernels.
_BLOCK = 32
_TEXT_ROLES = ("decoder", "text_encoder", "head")


class Float32:
    opset: ClassVar[int] = 18
    working: ClassVar[type[np.floating[Any]]] = np.float32
    # The decoder's MLP is computed this many times too small, and scaled back in float32.
    headroom: ClassVar[int] = 1
    # Whether the decoder works in the basis of rotation.py.
    rotates: ClassVar[bool] = False

    def __init__(self, graph: Graph, role: str) -> None:
        self.graph, self.role = graph, role
        self.gelu_outputs: set[str] = set()

    def narrow(self, x: str) -> str:
        return x

    def widen(self, x: str) -> str:
        return x

    def array(self, values: Floats) -> NDArray[Any]:
        """A constant in the working type."""
        return values

    def matmul(self, x: str, weight: Floats, tied: bool = False) -> str:
        """`x` times a weight shaped (outputs, inputs), which may be overwritten.

        A `tied` weight is the table of another graph's `lookup`.
        """
        return self.graph.op("MatMul", x, self.array(weight).T)

    def lookup(self, table: Floats, ids: str, tied: bool = False) -> str:
        """Rows of a table, which may be overwritten, as float32."""
        return self.widen(self.graph.op("Gather", self.array(table), ids))

    def tokens_changed(self) -> None:
        """Say that the products from here on are over another number of tokens than those before."""


class Float16(Float32):
    working = np.float16
    # Llama's MLP gives a few tokens values in the tens of thousands, and float16 ends at 65,504.
    headroom = 16

    def narrow(self, x: str) -> str:
        return self.graph.cast(x, np.float16)

    def widen(self, x: str) -> str:
        return self.graph.cast(x, np.float32)

    def array(self, values: Floats) -> NDArray[Any]:
        largest = max(values.max(), -values.min())
        if largest > np.finfo(np.float16).max:
            raise InputError("unsupported_model", f"A weight of {largest:g} does not fit fp16. Export fp32 or int8.")
        return values.astype(np.float16)


class Int8(Float32):
    """Weights have a scale per output, and activations one per token, so no token's rounding depends on another's."""

    opset = 21  # for QuantizeLinear's block_size
    rotates = True

    def __init__(self, graph: Graph, role: str) -> None:
        super().__init__(graph, role)
        self._quantized: dict[str, tuple[str, str, int]] = {}
        self._zero_points: dict[int, str] = {}

    def matmul(self, x: str, weight: Floats, tied: bool = False) -> str:
        if x not in self._quantized:
            self._quantized[x] = self._quantize_tokens(x, weight.shape[1])
        levels, scales, zero = self._quantized[x]
        weight_levels, weight_scales = quantize_for_matmul(weight)
        inputs = levels, weight_levels.T, scales, weight_scales, np.array(zero, np.uint8)
        return self.graph.op("ms.MatMulIntegerToFloat", *inputs)

    def lookup(self, table: Floats, ids: str, tied: bool = False) -> str:
        g = self.graph
        levels, scales = _quantize(table, _row_peaks(table))
        return g.op("Mul", g.cast(g.op("Gather", levels, ids), np.float32), g.op("Gather", scales[:, None], ids))

    def tokens_changed(self) -> None:
        self._zero_points.clear()

    def _quantize_tokens(self, x: str, width: int) -> tuple[str, str, int]:
        """Unsigned levels, each token's scale, and the level that means zero."""
        g = self.graph
        if x in self.gelu_outputs:
            # Nearly all of the range goes to positive values, and the widest tensor is spared a pass through Abs.
            zero = 32
            peaks = g.op("Max", g.op("ReduceMax", x, [-1]), np.array(_GELU_DIP / zero * (255 - zero), np.float32))
        else:
            zero, peaks = 128, g.op("ReduceMax", g.op("Abs", x), [-1])
        scales = g.op("Mul", peaks, np.array(1 / (255 - zero), np.float32))
        if zero not in self._zero_points:
            self._zero_points[zero] = g.op("Expand", np.array(zero, np.uint8), g.op("Shape", scales))
        return g.op("QuantizeLinear", x, scales, self._zero_points[zero], axis=-1, block_size=width), scales, zero


class Blocks8(Float32):
    """Weights in blocks along the input, each with a scale, for MatMulNBits. Activations keep the working type."""

    bits: ClassVar[int] = 8
    # At 4, a provider may round the activations to 8 bits in blocks, which is what makes a CPU fast.
    accuracy_level: ClassVar[int] = 0

    def matmul(self, x: str, weight: Floats, tied: bool = False) -> str:
        (outputs, inputs), bits = weight.shape, self.bits if self.role in _TEXT_ROLES else 8
        levels, scales = quantize_blocks(weight, bits)
        stored = (self.graph.constant(values, tied) for values in (levels, self.array(scales)))
        sizes: dict[str, Any] = {"K": inputs, "N": outputs, "bits": bits, "block_size": _BLOCK}
        return self.graph.op("ms.MatMulNBits", x, *stored, **sizes, accuracy_level=self.accuracy_level)

    def lookup(self, table: Floats, ids: str, tied: bool = False) -> str:
        g, width = self.graph, table.shape[1]
        levels, scales = quantize_blocks(table, self.bits)
        data, steps = (g.constant(values, tied) for values in (levels.reshape(len(table), -1), self.array(scales)))
        rows = g.op("ms.GatherBlockQuantized", data, ids, steps, bits=self.bits, block_size=_BLOCK)
        return self.widen(g.op("Slice", rows, [0], [width], [-1]) if width % _BLOCK else rows)


class Blocks4(Blocks8):
    """Only the language model has 4 bits. An image encoder is a small part of a large model, and suffers more."""

    bits = 4
    accuracy_level = 4


class Blocks4Float16(Blocks4, Float16):
    pass


def quantize_blocks(weight: Floats, bits: int) -> tuple[NDArray[np.uint8], Floats]:
    """Packed levels [rows, blocks, bytes] and scales [rows, blocks]. A weight is (level - 2^(bits - 1)) × scale."""
    parts = [_quantize_blocks(rows, bits) for rows in _slabs(weight)]
    return np.concatenate([levels for levels, _ in parts]), np.concatenate([scales for _, scales in parts])


def _quantize_blocks(rows: Floats, bits: int) -> tuple[NDArray[np.uint8], Floats]:
    blocks, zero = np.pad(rows, ((0, 0), (0, -rows.shape[1] % _BLOCK))).reshape(len(rows), -1, _BLOCK), 2 ** (bits - 1)
    # There is one more level below zero than above, so a signed scale gives that side to the block's largest weight.
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2, keepdims=True), axis=2)
    steps = np.clip(np.rint(blocks * (-zero / np.where(np.abs(peaks) > 1e-30, peaks, 1))), -zero, zero - 1)
    # Given the levels, this is the scale with the least squared error.
    scales = np.einsum("rbi,rbi->rb", blocks, steps) / np.maximum(np.einsum("rbi,rbi->rb", steps, steps), 1)
    levels = (steps + zero).astype(np.uint8)
    return (levels if bits == 8 else levels[..., ::2] | levels[..., 1::2] << 4), scales


def _slabs(matrix: Floats) -> list[Floats]:
    """Views of a few rows each, to keep temporary arrays small."""
    return np.array_split(matrix, min(len(matrix), 1 + matrix.size // 2**16))


def quantize_for_matmul(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Levels and a scale per row, such that no x86 CPU saturates on them.

    Without VNNI, x86 multiplies two neighbouring weights by two unsigned bytes and adds them in 16 bits, clamping
    silently. That is exact while the pair sums to at most 128 in size (255 × 128 < 2¹⁵), so the scale covers those
    sums too. It costs about half a bit, where 7-bit weights would cost a whole one.
    """
    pairs = np.concatenate([_row_peaks(rows[:, :-1:2] + rows[:, 1::2]) for rows in _slabs(weight)])
    return _quantize(weight, np.maximum(_row_peaks(weight), pairs))


def _row_peaks(matrix: Floats) -> Floats:
    peaks: Floats = np.maximum(matrix.max(axis=1, initial=0), -matrix.min(axis=1, initial=0))
    return peaks


def _quantize(matrix: Floats, peaks: Floats) -> tuple[NDArray[np.int8], Floats]:
    scales = np.maximum(peaks / 127, np.finfo(np.float32).tiny, dtype=np.float32)
    matrix /= scales[:, None]
    return np.rint(matrix, out=matrix).astype(np.int8), scales


PRECISIONS: dict[str, type[Float32]] = {
    "fp32": Float32,
    "int8": Int8,
    "fp16": Float16,
    "q8": Blocks8,
    "q4": Blocks4,
    "q4f16": Blocks4Float16,
}
