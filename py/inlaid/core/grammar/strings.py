"""How strings and constants are written in a notation."""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from inlaid.core.family.markup import Notation
from inlaid.core.grammar.automaton import Automaton
from inlaid.core.grammar.expressions import (
    EVERY,
    Expression,
    Ranges,
    Span,
    chain,
    characters,
    choice,
    complement,
    repeat,
)
from inlaid.core.grammar.formats import FORMATS
from inlaid.core.grammar.keywords import Schema, given, unsupported
from inlaid.core.grammar.patterns import Spell, pattern
from inlaid.core.validation import show

WORD_CHARACTER = r"[\w.-]"

_ESCAPED = '"\\\b\f\n\r\t'
_CODE_POINT = r"\\u(?!00[01]|[dD][89a-fA-F])[0-9a-fA-F]{4}"
_SURROGATES = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"


def in_json(ranges: Ranges) -> Expression:
    """One character within a JSON string. Each has one spelling, so that equal strings have equal texts."""
    plain = complement([*complement(ranges), (0, 31), (34, 34), (92, 92)])
    escapes = [json.dumps(sign)[2] for sign in _ESCAPED if any(low <= ord(sign) <= high for low, high in ranges)]
    return choice(characters(plain), chain("\\", choice(*escapes)))


@cache
def _any_in_json() -> Expression:
    """Models also write characters by number, and to refuse that after the backslash would garble them."""
    return choice(in_json(EVERY), pattern(rf"\\/|{_CODE_POINT}|{_SURROGATES}", Automaton()))


def contents(
    schemas: Sequence[Schema], automaton: Automaton, spell: Spell, character: Expression, span: Span
) -> Expression:
    """A string that fits the schemas, without its quotes."""
    tests = [pattern(source, automaton, spell, search=True) for source in given(schemas, "pattern")]
    for name in given(schemas, "format"):
        if name not in FORMATS:
            raise unsupported("format", f"for {show(name)}; the known formats are {', '.join(FORMATS)}")
        tests.append(pattern(FORMATS[name], automaton, spell))
    least, most = max(given(schemas, "minLength"), default=0), min(given(schemas, "maxLength"), default=None)
    text = repeat(character, least, most, span)
    for test in tests:
        text = automaton.filtered(test, text, span=span)
    return text


def string(schemas: Sequence[Schema], automaton: Automaton, notation: Notation) -> Expression:
    span: Span = "bounded" if given(schemas, "maxLength") else "open"
    if notation.quote == '"':
        return chain('"', contents(schemas, automaton, in_json, _any_in_json(), span), '"')
    text = contents(schemas, automaton, characters, characters(EVERY), span)
    return chain(notation.quote, automaton.without(notation.string_end, text, span), notation.quote)


def key(name: str, notation: Notation) -> str:
    """A key, without what the notation puts around it. One that is no plain word is quoted in any notation."""
    quoted = json.dumps(name, ensure_ascii=False)
    return quoted[1:-1] if notation.key[0] == '"' else name if re.fullmatch(f"{WORD_CHARACTER}+", name) else quoted


def constant(value: Any, notation: Notation, nested: Notation) -> str:
    if isinstance(value, dict):
        return "{" + pairs(value, nested, nested) + "}"
    if isinstance(value, list):
        return "[" + nested.comma.join(constant(item, nested, nested) for item in value) + "]"
    if isinstance(value, str) and notation.quote != '"':
        return notation.quote + value + notation.quote
    if value is None or isinstance(value, bool):
        return notation.words[(True, False, None).index(value)]
    return json.dumps(value, ensure_ascii=False)


def pairs(value: dict[str, Any], notation: Notation, nested: Notation) -> str:
    return notation.comma.join(
        key(name, notation).join(notation.key) + constant(member, notation, nested) + notation.after_value
        for name, member in value.items()
    )
