"""Tries a decoder on a GPU with its real weights, before anyone relies on it.

GPU kernels differ by driver and by release, and some give wrong numbers for rows of different lengths, or for keys
and values that are written in place. So each of those is used only if it agrees with the plain way: one row, copied.
"""

import numpy as np

from inlaid.core.family.batch import Batch
from inlaid.core.family.family import Family
from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.features import finite
from inlaid.core.generation.state import State
from inlaid.core.host.values import Array, HostFailure

# Each row's tokens, in the pieces that it runs in. Long pieces take other kernels than short ones.
_ROWS = (range(1, 40), range(40, 75), range(75, 76)), (range(7, 9), range(9, 12), range(12, 13))
_TOLERANCE = 0.02  # of the logits' range, which allows for float16


async def check_decoder(decoder: Decoder, family: Family) -> list[str]:
    """Turn off what does not work. Returns a note for each such thing."""
    in_place, notes = decoder.states.in_place, []
    decoder.states.in_place = False
    expected = finite(await _logits(decoder, family, together=False), "the decoder")

    async def agrees(together: bool) -> bool:
        try:
            error = np.abs(await _logits(decoder, family, together) - expected).max()
        except HostFailure:
            return False
        return bool(error <= _TOLERANCE * np.ptp(expected))

    decoder.states.in_place = in_place
    if in_place and not await agrees(together=False):
        decoder.states.in_place = False
        notes.append(f"{decoder.device}: keys and values are copied, because writing them in place failed a check")
    if decoder.batches and not await agrees(together=True):
        decoder.batches = False
        notes.append(f"{decoder.device}: chats are decoded one by one, because a batch of them failed a check")
    return notes


async def _logits(decoder: Decoder, family: Family, together: bool) -> Array:
    """Each row's logits after its last piece."""
    constants = await decoder.encode_text(np.arange(1, 9), ()) if decoder.has_text_encoder else {}

    async def step(pieces: list[range], state: State) -> tuple[Array, State]:
        ids, ones = np.array(pieces, np.int64), np.ones((len(pieces), len(pieces[0])), np.int64)
        inputs = family.token_inputs(Batch(ids, ones, [], 0, ones == 0))
        feeds = {name: np.zeros_like(own) for name, own in inputs.items() if name != "position_ids"}
        logits, state = await decoder.step({**await decoder.embed(ids), **feeds, **constants}, state, 128)
        return await decoder.last(logits), state

    states = []
    for *prompt, _ in _ROWS:
        state = decoder.empty
        for piece in prompt:
            _, state = await step([piece], state)
        states.append(state)
    if not together:
        return np.concatenate([(await step([row[-1]], state))[0] for row, state in zip(_ROWS, states, strict=True)])
    batch = await decoder.states.resized(states[0], decoder.states.capacity(states[0]), extra_rows=1)
    return (await step([row[-1] for row in _ROWS], await decoder.states.put(batch, 1, states[1])))[0]
