"""Refuses a GPU whose attention is wrong. Some drivers get it wrong without a word, at some lengths only."""

import math
from collections.abc import Mapping

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.host.values import Array, Part
from inlaid.errors import InlaidError

CHECKED_LENGTHS = ((70, 0), (137, 70), (1, 207))  # new and cached tokens: a prompt, a later turn, one step of a reply
TOLERANCES = {"float32": 0.01, "float16": 0.1}
_HEAD = 64


async def check_device(graphs: BuiltinGraphs, device: str, dtype: str) -> None:
    for new, past in CHECKED_LENGTHS:
        angles = np.arange(past + new)[:, None] * 0.8 ** np.arange(_HEAD // 2)
        feeds = {
            "x": _noise(1, new, 64),
            "weights": _noise(64, 8 * _HEAD) / 3,
            "keys": _noise(1, 2, past, _HEAD),
            "values": _noise(1, 2, past, _HEAD)[..., ::-1].copy(),
            "cos": np.cos(angles).astype(np.float32),
            "sin": np.sin(angles).astype(np.float32),
            "last": np.array([past + new - 1], np.int32),
            "total": np.array(past + new, np.int32),
        }
        out = await graphs.run(f"attend_{dtype}", device, feeds)
        error = np.abs(_right_answer(feeds, past) - await graphs.host.read(Part.whole(out))).max()
        if not error < TOLERANCES[dtype]:
            raise InlaidError("device_unavailable", f"it got a known answer wrong, by {error:.2g} over {new} tokens")


def _right_answer(feeds: Mapping[str, Array], past: int) -> Array:
    """What the graph `attend` should give. A page would have to start a second ONNX Runtime to ask its CPU."""
    heads = (feeds["x"][0] @ feeds["weights"]).reshape(-1, 8, _HEAD).swapaxes(0, 1)
    (left, right), cos, sin = np.split(heads[:6], 2, axis=2), feeds["cos"][past:], feeds["sin"][past:]
    turned = np.concatenate([left * cos - right * sin, right * cos + left * sin], axis=2)
    keys = np.concatenate([feeds["keys"][0], turned[4:]], axis=1).repeat(2, axis=0)
    values = np.concatenate([feeds["values"][0], heads[6:]], axis=1).repeat(2, axis=0)
    later = np.arange(keys.shape[1]) > past + np.arange(heads.shape[1])[:, None]
    both = np.concatenate([_attend(turned[:4], keys, values, later), _attend(heads[:4], heads[4:], heads[:4], False)])
    return both.swapaxes(0, 1).reshape(1, -1, 8 * _HEAD)


def _attend(queries: Array, keys: Array, values: Array, hidden: Array | bool) -> Array:
    scores = np.where(hidden, -np.inf, np.einsum("hqc,hkc->hqk", queries, keys) / math.sqrt(_HEAD))
    shares = np.exp(scores - scores.max(axis=2, keepdims=True))
    mixed: Array = np.einsum("hqk,hkc->hqc", shares / shares.sum(axis=2, keepdims=True), values)
    return mixed


def _noise(*shape: int) -> Array:
    """Patternless values between -1 and 1."""
    return np.sin(np.arange(math.prod(shape), dtype=np.float64) ** 2).astype(np.float32).reshape(shape)
