"""Regular expressions over bytes, as a graph whose parts are shared. Nesting is bounded, so JSON is one of them.

The functions here keep one invariant: an expression that matches no text is `NOTHING` itself. So no part of a grammar
is a dead end, and every reply that has begun can be finished.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

Ranges: TypeAlias = tuple[tuple[int, int], ...]  # of code points, in order and apart, with both ends included
# Marks the contents of a string or a list, which may be ended early. It is "open" if the schema sets it no limit.
Span: TypeAlias = Literal["", "bounded", "open"]

LAST = 0x10FFFF
EVERY: Ranges = ((0, LAST),)


class Expression:
    """Expressions are compared by identity."""


@dataclass(frozen=True, eq=False)
class Text(Expression):
    data: bytes


@dataclass(frozen=True, eq=False)
class ByteRange(Expression):
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Chain(Expression):
    parts: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Choice(Expression):
    options: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Repeat(Expression):
    item: Expression
    least: int
    most: int | None
    span: Span


@dataclass(frozen=True, eq=False)
class Filter(Expression):
    """The texts of `source` that `test` matches, or that it does not. `Automaton.filtered` makes one."""

    source: Expression
    test: Expression
    matching: bool
    span: Span


@dataclass(frozen=True, eq=False)
class Lazy(Expression):
    """An expression too large to write out, so only the states that reach it keep it. It is never `NOTHING`."""

    make: Callable[[], Expression]


NOTHING = Choice(())
EMPTY = Chain(())


def chain(*parts: Expression | str) -> Expression:
    kept = [Text(part.encode()) if isinstance(part, str) else part for part in parts if part not in ("", EMPTY)]
    if NOTHING in kept:
        return NOTHING
    return Chain(tuple(kept)) if len(kept) > 1 else kept[0] if kept else EMPTY


def choice(*options: Expression | str) -> Expression:
    kept = [chain(option) for option in options if option is not NOTHING]
    return Choice(tuple(kept)) if len(kept) > 1 else kept[0] if kept else NOTHING


def optional(*parts: Expression | str) -> Expression:
    return choice(chain(*parts), EMPTY)


def repeat(item: Expression, least: int = 0, most: int | None = None, span: Span = "") -> Expression:
    if most is not None and most < least:
        return NOTHING
    if item is NOTHING or most == 0:
        return NOTHING if least else EMPTY
    return Repeat(item, least, most, span)


ANY_BYTES = repeat(ByteRange(0, 255))


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            low, before = merged.pop()
            high = max(high, before)
        merged.append((low, high))
    return tuple(merged)


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    edges = [-1, *(edge for pair in union(ranges) for edge in pair), LAST + 1]
    return tuple((low + 1, high - 1) for low, high in zip(edges[::2], edges[1::2], strict=True) if high - low > 1)


def characters(ranges: Ranges) -> Expression:
    """One character of `ranges`, in UTF-8."""
    whole = complement([*complement(ranges), (0xD800, 0xDFFF)])
    return choice(*(run for low, high in whole for run in _byte_runs(low, high)))


def _byte_runs(low: int, high: int) -> Iterator[Expression]:
    """Split a range of characters until, in each piece, every byte of the encoding has a range of its own."""
    cuts = [0x80, 0x800, 0x10000]  # where the encoding grows by a byte
    if low >= 0x80:
        for size in (1 << 6, 1 << 12, 1 << 18):  # the characters that share all but their last one, two or three bytes
            if low // size != high // size:
                cuts += [low + -low % size, (high + 1) // size * size]
    if cut := next((cut for cut in cuts if low < cut <= high), 0):
        yield from _byte_runs(low, cut - 1)
        yield from _byte_runs(cut, high)
    else:
        yield chain(*map(ByteRange, chr(low).encode(), chr(high).encode()))
