"""vLLM's way of placing items, without its repeated searches.

A cursor moves through the prompt in rounds. The first pending item that has a match from the cursor sets the round's
mode. Each item's candidate is the earliest match of its first alternative that has that mode and a match. An insertion
round takes every candidate; a replacement round takes the zero-width ones and the earliest of the rest.

Items wait in a queue per target, and targets in a heap by next match, so a round touches only what it changes.
"""

from bisect import bisect_left
from heapq import heappop, heappush
from typing import TypeAlias

from inlaid.prompt.problem import Edit, Problem
from inlaid.prompt.search import Symbols
from inlaid.prompt.targets import PrefixIndex, PromptIndex

# (start, end, item, alternative), which sorts by position and then priority.
_Match: TypeAlias = tuple[int, int, int, int]


def place_in_rounds(problem: Problem) -> list[Edit] | None:
    """The edits in writing order, or None if the cursor would go back, which duplicates part of the prompt."""
    items = _Items(problem)
    candidates = _Candidates(items, inserts=False), _Candidates(items, inserts=True)
    edits: list[Edit] = []
    while (inserts := items.next_mode()) is not None:
        for start, end, item, alternative in candidates[inserts].take():
            if end < items.cursor:
                return None
            edits.append((end if inserts else start, end, start, item, alternative))
            items.cursor = end
    return edits


class _Items:
    """The cursor, and what each item can still match."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.cursor = 0
        self.done = [False] * len(problem.options)
        self._stack = list(reversed(range(len(problem.options))))

    def next_mode(self) -> bool | None:
        """Whether the next round inserts, or None when nothing is left to match."""
        stack, undecided, inserts = self._stack, [], None
        while stack:
            item = stack[-1]
            if not self.done[item]:
                alternative, _, may_change = self.choose(item, None)
                if alternative is not None:
                    inserts = self.problem.options[item][alternative][0]
                    break
                if may_change:
                    undecided.append(item)
            stack.pop()
        stack += undecided[::-1]
        return inserts

    def choose(self, item: int, mode: bool | None) -> tuple[int | None, int | None, bool]:
        """The item's first alternative of this mode (None for either) that matches from the cursor.

        Also gives its position if it is an index, and whether the answer may change because a caller's index
        function, which declined here, can match from a later cursor.
        """
        may_change = False
        for alternative, (inserts, target) in enumerate(self.problem.options[item]):
            if mode is not None and inserts != mode:
                continue
            if isinstance(target, PromptIndex):
                index = self.problem.position(target, self.cursor)
                if index is not None:
                    return alternative, index, may_change
                may_change = may_change or not isinstance(target, PrefixIndex)
            elif (starts := self.problem.starts[target]) and starts[-1] >= self.cursor:
                return alternative, None, may_change
        return None, None, may_change


class _Candidates:
    """The candidates of one mode."""

    def __init__(self, items: _Items, inserts: bool) -> None:
        self._items = items
        self._inserts = inserts
        self._unfiled = list(range(len(items.done)))
        self._queues: dict[Symbols, list[tuple[int, int]]] = {}
        self._targets: list[tuple[int, int, Symbols]] = []

    def take(self) -> list[_Match]:
        """Play one round: mark its items as done and give their matches in order."""
        items, targets = self._items, self._targets
        while targets and targets[0][0] < items.cursor:
            self._schedule(heappop(targets)[2])
        taken = self._file() if self._unfiled else []
        while targets:
            start, end, target = targets[0]
            queue = self._queues[target]
            while queue:
                item, alternative = heappop(queue)
                if not items.done[item]:
                    items.done[item] = True
                    taken.append((start, end, item, alternative))
                    if not self._inserts:
                        return sorted(taken)
            heappop(targets)
            del self._queues[target]
        return sorted(taken)

    def _schedule(self, target: Symbols) -> None:
        """Enter a target's next match, or release its items to their other alternatives."""
        starts, queue = self._items.problem.starts[target], self._queues[target]
        index = bisect_left(starts, self._items.cursor)
        if queue and index < len(starts):
            heappush(self._targets, (starts[index], starts[index] + len(target), target))
        else:
            self._unfiled += [item for item, _ in self._queues.pop(target)]

    def _file(self) -> list[_Match]:
        """Queue each unfiled item at its target. Those with a zero-width match are taken at once."""
        items, taken = self._items, []
        unfiled, self._unfiled = dict.fromkeys(self._unfiled), []
        for item in unfiled:
            if items.done[item]:
                continue
            alternative, index, may_change = items.choose(item, self._inserts)
            if may_change:
                self._unfiled.append(item)
            if alternative is None:
                continue
            target = items.problem.options[item][alternative][1]
            if isinstance(target, PromptIndex):
                assert index is not None
                items.done[item] = True
                taken.append((index, index, item, alternative))
            elif target in self._queues:
                heappush(self._queues[target], (item, alternative))
            else:
                self._queues[target] = [(item, alternative)]
                self._schedule(target)
        return taken
