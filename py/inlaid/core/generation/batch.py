"""Sequences that are decoded together: each is a row of one state, and one step gives each its next token.

Joining and leaving copy only the row concerned. A row that has been left stays idle until another sequence takes it,
or until running it has cost about as much as copying the others to close the gap.
"""

import sys
from time import perf_counter

import numpy as np

from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.sequence import Sequence
from inlaid.core.generation.state import State
from inlaid.core.host.values import Array

IDLE_STEPS = 2  # Copying a row costs about as much as this many steps of an idle one.


class Batch:
    def __init__(self, decoder: Decoder, first: Sequence, state: State, alone: bool) -> None:
        """A batch that is `alone` takes no other sequence."""
        self.decoder, self.states, self.state, self.alone = decoder, decoder.states, state, alone
        self.rows: list[Sequence | None] = [first]
        self._wasted = 0
        first.state = None

    @property
    def sequences(self) -> list[Sequence]:
        return [sequence for sequence in self.rows if sequence]

    async def add(self, sequence: Sequence) -> None:
        assert sequence.state
        grows, capacity = None not in self.rows, self.states.capacity(self.state)
        room = self._room([*self.sequences, sequence])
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
        self._settle(self.state)

    async def step(self) -> list[tuple[Sequence, Array]]:
        """Run each sequence's next token. Gives the logits of those that now need another one.

        Tokens that a grammar forced run all at once in a single row. Among other rows they go one in each step.
        """
        start, sequences = perf_counter(), self.sequences
        self._wasted += len(self.rows) - len(sequences)
        if self._wasted > IDLE_STEPS * len(sequences) and len(sequences) < len(self.rows):
            self.state = await self.states.rows(self.state, [self.rows.index(sequence) for sequence in sequences])
            self.rows, self._wasted = list(sequences), 0

        # An idle row repeats another's input, and its output is dropped.
        rows = [sequence or sequences[0] for sequence in self.rows]
        most = sys.maxsize if len(rows) == 1 and not rows[0].constants else 1
        ids = np.stack([sequence.unseen(most) for sequence in rows])
        count = ids.shape[1]
        feeds = await self.decoder.embed(ids) | rows[0].constants
        inputs = [sequence.reply_inputs(count) for sequence in rows]
        feeds |= {name: np.concatenate([own[name] for own in inputs], axis=-2) for name in inputs[0]}
        output, state = await self.decoder.step(feeds, self.state, self._room(sequences))
        logits = await self.decoder.last(output)

        self._settle(state)
        seconds = perf_counter() - start
        for sequence in sequences:
            sequence.length += count
            sequence.progress.add("generate", seconds)
        return [(s, own) for s, own in zip(self.rows, logits, strict=True) if s and not len(s.unseen(1))]

    def _room(self, sequences: list[Sequence]) -> int:
        """Positions for the longest of them, and some to spare, though no more than any can come to need."""
        longest = max(sequence.length for sequence in sequences)
        return min(longest + self.decoder.spare_positions, max(sequence.positions for sequence in sequences))

    def _settle(self, state: State) -> None:
        lengths = (length if sequence else 0 for sequence, length in zip(self.rows, state.lengths, strict=True))
        self.state = state._replace(lengths=tuple(lengths))
