"""States for the steps that a GPU records once and then replays, as CUDA graphs do.

A replay costs one launch in place of hundreds, but it always reads and writes the memory that it was recorded with. So
there is one state for each of a few sizes, and a batch borrows the one that fits it.
"""

from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.state import State
from inlaid.core.host.values import HostFailure

LEAST_POSITIONS = 1024
MOST_RECORDINGS = 256  # ONNX Runtime may never free one, even when its state has gone.


class Recordings:
    def __init__(self, decoder: Decoder, most_rows: int, context: int | None, budget: int) -> None:
        """Together its states take at most `budget` bytes."""
        self._decoder, self._most_rows, self._context, self._budget = decoder, most_rows, context, budget
        self._states: dict[tuple[int, int], State] = {}  # by rows and positions, the latest to be lent last
        self._made = 0

    def suits(self, state: State, rows: int, positions: int) -> bool:
        """Whether a batch may stay in its state. Idle rows cost little, so it moves down only when most are idle."""
        return state.lent and rows <= len(state.lengths) <= 4 * self._rows(rows) and positions <= state.room

    async def lend(self, rows: int, positions: int) -> State | None:
        """A state of idle rows, at least this large. It is the caller's until the next one is lent."""
        positions = _doubled(LEAST_POSITIONS, positions)
        size = self._rows(rows), min(positions, self._context or positions)
        if not (state := self._states.pop(size, None)):
            if self._bytes(size) > self._budget or self._made == MOST_RECORDINGS:
                return None
            while sum(map(self._bytes, (size, *self._states))) > self._budget:
                del self._states[next(iter(self._states))]
            try:
                state = await self._decoder.states.resized(self._decoder.empty, size[1], size[0] - 1)
            except HostFailure:  # The GPU has less to spare than the budget, and a batch's own state may still fit.
                self._budget = self._bytes(size) - 1
                self._states.clear()
                return None
            state, self._made = state._replace(lent=True), self._made + 1
        self._states[size] = state
        return state

    def _rows(self, rows: int) -> int:
        return min(next((size for size in (1, 4) if rows <= size), _doubled(16, rows)), max(rows, self._most_rows))

    def _bytes(self, size: tuple[int, int]) -> int:
        return size[0] * self._decoder.state_bytes(size[1])


def _doubled(size: int, least: int) -> int:
    return size if size >= least else _doubled(2 * size, least)
