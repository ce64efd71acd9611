"""Matches an expression byte by byte. It is a deterministic automaton whose states are made as they are reached.

A state is a set of threads. A thread is a stack, written as nested tuples: an expression, how far into it the match
is, and the thread that follows. None is the thread that has finished.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from inlaid.core.grammar.expressions import (
    ANY_BYTES,
    NOTHING,
    ByteRange,
    Chain,
    Choice,
    Expression,
    Filter,
    Lazy,
    Repeat,
    Span,
    Text,
    chain,
)
from inlaid.errors import InputError

Thread: TypeAlias = "tuple[Expression, Any, Thread] | None"
Pair: TypeAlias = "tuple[State, State]"  # how far a filter's source and its test have come
Place: TypeAlias = "tuple[Repeat | Filter, Thread]"  # a string or a list, and what follows it

# A unit of work is one step of one thread. A reply that has begun is given more, since its failure loses more.
COMPILING_WORK = 200_000
TOKEN_WORK = 2_000_000
KEPT_STATES = 4_000


class _Ready(NamedTuple):
    """A state's threads, each moved on to where it needs a byte."""

    accepts: bool
    moves: list[tuple[int, int, Thread]]  # the lowest and highest byte, and the thread after one of them
    filters: list[tuple[Filter, Pair, Thread]]


