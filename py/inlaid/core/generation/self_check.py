"""Tries a decoder on a GPU with its real weights, before anyone relies on it.

GPU kernels differ by driver and by release, and some give wrong numbers for rows of different lengths, or for keys
and values that are written in place. So each quicker way is used only if it agrees with the plain one: one row, copied,
with all its logits read.
"""

from collections.abc import Awaitable, Sequence

import numpy as np

from inlaid.core.family.batch import Batch
from inlaid.core.family.family import Family
from inlaid.core.generation.batch import FastPaths
from inlaid.core.generation.candidates import Candidates
from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.features import finite
from inlaid.core.generation.recordings import Recordings
from inlaid.core.generation.state import State
from inlaid.core.host.values import Array, HostFailure, Part, Tensor

# Each row's tokens, in the pieces that it runs in. Long pieces take other kernels than short ones.
_ROWS = (range(1, 40), range(40, 75), range(75, 76)), (range(7, 11), range(11, 12), range(12, 13))
_TOLERANCE = 0.02  # of the logits' range, which allows for float16


async def check_decoder(decoder: Decoder, family: Family, fast: FastPaths) -> list[str]:
    """Turn off what does not work. Returns a note for each such thing."""
    constants = await decoder.encode_text(np.arange(1, 9), ()) if decoder.has_text_encoder else {}
    trial, in_place, notes = _Trial(decoder, family, constants), decoder.states.in_place, []
    decoder.states.in_place = False
    await trial.learn()
    decoder.states.in_place = in_place

    async def fails(check: Awaitable[bool], instead: str, because: str) -> bool:
        if failed := not await _passes(check):
            notes.append(f"{decoder.device}: {instead}, because {because} failed a check")
        return failed

    # Both at once is the usual outcome, and takes the fewest runs.
    if not (decoder.batches and await _passes(trial.together())):
        if in_place and await fails(trial.apart(), "keys and values are copied", "writing them in place"):
            decoder.states.in_place = False
        if decoder.batches and await fails(trial.together(), "chats are decoded one by one", "a batch of them"):
            decoder.batches = False
    usable = fast.recordings if decoder.batches and decoder.states.in_place else None
    if not usable or await fails(trial.replayed(usable), "steps are not recorded", "a replay"):
        fast.recordings = None
    if fast.shortlists and await fails(trial.shortlisted(fast.shortlists), "all logits are read", "ranking them"):
        fast.shortlists = None
    if fast.guesses and await fails(trial.guessed(fast.guesses), "steps wait for their tokens", "guessing one"):
        fast.guesses = None
    return notes


async def _passes(check: Awaitable[bool]) -> bool:
    try:
        return await check
    except HostFailure:
        return False


class _Trial:
    _expected: Array  # each row's logits after its last piece

    def __init__(self, decoder: Decoder, family: Family, constants: dict[str, Tensor]) -> None:
        self._decoder, self._states, self._family, self._constants = decoder, decoder.states, family, constants

    async def learn(self) -> None:
        self._expected = finite(await self._one_by_one(), "the decoder")

    async def apart(self) -> bool:
        return self._agrees(await self._one_by_one())

    async def together(self) -> bool:
        first, second = await self._prompts()
        batch = await self._states.resized(first, self._states.capacity(first), extra_rows=1)
        return self._agrees(await self._last_step(await self._states.put(batch, 1, second), _ROWS))

    async def replayed(self, recordings: Recordings) -> bool:
        """Record a step, and replay it with the rows swapped. Tensors that are made in between must not change."""
        for order in (0, 1), (1, 0):
            prompts, state = await self._prompts(), await recordings.lend(2, 128)
            if not state:
                return True  # Its states are too large for the budget, and so it will never be used.
            blanks = [await self._states.resized(self._decoder.empty, positions) for positions in (1, 8, 64)]
            for row, number in enumerate(order):
                state = await self._states.put(state, row, prompts[number])
            rows = [_ROWS[number] for number in order] + [_ROWS[0]] * (len(state.lengths) - 2)
            if not self._agrees((await self._last_step(state, rows))[list(order)]):
                return False
            if any([(await self._read(tensor)).any() for blank in blanks for tensor in blank.tensors.values()]):
                return False
        return True

    async def shortlisted(self, candidates: Candidates) -> bool:
        shortlist = await candidates.shortlisted(self._expected[:, None], 1)
        if shortlist is None:
            return True  # That is always safe.
        listed = np.isfinite(shortlist)
        least = np.where(listed, shortlist, np.inf).min(axis=1, keepdims=True)
        return bool((np.where(listed, shortlist == self._expected, self._expected <= least)).all())

    async def guessed(self, candidates: Candidates) -> bool:
        guessed = await candidates.best(self._expected[:, None])
        embeds = await self._read((await self._decoder.embed_on_device(guessed))["inputs_embeds"])
        ids = await self._read(guessed)
        if not np.array_equal(np.take_along_axis(self._expected, ids, 1)[:, 0], self._expected.max(axis=1)):
            return False
        return np.array_equal(embeds, await self._read((await self._decoder.embed(ids))["inputs_embeds"]))

    def _agrees(self, logits: Array) -> bool:
        return bool(np.abs(logits - self._expected).max() <= _TOLERANCE * np.ptp(self._expected))

    async def _one_by_one(self) -> Array:
        prompts = await self._prompts()
        return np.concatenate([await self._last_step(state, [row]) for row, state in zip(_ROWS, prompts, strict=True)])

    async def _prompts(self) -> list[State]:
        """Each row's state before its last piece."""
        states = []
        for *prompt, _ in _ROWS:
            state = self._decoder.empty
            for piece in prompt:
                _, state = await self._step([piece], state)
            states.append(state)
        return states

    async def _last_step(self, state: State, rows: Sequence[Sequence[range]]) -> Array:
        return await self._decoder.last((await self._step([row[-1] for row in rows], state))[0])

    async def _step(self, pieces: list[range], state: State) -> tuple[Tensor, State]:
        ids, ones = np.array(pieces, np.int64), np.ones((len(pieces), len(pieces[0])), np.int64)
        inputs = self._family.token_inputs(Batch(ids, ones, [], 0, ones == 0))
        feeds = {name: np.zeros_like(own) for name, own in inputs.items() if name != "position_ids"}
        return await self._decoder.step({**await self._decoder.embed(ids), **feeds, **self._constants}, state, 128)

    async def _read(self, tensor: Tensor) -> Array:
        return await self._decoder.host.read(Part.whole(tensor))
