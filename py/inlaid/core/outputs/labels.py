"""The tensors that training adds to a batch."""

from collections.abc import Sequence

import numpy as np

from inlaid.core.family.batch import Batch
from inlaid.core.host.values import Array
from inlaid.core.options import Chat
from inlaid.core.outputs.collate import Prepared
from inlaid.errors import InputError

IGNORED = -100  # the label that a loss skips


def training_tensors(chat: Chat, batch: Batch, prompts: Sequence[Prepared]) -> dict[str, Array]:
    tensors = {}
    if chat.return_assistant_tokens_mask:
        tensors["assistant_masks"] = batch.answer_mask.astype(np.int64)
    if not chat.labels:
        return tensors
    labels = np.where(batch.answer_mask, batch.input_ids, IGNORED)
    if targets := [prompt.target for prompt in prompts if prompt.target]:
        labels = np.full((len(prompts), max(map(len, targets))), IGNORED, np.int64)
        for row, prompt in zip(labels, prompts, strict=True):
            row[: len(prompt.target)] = prompt.target
    if len(empty := np.flatnonzero((labels == IGNORED).all(axis=1))):  # Its loss would not be a number.
        raise InputError("invalid_message", f"conversation {empty[0]} has no reply of the assistant's to learn from")
    return tensors | {"labels": labels}
