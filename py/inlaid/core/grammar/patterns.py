"""Regular expressions in JavaScript's syntax with the `u` flag, which is what JSON Schema specifies."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

from inlaid.core.grammar.automaton import Automaton, too_complex
from inlaid.core.grammar.expressions import (
    EMPTY,
    EVERY,
    LAST,
    Expression,
    Ranges,
    chain,
    characters,
    choice,
    complement,
    repeat,
    union,
)
from inlaid.core.validation import show
from inlaid.errors import InputError

Spell: TypeAlias = Callable[[Ranges], Expression]  # how one character of some ranges is written

LONGEST = 4_000
_DEEPEST = 32

_SPACES = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
_CLASSES: dict[str, Ranges] = {
    "d": ((48, 57),),
    "w": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "s": union([(0x2000, 0x200A), *((ord(space), ord(space)) for space in _SPACES)]),
}
_DOT = complement([(10, 10), (13, 13), (0x2028, 0x2029)])
_CONTROLS = {"0": 0, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class _Group(NamedTuple):
    """A group stays unbuilt until its place is known, because anchors and lookaheads depend on what is around it."""

    options: list[list["Expression | _Group | str"]]  # the strings are "^" and "$"
    looks: str = ""  # "=" or "!" for a lookahead


def pattern(source: str, automaton: Automaton, spell: Spell = characters, search: bool = False) -> Expression:
    """The texts that `source` matches whole, or with `search`, in which it finds a match."""
    if len(source) > LONGEST:
        problem = f"a pattern has {len(source):,} characters, above the limit of {LONGEST:,}"
        raise InputError("limit", problem, {"limit": "pattern", "allowed": LONGEST, "found": len(source)})
    automaton.spend(20 * len(source))
    reader = _Reader(source, automaton, spell)
    whole = reader.group(0)
    if reader.at < len(source):
        raise reader.invalid("an unmatched )")
    margin = reader.anything if search else EMPTY
    return reader.build(whole, margin, margin)


class _Reader:
    def __init__(self, source: str, automaton: Automaton, spell: Spell) -> None:
        self.source, self.at, self.automaton, self.spell = source, 0, automaton, cache(spell)
        self.anything = repeat(spell(EVERY))

    def take(self, form: str) -> re.Match[str] | None:
        if found := re.compile(form, re.DOTALL).match(self.source, self.at):
            self.at = found.end()
        return found

    def invalid(self, problem: str) -> InputError:
        return InputError("invalid_option", f"the pattern {show(self.source)} has {problem}")

    def unsupported(self, feature: str) -> InputError:
        problem = f"the pattern {show(self.source)} has {feature}, which cannot be enforced"
        return InputError("unsupported_schema", problem, {"keyword": "pattern"})

    def group(self, depth: int, looks: str = "") -> _Group:
        if depth > _DEEPEST:
            raise too_complex()
        options: list[list[Expression | _Group | str]] = [[]]
        while self.source[self.at : self.at + 1] not in ("", ")"):
            if self.take(r"\|"):
                options.append([])
            elif anchor := self.take(r"[\^$]"):
                options[-1].append(anchor[0])
            else:
                options[-1].append(self._counted(self._atom(depth)))
        return _Group(options, looks)

    def _atom(self, depth: int) -> Expression | _Group:
        if opened := self.take(r"\((?:\?(?::|P?<\w+>|([=!]))|(?!\?))"):
            group = self.group(depth + 1, opened[1] or "")
            if not self.take(r"\)"):
                raise self.invalid("an unclosed (")
            return group
        if other := self.take(r"\(\?.{0,2}"):
            raise self.unsupported(f"a group that begins {other[0]}")
        if self.take(r"[*+?]|\{\d+(,\d*)?\}"):
            raise self.invalid("a quantifier with nothing to repeat")
        if self.take(r"\["):
            return self.spell(self._class())
        return self.spell(_DOT if self.take(r"\.") else self._character())

    def _counted(self, atom: Expression | _Group) -> Expression | _Group:
        """A lazy quantifier matches the same texts as a greedy one."""
        if not (found := self.take(r"(?:([*+?])|\{(?=,?\d)([0-9]{0,9})(,?)([0-9]{0,9})\})\??")):
            return atom
        sign, low, comma, high = found.groups()
        least, most = _COUNTS[sign] if sign else (int(low or 0), int(high) if high else None if comma else int(low))
        if most is not None and most < least:
            raise self.invalid("a quantifier whose numbers are out of order")
        return repeat(self._build_chain([atom], None, None), least, most)

    def _class(self) -> Ranges:
        negated, ranges = self.take(r"\^"), list[tuple[int, int]]()
        while not self.take(r"\]"):
            first = self._character()
            if _single(first) and self.take(r"-(?!\]|\\[dwsDWS])"):
                first = ((first[0][0], self._character()[0][0]),)
                if first[0][0] > first[0][1]:
                    raise self.invalid("a range that is out of order")
            ranges += first
        return complement(ranges) if negated else union(ranges)

    def _character(self) -> Ranges:
        """A character, or an escape that stands for one or for a class."""
        if named := self.take(r"\\([dwsDWS])"):
            return _CLASSES[named[1]] if named[1].islower() else complement(_CLASSES[named[1].lower()])
        if pair := self.take(r"(?i:\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2}))"):
            code = ord(bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be"))
        elif number := self.take(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]{1,6})\})"):
            code = int(number[1] or number[2] or number[3], 16)
        elif control := self.take(r"\\([tnvfr]|0(?!\d))"):
            code = _CONTROLS[control[1]]
        elif escape := self.take(r"\\[A-Za-z0-9]"):
            raise self.unsupported(f"the escape {escape[0]}")
        elif plain := self.take(r"\\.|[^\\]"):
            code = ord(plain[0][-1])
        else:
            raise self.invalid("an unclosed [, or a backslash at its end")
        if code > LAST:
            raise self.invalid("an escape that is no character")
        return ((code, code),)

    def build(self, group: _Group, before: Expression | None, after: Expression | None) -> Expression:
        """`before` and `after` are what lies between the group and each end of the text, where that is known."""
        return choice(*[self._build_chain(items, before, after) for items in group.options])

    def _build_chain(
        self, items: list[Expression | _Group | str], before: Expression | None, after: Expression | None
    ) -> Expression:
        if items[:1] == ["^"] and before:
            items, before = items[1:], EMPTY
        if items[-1:] == ["$"] and after:
            items, after = items[:-1], EMPTY
        # A group at either end takes the margin inside, since one of its options may be anchored.
        inside = [isinstance(item, _Group) and not item.looks for item in items] or [False]
        parts = [EMPTY if inside[-1] else after or EMPTY]  # from the last to the first
        for index, item in reversed(list(enumerate(items))):
            first, last = index == 0, index == len(items) - 1
            if isinstance(item, str):
                raise self.unsupported(f"a {item} that is not at its edge")
            if isinstance(item, Expression):
                parts.append(item)
            elif not item.looks:
                parts.append(self.build(item, before if first else None, after if last else None))
            elif after:
                test = self.build(item, EMPTY if first and before is EMPTY else None, self.anything)
                parts = [self.automaton.filtered(chain(*parts[::-1]), test, item.looks == "=")]
            else:
                raise self.unsupported("a lookahead inside a group")
        return chain(EMPTY if inside[0] else before or EMPTY, *parts[::-1])


def _single(ranges: Ranges) -> bool:
    return len(ranges) == 1 and ranges[0][0] == ranges[0][1]
