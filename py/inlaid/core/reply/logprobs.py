"""How likely the model found a token, before any option changed its logits."""

from typing import NamedTuple

import numpy as np

from inlaid.core.host.values import Array
from inlaid.core.reply.sampling import best_token
from inlaid.core.reply.token_bytes import TokenBytes

FLOOR = -9999.0  # stands for an impossible token, because JSON has no infinity


class Logprob(NamedTuple):
    id: int
    token: str
    logprob: float
    bytes: list[int]  # exact, where `token` is part of a character
    top: list["Logprob"]  # the likeliest tokens at this place, best first


async def logprob(logits: Array, token: int, count: int, spelling: TokenBytes) -> Logprob:
    shifted = logits.astype(np.float32) - logits[best_token(logits)]
    ids = [token, *_likeliest(shifted, count)]
    values = np.maximum(shifted[ids] - np.log(np.exp(shifted).sum(dtype=np.float64)), FLOOR).tolist()
    chosen, *top = [
        Logprob(number, data.decode(errors="replace"), value, list(data), [])
        for number, value, data in zip(ids, values, await spelling.of(ids), strict=True)
    ]
    return chosen._replace(top=top)


def _likeliest(scores: Array, count: int) -> list[int]:
    """Ties go to the lower id, as they do in a greedy choice."""
    if not (count := min(count, len(scores))):
        return []
    ids = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return list(ids[np.argsort(-scores[ids], kind="stable")[:count]].tolist())
