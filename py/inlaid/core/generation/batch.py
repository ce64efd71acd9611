"""Sequences that are decoded together: each is a row of one state, and one step gives each its next token.

Joining and leaving copy only the row concerned. A row that has been left stays idle until another sequence takes it,
or until running it has cost about as much as copying the others to close the gap.
"""

import math
import sys
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from inlaid.core.generation.candidates import WORTH_A_SHORTLIST, Candidates
from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.recordings import Recordings
from inlaid.core.generation.sequence import Sequence
from inlaid.core.generation.state import State
from inlaid.core.host.values import Array, HostFailure, Part, Tensor

IDLE_STEPS = 2  # Copying a row costs about as much as this many steps of an idle one.


@dataclass
class FastPaths:
    """The quicker ways to step on a GPU. Each is None unless it suits the device and has passed its check."""

    recordings: Recordings | None = None
    shortlists: Candidates | None = None
    guesses: Candidates | None = None


class _Ahead(NamedTuple):
    """A step that was queued after `before` with guessed tokens. It counts only if those are then chosen."""

    before: State
    guessed: Array
    logits: Tensor
    state: State


class Batch:
    def __init__(self, decoder: Decoder, first: Sequence, state: State, alone: bool, fast: FastPaths) -> None:
        """A batch that is `alone` takes no other sequence."""
        self.decoder, self.states, self.state, self.alone, self._fast = decoder, decoder.states, state, alone, fast
        self.rows: list[Sequence | None] = [first]
        self._wasted = 0
        self._ahead: _Ahead | None = None
        first.state = None

    @property
    def sequences(self) -> list[Sequence]:
        return [sequence for sequence in self.rows if sequence]

    async def add(self, sequence: Sequence) -> None:
        assert sequence.state
        sequences = [*self.sequences, sequence]
        if not await self._borrow(sequences):
            grows, capacity, room = None not in self.rows, self.states.capacity(self.state), self._room(sequences)
            if not sequence.length < capacity <= room + self.decoder.spare_positions:
                capacity = room
            self.state = await self.states.resized(self.state, capacity, int(grows))
            self.rows += [None] * grows
        row = self.rows.index(None)
        self.state = await self.states.put(self.state, row, sequence.state)
        self.rows[row], sequence.state = sequence, None

    async def state_of(self, sequence: Sequence) -> State:
        return await self.states.row(self.state, self.rows.index(sequence))

    def remove(self, sequence: Sequence) -> None:
        self.rows[self.rows.index(sequence)] = None
        self.state = self._settled(self.state)

    async def step(self) -> list[tuple[Sequence, Array]]:
        """Run each sequence's next token. Gives the logits of those that now need another one.

        Tokens that a grammar forced run all at once in a single row. Among other rows they go one in each step.
        """
        start, sequences = perf_counter(), self.sequences
        self._wasted += len(self.rows) - len(sequences)
        if not await self._borrow(sequences) and self._wasted > IDLE_STEPS * len(sequences):
            await self._close_gaps()

        # An idle row repeats another's input, and its output is dropped.
        rows = [sequence or sequences[0] for sequence in self.rows]
        most = sys.maxsize if len(rows) == 1 and not rows[0].constants else 1
        ids, busy = np.stack([sequence.unseen(most) for sequence in rows]), np.array(list(map(bool, self.rows)))
        ahead, self._ahead, count = self._ahead, None, ids.shape[1]
        if ahead and ahead.before is self.state and np.array_equal(ahead.guessed[busy], ids[busy]):
            output, state = ahead.logits, ahead.state
        else:
            output, state = await self._run(rows, await self.decoder.embed(ids), self.state, 0)
        if self._fast.guesses and output.shape[1] == 1 and all(own.completion.is_guessable for own in sequences):
            self._ahead = await self._run_ahead(rows, output, state, count)
        logits = await self._read(sequences, output)

        self.state, seconds = state, perf_counter() - start
        for sequence in sequences:
            sequence.length += count
            sequence.progress.add("generate", seconds)
        return [(s, own) for s, own in zip(self.rows, logits, strict=True) if s and not len(s.unseen(1))]

    async def _run(
        self, rows: list[Sequence], embedded: dict[str, Tensor], state: State, skipped: int
    ) -> tuple[Tensor, State]:
        """`state` has seen `skipped` more tokens than the sequences know."""
        inputs = [sequence.reply_inputs(skipped, embedded["inputs_embeds"].shape[1]) for sequence in rows]
        feeds = embedded | rows[0].constants
        feeds |= {name: np.concatenate([own[name] for own in inputs], axis=-2) for name in inputs[0]}
        try:
            logits, state = await self.decoder.step(feeds, state, self._room(rows))
        except HostFailure:
            if not state.lent:
                raise
            self._fast.recordings = None  # The load could check only one size. The batch keeps what it has borrowed.
            logits, state = await self.decoder.step(feeds, state._replace(lent=False), self._room(rows))
        return logits, self._settled(state)

    async def _run_ahead(self, rows: list[Sequence], logits: Tensor, state: State, count: int) -> _Ahead:
        """Queue the next step while these logits are on their way, so that neither the host nor the GPU waits."""
        assert self._fast.guesses
        host, guessed = self.decoder.host, await self._fast.guesses.best(logits)
        embedded = await self.decoder.embed_on_device(guessed)
        await host.read_ahead(logits)
        await host.read_ahead(guessed)
        following = await self._run(rows, embedded, state, count)
        return _Ahead(state, await host.read(Part.whole(guessed)), *following)

    async def _read(self, sequences: list[Sequence], logits: Tensor) -> Array:
        if self._fast.shortlists and logits.shape[1] == 1 and math.prod(logits.shape) >= WORTH_A_SHORTLIST:
            needed = max(sequence.completion.logits_needed for sequence in sequences)
            if (shortlist := await self._fast.shortlists.shortlisted(logits, needed)) is not None:
                return shortlist
        return await self.decoder.last(logits)

    async def _borrow(self, sequences: list[Sequence]) -> bool:
        """Move into a recording's state that has room for these. Returns whether the batch is now in one."""
        if self.alone or not (recordings := self._fast.recordings):
            return False
        if recordings.suits(self.state, len(sequences), max(sequence.length for sequence in sequences) + 1):
            return True
        if lent := await recordings.lend(len(sequences), self._room(sequences)):
            await self._close_gaps()
            self.state = await self.states.put(lent, 0, self.state)
            self.rows += [None] * (len(lent.lengths) - len(self.rows))
        return bool(lent)

    async def _close_gaps(self) -> None:
        if None in self.rows:
            self.state = await self.states.rows(self.state, [row for row, own in enumerate(self.rows) if own])
        self.rows, self._wasted = list(self.sequences), 0

    def _room(self, sequences: list[Sequence]) -> int:
        """Positions for the longest of them, and some to spare, though no more than any can come to need."""
        longest = max(sequence.length for sequence in sequences)
        return min(longest + self.decoder.spare_positions, max(sequence.positions for sequence in sequences))

    def _settled(self, state: State) -> State:
        lengths = (length if sequence else 0 for sequence, length in zip(self.rows, state.lengths, strict=True))
        return state._replace(lengths=tuple(lengths))
