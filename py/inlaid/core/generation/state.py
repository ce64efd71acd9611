"""The decoder's state for one sequence or for a batch of them, and the ways to move rows between the two.

Every tensor has a row for each sequence. Keys and values are (rows, heads, positions, size), and what lies past a
row's length means nothing. A state with no `room` is never written to, so any number of sequences may go on from it.
One with room has a single writer, which only adds positions: its earlier ones may still be shared.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.generation.signature import StatePort
from inlaid.core.host.values import Array, Tensor

POSITIONS = 2  # the axis


class State(NamedTuple):
    lengths: tuple[int, ...]  # the tokens that each row has seen
    tensors: Mapping[str, Tensor]  # by the decoder's name for the input
    room: int = 0  # the positions up to which its owner may write into these tensors, in place of copying them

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

    async def prefix(self, state: State, length: int, snapshot: Mapping[str, Tensor]) -> State:
        """A single row as it was after `length` tokens, when it had `snapshot`."""
        shared = State((length,), {**state.tensors, **snapshot})
        return shared if self.in_place else await self.resized(shared, length)

    async def resized(self, state: State, positions: int, extra_rows: int = 0) -> State:
        """A state with this many positions, and idle rows at its end. Those tensors that change are copies."""
        tensors, extra = dict(state.tensors), positions - self.capacity(state)
        for name in self.kv if extra else ():
            if extra < 0:
                tensors[name] = await self.cut(tensors[name], {POSITIONS: range(positions)})
            if extra > 0 or extra_rows:
                tensors[name] = await self._pad(tensors[name], {0: extra_rows, POSITIONS: max(extra, 0)})
        for name in [*self.snapshots, *([] if extra else self.kv)] if extra_rows else ():
            tensors[name] = await self._pad(tensors[name], {0: extra_rows})
        copied = self.in_place and (extra or extra_rows)
        return State(state.lengths + (0,) * extra_rows, tensors, positions if copied else state.room)

    async def writable(self, state: State, positions: int) -> State:
        """A copy that its owner may write into, with at least this many positions."""
        return await self.resized(state, positions + (positions == self.capacity(state)))

    async def row(self, state: State, row: int) -> State:
        """One row, for others to go on from."""
        if len(state.lengths) == 1:
            return state._replace(room=0)
        length, own = state.lengths[row], {0: range(row, row + 1)}
        tensors = {name: await self.cut(state.tensors[name], own | {POSITIONS: range(length)}) for name in self.kv}
        return State((length,), tensors | {name: await self.cut(state.tensors[name], own) for name in self.snapshots})

    async def rows(self, state: State, rows: Sequence[int]) -> State:
        """A copy with only these rows."""
        chosen = np.array(rows, np.int64)
        tensors = {name: await self._run("rows", tensor, rows=chosen) for name, tensor in state.tensors.items()}
        return State(tuple(state.lengths[row] for row in rows), tensors, state.room)

    async def put(self, batch: State, row: int, single: State) -> State:
        """Write a single row over an idle one of `batch`, which must have positions enough, and is used up."""
        single, tensors = await self.resized(single, self.capacity(batch)), {}
        order = np.arange(len(batch.lengths), dtype=np.int64)
        order[row] = len(order)
        for name, tensor in batch.tensors.items():
            if self.device == "cuda":  # Copies are cheap there, and its ScatterND prints a warning.
                joined = await self._run("join", tensor, update=single.tensors[name])
                tensors[name] = await self._run("rows", joined, rows=order)
                continue
            feeds = {"row": np.array([[row]], np.int64), "update": single.tensors[name]}
            tensors[name] = await self._run("put", tensor, bool(batch.room) and name in self.kv, **feeds)
        return State((*batch.lengths[:row], single.length, *batch.lengths[row + 1 :]), tensors, batch.room)

    async def cut(self, tensor: Tensor, spans: Mapping[int, range]) -> Tensor:
        """A copy of a run along each of some axes."""
        starts, ends, axes = np.array([(span.start, span.stop, axis) for axis, span in spans.items()], np.int64).T
        return await self._run("cut", tensor, starts=starts.copy(), ends=ends.copy(), axes=axes.copy())

    async def _pad(self, tensor: Tensor, extra: Mapping[int, int]) -> Tensor:
        axes = range(len(tensor.shape))
        pads = np.array([0 for _ in axes] + [extra.get(axis, 0) for axis in axes], np.int64)
        return await self._run("pad", tensor, pads=pads)

    async def _run(self, step: str, tensor: Tensor, in_place: bool = False, **feeds: Tensor | Array) -> Tensor:
        graph = await self.builtin.get(f"{step}_{tensor.dtype}", self.device)
        outputs = await self.builtin.host.run(graph, {**feeds, "state": tensor}, {"out": "state"} if in_place else {})
        return outputs.get("out", tensor)