class State:
    """It is false if no text can follow, not even an empty one."""

    def __init__(self, automaton: "Automaton", threads: frozenset[Thread]) -> None:
        self.automaton, self.threads = automaton, threads

    def __bool__(self) -> bool:
        return bool(self.threads)

    @property
    def accepts(self) -> bool:
        return self._ready.accepts

    @property
    def finished(self) -> bool:
        """Whether the text is whole, and nothing may be added to it."""
        return self.accepts and not any(self.edges())

    def step(self, byte: int) -> "State":
        automaton = self.automaton
        if (state := automaton.steps.get((self, byte))) is None:
            automaton.spend(1 + len(self._ready.moves) // 32)
            threads = [after for low, high, after in self._ready.moves if low <= byte <= high]
            for node, (source, test), rest in self._ready.filters:
                if automaton.can_pass(node, pair := (source.step(byte), test.step(byte))):
                    threads.append((node, pair, rest))
            state = automaton.steps[self, byte] = automaton.state(threads)
        return state

    def read(self, data: bytes) -> "State":
        state = self
        for byte in data:
            if not (state := state.step(byte)):
                break
        return state

    def edges(self) -> Iterator[tuple[range, "State"]]:
        """The runs of bytes that may come next, each with the state that it leads to."""
        for low, end in pairwise(self._cuts):
            if state := self.step(low):
                yield range(low, end), state

    @cached_property
    def places(self) -> list[Place]:
        """The strings and lists that the text is inside, innermost first."""
        depths: dict[Place, int] = {}
        for thread in self.threads:
            for depth, (node, _, rest) in enumerate(reversed(list(_frames(thread)))):
                if isinstance(node, Repeat | Filter) and node.span:
                    depths[node, rest] = depth
        return sorted(depths, key=depths.__getitem__, reverse=True)

    def leaving(self, places: list[Place]) -> "State":
        """The state in which these strings and lists take no further item, where they have enough."""

        def leave(thread: Thread) -> Thread:
            if thread is None:
                return None
            node, at, rest = thread
            if isinstance(node, Repeat | Filter) and (node, rest) in places:
                enough = at >= node.least if isinstance(node, Repeat) else _passes(node, at)
                if enough:
                    return leave(rest)
            return node, at, leave(rest)

        return self.automaton.state(map(leave, self.threads))

    @cached_property
    def _cuts(self) -> list[int]:
        """All bytes from one of these up to the next lead to the same state."""
        cuts = {cut for low, high, _ in self._ready.moves for cut in (low, high + 1)}
        return sorted(cuts.union(*(state._cuts for _, pair, _ in self._ready.filters for state in pair)))

    @cached_property
    def _ready(self) -> _Ready:
        moves, filters = [], []
        seen, waiting = set(), list(self.threads)
        while waiting:
            if (thread := waiting.pop()) in seen:
                continue
            seen.add(thread)
            self.automaton.spend(1)
            if thread is None:
                continue
            node, at, rest = thread
            if isinstance(node, ByteRange):
                moves.append((node.low, node.high, rest))
            elif isinstance(node, Text):
                moves.append((node.data[at], node.data[at], (node, at + 1, rest) if at + 1 < len(node.data) else rest))
            elif isinstance(node, Chain):
                after = (node, at + 1, rest) if at + 1 < len(node.parts) else rest
                waiting.append((node.parts[at], 0, after) if node.parts else rest)
            elif isinstance(node, Choice):
                waiting += [(option, 0, rest) for option in node.options]
            elif isinstance(node, Repeat):
                if at >= node.least:
                    waiting.append(rest)
                if at != node.most:  # with no upper limit, counting stops at the lower one so that states recur
                    count = min(at + 1, node.most or node.least)
                    waiting.append((node.item, 0, (node, count, rest)))
            elif isinstance(node, Lazy):
                waiting.append((node.make(), 0, rest))
            elif isinstance(node, Filter):
                pair = at or (self.automaton.start(node.source), self.automaton.start(node.test))
                filters.append((node, pair, rest))
                if _passes(node, pair):
                    waiting.append(rest)
        return _Ready(None in seen, moves, filters)


class Automaton:
    """The states that have been reached so far. It is only a cache: two states with equal threads behave alike."""

    def __init__(self, most_work: int = COMPILING_WORK) -> None:
        self.states: dict[frozenset[Thread], State] = {}
        self.steps: dict[tuple[State, int], State] = {}
        self._passable: dict[tuple[bool, Pair], bool] = {}
        self._work, self._most_work = 0, most_work

    def spend(self, work: int) -> None:
        """Work is counted, and not timed, so that a slow machine refuses nothing that a fast one takes."""
        self._work += work
        if self._work > self._most_work:
            self._work = 0
            raise too_complex()

    def start(self, expression: Expression) -> State:
        return self.state([] if expression is NOTHING else [(expression, 0, None)])

    def state(self, threads: Iterable[Thread]) -> State:
        key = frozenset(threads)
        if (state := self.states.get(key)) is None:
            state = self.states[key] = State(self, key)
        return state

    def next_token(self) -> None:
        """Start counting work afresh. A limit on length makes ever new states, so they are forgotten now and then."""
        self._work = 0
        if len(self.states) > KEPT_STATES:
            self.states, self.steps, self._passable = {}, {}, {}

    def can_pass(self, node: Filter, start: Pair) -> bool:
        """Whether some text leads from here to one that the filter lets through, by a breadth-first search."""
        known, queue = self._passable, deque([start])
        came_from: dict[Pair, Pair | None] = {start: None}
        while queue:
            source, test = pair = queue.popleft()
            verdict = known.get((node.matching, pair))
            if not (source and test):
                verdict = bool(source) and not node.matching
            if verdict or (verdict is None and _passes(node, pair)):
                found: Pair | None = pair
                while found:
                    known[node.matching, found], found = True, came_from[found]
                return True
            if verdict is None:
                self.spend(len(source._cuts) + len(test._cuts))
                for byte in sorted({*source._cuts, *test._cuts} - {256}):
                    if (after := (source.step(byte), test.step(byte))) not in came_from:
                        came_from[after] = pair
                        queue.append(after)
        known.update({(node.matching, pair): False for pair in came_from})
        return False

    def matches(self, expression: Expression, text: str) -> bool:
        return self.start(expression).read(text.encode()).accepts

    def filtered(self, source: Expression, test: Expression, matching: bool = True, span: Span = "") -> Expression:
        """The texts of `source` that `test` matches, or with `matching` false, those that it does not."""
        node = Filter(source, test, matching, span)
        return node if self.can_pass(node, (self.start(source), self.start(test))) else NOTHING

    def without(self, marker: str, source: Expression = ANY_BYTES, span: Span = "") -> Expression:
        """The texts of `source` that have `marker` nowhere in them."""
        return self.filtered(source, chain(ANY_BYTES, marker, ANY_BYTES), False, span)


def too_complex() -> InputError:
    return InputError("limit", "the schema or pattern is too complex to enforce: simplify it", {"limit": "grammar"})


def _passes(node: Filter, pair: Pair) -> bool:
    return pair[0].accepts and pair[1].accepts == node.matching


def _frames(thread: Thread) -> Iterator[tuple[Expression, Any, Thread]]:
    while thread:
        yield thread
        thread = thread[2]
