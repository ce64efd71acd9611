"""M-RoPE: three positions for each token, in time, down and across."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from inlaid.core.host.values import Array


class Block(NamedTuple):
    """A run of tokens that are the cells of a grid."""

    row: int
    offset: int
    shape: tuple[int, int, int]  # time steps, rows, columns
    interval: float = 1.0  # positions from one time step to the next


def positions(attention_mask: Array, blocks: Iterable[Block]) -> dict[str, Array]:
    """`position_ids` (3, rows, tokens), and `rope_deltas` (rows, 1), to add to the index of a token that follows.

    Text counts up on all three axes. A block starts where the text before it left off, and the text after it
    continues from the block's greatest position.
    """
    advance = attention_mask.astype(np.int64)
    within = np.zeros((3, *attention_mask.shape), np.int64)
    for row, offset, shape, interval in blocks:
        cells = np.indices(shape, np.int64).reshape(3, -1)
        cells[0] = cells[0].astype(np.float32) * np.float32(interval)  # the model's own precision
        stop = offset + cells.shape[1]
        within[:, row, offset:stop] = cells
        advance[row, offset:stop] = 0
        advance[row, stop - 1] = cells.max() + 1
    starts = advance.cumsum(axis=1) - advance
    deltas = (advance - attention_mask).sum(axis=1, keepdims=True)
    return {"position_ids": (starts + within) * attention_mask, "rope_deltas": deltas}
