"""Which tokens of a vocabulary a state allows. All of them are walked through the automaton together, in numpy."""

from collections.abc import Sequence

import numpy as np

from inlaid.core.grammar.automaton import State
from inlaid.core.host.values import Array

_UNKNOWN, _DEAD = -1, 0


class TokenTable:
    def __init__(self, tokens: Sequence[bytes]) -> None:
        self.tokens = tokens
        lengths = np.fromiter(map(len, tokens), np.int32, len(tokens))
        self._data = np.frombuffer(b"".join(tokens), np.uint8)
        self._ends = lengths.cumsum(dtype=np.int32)
        self._starts = self._ends - lengths
        written = np.flatnonzero(lengths).astype(np.int32)
        first = self._data[self._starts[written]]
        self._by_first = written[np.argsort(first, kind="stable")]
        self._bounds = [0, *np.bincount(first, minlength=256).cumsum().tolist()]  # of each first byte in `_by_first`

    def candidates(self, state: State) -> int:
        """How many tokens begin with a byte that may come next, which is what `allowed` costs."""
        return sum(self._bounds[run.stop] - self._bounds[run.start] for run, _ in state.edges())

    def allowed(self, state: State) -> Array:
        """The ids, in order."""
        runs = [self._by_first[self._bounds[run.start] : self._bounds[run.stop]] for run, _ in state.edges()]
        ids = np.concatenate([self._by_first[:0], *runs])
        at, table, found = self._starts[ids], _Transitions(state), [ids[:0]]
        rows = np.ones(len(ids), np.int32)
        while len(ids):
            rows, at = table.step(rows, self._data[at]), at + 1
            alive, ended = rows != _DEAD, at == self._ends[ids]
            found.append(ids[alive & ended])
            going = np.flatnonzero(alive & ~ended)
            ids, at, rows = ids[going], at[going], rows[going]
        return np.sort(np.concatenate(found))


class _Transitions:
    """The states that one walk meets, numbered from 1, with a row of next states for each that it has to leave."""

    def __init__(self, start: State) -> None:
        self._states, self._numbers = [start, start], {start: 1}
        self._table = np.full((16, 256), _UNKNOWN, np.int32)

    def step(self, rows: Array, data: Array) -> Array:
        after: Array = self._table[rows, data]
        if not len(unknown := rows[after == _UNKNOWN]):
            return after
        for row in np.flatnonzero(np.bincount(unknown)).tolist():
            self._table[row] = _DEAD
            for run, state in self._states[row].edges():
                if state not in self._numbers:
                    self._numbers[state] = len(self._states)
                    self._states.append(state)
                self._table[row, run.start : run.stop] = self._numbers[state]
        if len(self._states) > len(self._table):
            self._table = np.concatenate([self._table, np.full((len(self._states), 256), _UNKNOWN, np.int32)])
        return self.step(rows, data)
