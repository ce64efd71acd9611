"""The decoder's state for one sequence or for a batch of them, and the ways to move rows between the two.

Every tensor has a row for each sequence. Keys and values are (rows, heads, positions, size), and what lies past a
row's length means nothing. A state with no `room` is never written to, so any number of sequences may go on from it.
One with room has a single writer, which only adds positions: its earlier ones may still be shared.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.generation.signature import StatePort
from inlaid.core.generation.weights import GPUS
from inlaid.core.host.values import Tensor

POSITIONS = 2  # the axis
FANS = (12, 1)  # There are graphs that move this many tensors, since a run costs more than a small copy.

Tensors = Mapping[str, Tensor]


class State(NamedTuple):
    lengths: tuple[int, ...]  # the tokens that each row has seen
    tensors: Tensors  # by the decoder's name for the input
    room: int = 0  # the positions up to which its owner may write into these tensors, in place of copying them
    lent: bool = False  # whether the tensors are a recording's, and so will be written over when their owner is done

    @property
    def length(self) -> int:
        return max(self.lengths)


class States:
    """Operations on one decoder's states. Each leaves its arguments as they were, unless it says otherwise."""

    def __init__(self, builtin: BuiltinGraphs, device: str, ports: Sequence[StatePort], in_place: bool) -> None:
        self.builtin, self.device, self.in_place = builtin, device, in_place
        self.kv = [port.input for port in ports if port.kind == "kv"]
        self.snapshots = [port.input for port in ports if port.kind == "snapshot"]

    def capacity(self, state: State) -> int:
        return state.tensors[self.kv[0]].shape[POSITIONS] if self.kv else 0

    def snapshot(self, state: State) -> dict[str, Tensor]:
        return {name: state.tensors[name] for name in self.snapshots}

    async def prefix(self, state: State, length: int, snapshot: Tensors) -> State:
        """A single row as it was after `length` tokens, when it had `snapshot`."""
        shared = State((length,), {**state.tensors, **snapshot})
        return shared if self.in_place else await self.resized(shared, length)

    async def resized(self, state: State, positions: int, extra_rows: int = 0) -> State:
        """A state with this many positions, and idle rows at its end. Those tensors that change are copies."""
        tensors, extra = dict(state.tensors), positions - self.capacity(state) if self.kv else 0
        if not (extra or extra_rows):
            return state
        if extra < 0:
            tensors |= await self._cut(tensors, self.kv, {POSITIONS: range(positions)})
        if extra > 0 or extra_rows:
            tensors |= await self._pad(tensors, self.kv, {0: extra_rows, POSITIONS: max(extra, 0)})
        if extra_rows:
            tensors |= await self._pad(tensors, self.snapshots, {0: extra_rows})
        return State(state.lengths + (0,) * extra_rows, tensors, positions if self.in_place else state.room)

    async def writable(self, state: State, positions: int) -> State:
        """A copy that its owner may write into, with at least this many positions."""
        return await self.resized(state, positions + (positions == self.capacity(state)))

    async def row(self, state: State, row: int) -> State:
        """One row, for others to go on from."""
        if len(state.lengths) == 1 and not state.lent:
            return state._replace(room=0)
        length, own = state.lengths[row], {0: range(row, row + 1)}
        tensors = await self._cut(state.tensors, self.kv, own | {POSITIONS: range(length)})
        return State((length,), tensors | await self._cut(state.tensors, self.snapshots, own))

    async def rows(self, state: State, rows: Sequence[int]) -> State:
        """A copy with only these rows."""
        tensors: dict[str, Tensor] = {}
        for alike in _alike(state.tensors, state.tensors):
            tensors |= await self._run("rows", alike, {"rows": np.array(rows, np.int64)})
        return State(tuple(state.lengths[row] for row in rows), tensors, state.room)

    async def put(self, batch: State, row: int, given: State) -> State:
        """Write rows over idle ones of `batch`, from `row` on. It must have positions enough, and is used up."""
        given, tensors = await self.resized(given, self.capacity(batch)), dict[str, Tensor]()
        for names, in_place in (self.kv, bool(batch.room)), (self.snapshots, False):
            for alike in _alike(batch.tensors, names):
                # A GPU gives each place one thread, so there a place is one vector. A CPU copies whole rows best.
                shape = given.tensors[next(iter(alike))].shape[: -1 if self.device in GPUS else 1]
                places = np.moveaxis(np.indices(shape, np.int64), 0, -1).copy()
                places[..., 0] += row
                tensors |= await self._run("put", alike, {"places": places}, given.tensors, in_place)
        lengths = *batch.lengths[:row], *given.lengths, *batch.lengths[row + len(given.lengths) :]
        return batch._replace(lengths=lengths, tensors=tensors)

    async def cut(self, tensor: Tensor, spans: Mapping[int, range]) -> Tensor:
        """A copy of a run along each of some axes."""
        return (await self._cut({"": tensor}, [""], spans))[""]

    async def _cut(self, tensors: Tensors, names: Sequence[str], spans: Mapping[int, range]) -> dict[str, Tensor]:
        starts, ends, axes = np.array([(span.start, span.stop, axis) for axis, span in spans.items()], np.int64).T
        feeds, cut = {"starts": starts.copy(), "ends": ends.copy(), "axes": axes.copy()}, dict[str, Tensor]()
        for alike in _alike(tensors, names):
            cut |= await self._run("cut", alike, feeds)
        return cut

    async def _pad(self, tensors: Tensors, names: Sequence[str], extra: Mapping[int, int]) -> dict[str, Tensor]:
        padded: dict[str, Tensor] = {}
        for alike in _alike(tensors, names):
            axes = range(len(next(iter(alike.values())).shape))
            pads = np.array([0 for _ in axes] + [extra.get(axis, 0) for axis in axes], np.int64)
            padded |= await self._run("pad", alike, {"pads": pads})
        return padded

    async def _run(
        self, step: str, alike: Tensors, shared: Tensors, updates: Mapping[str, Tensor] = {}, in_place: bool = False
    ) -> dict[str, Tensor]:
        graph = await self.builtin.get(f"{step}_{len(alike)}_{next(iter(alike.values())).dtype}", self.device)
        feeds = {**shared, **{f"state_{n}": tensor for n, tensor in enumerate(alike.values())}}
        feeds |= {f"update_{n}": updates[name] for n, name in enumerate(alike) if updates}
        over = {f"out_{n}": f"state_{n}" for n in range(len(alike)) if in_place}
        outputs = await self.builtin.host.run(graph, feeds, over)
        return {name: outputs.get(f"out_{n}", tensor) for n, (name, tensor) in enumerate(alike.items())}


def _alike(tensors: Tensors, names: Iterable[str]) -> Iterator[Tensors]:
    """The named tensors in groups that one run can move: of one type and shape, and as many as one of the `FANS`."""
    kinds = defaultdict(list)
    for name in names:
        kinds[tensors[name].dtype, tensors[name].shape].append(name)
    for left in kinds.values():
        while left:
            count = next(fan for fan in FANS if fan <= len(left))
            yield {name: tensors[name] for name in left[:count]}
            del left[:count]
