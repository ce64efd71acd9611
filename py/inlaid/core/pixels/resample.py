"""Pillow's 8-bit resampling weights for one axis, laid out in blocks for the pixel graphs.

The float64 operations below are in Pillow's order. Reordering them changes a weight now and then.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from inlaid.core.host.values import Array

LANCZOS, BILINEAR, BICUBIC = 1, 2, 3
ONE = 1 << 22  # a weight of 1 in Pillow's fixed point
LIFT = 3 << 22  # From two thirds of this to four thirds, float32 has all whole numbers and no others.


def _sinc(x: Array) -> Array:
    angle = np.where(x == 0, 1e-300, x * np.pi)
    return np.sin(angle) / angle


def _lanczos(x: Array) -> Array:
    return np.where((x >= -3) & (x < 3), _sinc(x) * _sinc(x / 3), 0.0)


def _triangle(x: Array) -> Array:
    return np.where(np.abs(x) < 1, 1 - np.abs(x), 0.0)


def _cubic(x: Array) -> Array:
    x = np.abs(x)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0.0))


_FILTERS: dict[int, tuple[Callable[[Array], Array], float]] = {
    LANCZOS: (_lanczos, 3.0),
    BILINEAR: (_triangle, 1.0),
    BICUBIC: (_cubic, 2.0),
}


class Kernel(NamedTuple):
    """Output block b is `weights[b] @ source[window[b]]`. The last block is filled up by repeating its last output."""

    size: int  # outputs, not counting those repeats
    window: Array  # (blocks, taps), rising
    weights: Array  # (blocks, rows, taps): a row for each output of a block, for each part of a weight in turn
    block: int
    variant: str  # of the graph, which decides those parts


def reach(source: int, target: int, resample: int) -> float:
    """The most taps that one output has."""
    return 2 * _FILTERS[resample][1] * max(source / target, 1.0) + 1


@lru_cache(maxsize=32)
def kernel(source: int, target: int, resample: int, start: int, size: int, variant: str = "") -> Kernel:
    """Outputs `start` to `start + size` of a resize from `source` to `target` pixels."""
    shape, radius = _FILTERS[resample]
    scale = source / target
    stretch = max(scale, 1.0)
    most = reach(source, target, resample)
    variant = variant or ("split" if most <= 20 else "digits" if most <= 512 else "wide")
    # A longer block shares more of its window, but multiplies more zeros.
    block = min(size, 4 if variant == "digits" else 16 if scale < 0.6 else 8)
    blocks = -(-size // block)

    centre = (start + np.minimum(np.arange(blocks * block), size - 1) + 0.5) * scale
    first = np.maximum((centre - radius * stretch + 0.5).astype(np.int64), 0)
    last = np.minimum((centre + radius * stretch + 0.5).astype(np.int64), source)
    taps = first[:, None] + np.arange((last - first).max())
    real = np.where(taps < last[:, None], shape((taps - centre[:, None] + 0.5) * (1.0 / stretch)), 0.0)
    real /= real.cumsum(axis=1)[:, -1:]  # `sum` adds pairwise, and Pillow from left to right
    fixed = np.trunc(real * ONE + np.copysign(0.5, real)).astype(np.float32)

    origin = first[::block]
    span = int((last[block - 1 :: block] - origin).max())
    spread = np.zeros((blocks * block, span + taps.shape[1]), np.float32)
    spread[np.arange(blocks * block)[:, None], taps - origin.repeat(block)[:, None]] = fixed
    whole = spread[:, :span].reshape(blocks, block, span)
    window = np.minimum(origin[:, None] + np.arange(span), source - 1).astype(np.int32)

    return Kernel(size, window, _SPELLINGS[variant](whole), block, variant)


def _halves(whole: Array) -> Array:
    high = np.rint(whole / 2048)
    return np.concatenate([high, whole / 2048 - high], axis=1)


def _split(whole: Array) -> Array:
    """The halves, and a last tap for a line of ones."""
    last = np.array([LIFT, 2**-12 - 0.5], np.float32).repeat(whole.shape[1])
    return np.concatenate([_halves(whole), np.broadcast_to(last[:, None], (len(whole), len(last), 1))], axis=2)


def _digits(whole: Array) -> Array:
    shifted = whole.astype(np.int32) + 0x808080
    return np.concatenate([shifted >> 16, shifted >> 8, shifted], axis=1).astype(np.uint8)


# How each graph takes its weights. `build/graphs.py` says why each is exact.
_SPELLINGS: dict[str, Callable[[Array], Array]] = {
    "halves": _halves,
    "split": _split,
    "digits": _digits,
    "wide": lambda w: w / ONE,
}
