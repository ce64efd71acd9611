"""Literal search in a sequence of symbols. Characters and ids go through the same code."""

import struct
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from inlaid.errors import InputError

# A str or a tuple of ids: both can be sliced, hashed and ordered.
Symbols: TypeAlias = Sequence[Any]

# Below this length numpy costs more to set up than it saves.
_LONG_PROMPT = 1024


class PromptTargetMatch(NamedTuple):
    """A half-open span, in tokens or characters."""

    start_idx: int
    end_idx: int


def iter_token_matches(
    token_ids: list[int], match_ids: list[int], *, start_idx: int = 0
) -> Iterator[PromptTargetMatch]:
    """The leftmost occurrences of `match_ids` that do not overlap. An empty pattern has none."""
    return iter_disjoint(token_ids, match_ids, start_idx)


def replace_token_matches(token_ids: list[int], match_ids: list[int], new_ids: list[int]) -> list[int]:
    """Substitute `new_ids` for every occurrence of `match_ids`, without searching the output again."""
    output: list[int] = []
    cursor = 0
    for start, end in iter_token_matches(token_ids, match_ids):
        output += token_ids[cursor:start]
        output += new_ids
        cursor = end
    output += token_ids[cursor:]
    return output


def iter_disjoint(prompt: Symbols, pattern: Symbols, cursor: int) -> Iterator[PromptTargetMatch]:
    if cursor < 0:
        raise InputError("invalid_index", f"start_idx must be 0 or more, not {cursor}.")
    if not pattern:
        return
    for start in iter_starts(prompt, pattern, cursor, len(prompt)):
        if start >= cursor:
            cursor = start + len(pattern)
            yield PromptTargetMatch(start, cursor)


def find(prompt: Symbols, pattern: Symbols, start: int, stop: int) -> int | None:
    """Where `pattern` first begins in [start, stop). It is not empty, and has the same type as `prompt`."""
    try:
        start = prompt.index(pattern[0], start, stop)
    except ValueError:
        return None
    # The first try usually succeeds, which spares a long pattern the symbol-by-symbol search.
    if prompt[start : start + len(pattern)] == pattern:
        return start
    return next(iter_starts(prompt, pattern, start + 1, stop), None)


def iter_starts(prompt: Symbols, pattern: Symbols, position: int, stop: int) -> Iterator[int]:
    """Every place in [position, stop) where a non-empty pattern begins, overlaps included.

    This is Knuth-Morris-Pratt, since placeholders are long runs of one id, the worst case for plain comparison.
    """
    size = len(pattern)
    stop = min(stop, len(prompt) - size + 1)
    borders: list[int] = []
    matched = 0
    while position - matched < stop:
        if matched == 0:
            try:
                position = prompt.index(pattern[0], position, stop)
            except ValueError:
                return
            borders = borders or _borders(pattern)
        elif prompt[position] != pattern[matched]:
            matched = borders[matched]
            continue
        position += 1
        matched += 1
        if matched == size:
            yield position - size
            matched = borders[size]


def _borders(pattern: Symbols) -> list[int]:
    """For each length, the longest proper prefix of `pattern[:length]` that is also its suffix."""
    borders = [0, 0]
    border = 0
    for symbol in pattern[1:]:
        while border and symbol != pattern[border]:
            border = borders[border]
        if symbol == pattern[border]:
            border += 1
        borders.append(border)
    return borders


def _positions(prompt: Symbols, wanted: Collection[Any]) -> Iterable[int]:
    """The positions that hold any of the `wanted` symbols."""
    if len(wanted) == 1:
        return iter_starts(prompt, list(wanted), 0, len(prompt))
    if len(prompt) >= _LONG_PROMPT and (keys := _low_bits(prompt)) is not None:
        # Sifting by the low 16 bits is three times quicker than looking every symbol up.
        sieve = np.zeros(1 << 16, np.bool_)
        sieve[[(ord(symbol) if isinstance(symbol, str) else int(symbol)) & 0xFFFF for symbol in wanted]] = True
        return [position for position in np.flatnonzero(sieve.take(keys)).tolist() if prompt[position] in wanted]
    return compress(count(), map(wanted.__contains__, prompt))


def _low_bits(prompt: Symbols) -> np.ndarray[tuple[int, ...], np.dtype[np.uint16]] | None:
    """Each symbol's low 16 bits, or None if an id does not fit in 64."""
    if isinstance(prompt, str):
        return np.frombuffer(prompt.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.uint16)
    try:
        return np.frombuffer(struct.Struct(f"{len(prompt)}q").pack(*prompt), np.int64).astype(np.uint16)
    except struct.error:
        return None


class PatternSet:
    """Non-empty patterns, searched all at once, so that the cost does not multiply by their number.

    In sorted order, every pattern that opens a stretch of prompt also opens the last pattern that is not greater
    than that stretch. One bisection and a walk through that pattern's prefixes therefore finds them all.
    """

    def __init__(self, patterns: Iterable[Symbols]) -> None:
        self._sorted: list[Any] = list(patterns)
        self._sorted.sort()
        self._prefix: list[int] = []  # Index of each pattern's longest proper prefix in the set, or -1.
        self._reach: dict[Any, int] = {}  # First symbol to the length of the longest pattern that has it.
        for index, pattern in enumerate(self._sorted):
            self._prefix.append(self._longest(pattern, index - 1))
            if len(pattern) > self._reach.get(pattern[0], 0):
                self._reach[pattern[0]] = len(pattern)

    def candidates(self, prompt: Symbols) -> Iterable[int]:
        """The positions that hold some pattern's first symbol."""
        return _positions(prompt, self._reach)

    def at(self, prompt: Symbols, position: int) -> list[Symbols]:
        """The patterns that begin at one of the `candidates`, longest first."""
        stretch: Any = prompt[position : position + self._reach[prompt[position]]]
        index = self._longest(stretch, bisect_right(self._sorted, stretch) - 1)
        found = []
        while index >= 0:
            found.append(self._sorted[index])
            index = self._prefix[index]
        return found

    def _longest(self, stretch: Symbols, index: int) -> int:
        while index >= 0 and stretch[: len(self._sorted[index])] != self._sorted[index]:
            index = self._prefix[index]
        return index


def find_all(prompt: Symbols, patterns: Collection[Symbols]) -> dict[Symbols, list[int]]:
    """Each non-empty pattern's starts, in order and with overlaps, from one pass over the prompt."""
    if len(patterns) <= 1:
        return {pattern: list(iter_starts(prompt, pattern, 0, len(prompt))) for pattern in patterns}
    starts: dict[Symbols, list[int]] = {pattern: [] for pattern in patterns}
    if all(len(pattern) == 1 for pattern in patterns):
        by_symbol = {pattern[0]: found for pattern, found in starts.items()}
        for position in _positions(prompt, by_symbol):
            by_symbol[prompt[position]].append(position)
        return starts
    pattern_set = PatternSet(patterns)
    for position in pattern_set.candidates(prompt):
        for pattern in pattern_set.at(prompt, position):
            starts[pattern].append(position)
    return starts
