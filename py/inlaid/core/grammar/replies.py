"""The grammar of a whole reply: its reasoning, then its text or its tool calls."""

import json
import re
from functools import cache
from typing import Any

from inlaid.core.family.markup import Reasoning
from inlaid.core.grammar.automaton import Automaton
from inlaid.core.grammar.expressions import EMPTY, Expression, chain, choice, optional, repeat
from inlaid.core.grammar.patterns import pattern
from inlaid.core.grammar.schema import DEEPEST, Compiler
from inlaid.core.reply.output_format import OutputFormat
from inlaid.errors import InputError

_INDEX = re.compile("0|[1-9][0-9]{0,8}")
_NEWLINES = repeat(chain("\n"), 0, 2)


def body(form: OutputFormat) -> Expression:
    """What follows any reasoning."""
    automaton = Automaton()
    if not form.tools:
        return _content(form, automaton)
    calls = _calls(form, automaton)
    if form.must_call:
        return calls
    if form.kind:
        return choice(_content(form, automaton), calls)
    return chain(automaton.without(form.syntax.block[0]), optional(calls))


def opening(lead: str, reasoning: Reasoning | None, within: bool) -> Expression:
    """`lead` is what the template writes before a reply. The reply may reason, or starts `within` its reasoning."""
    if not reasoning:
        return chain(lead)
    rest = _reasoning(reasoning.closing)
    return rest if within else chain(lead, optional(reasoning.opening, rest))


@cache
def _reasoning(closing: str) -> Expression:
    return chain(Automaton().without(closing), closing, _NEWLINES)


def _content(form: OutputFormat, automaton: Automaton) -> Expression:
    if form.kind == "choices":
        return choice(*json.loads(form.source))
    if form.kind == "regex":
        return _possible(pattern(json.loads(form.source), automaton), automaton, "no text matches the regex")
    return _possible(Compiler(_schema(form.source), automaton).value(), automaton, _no_value("the schema"))


def _calls(form: OutputFormat, automaton: Automaton) -> Expression:
    syntax = form.syntax
    before, middle, after = syntax.call
    options = []
    for name, schema in json.loads(form.enforced_tools):
        arguments = Compiler(_schema(schema), automaton, syntax.nested).arguments(syntax.arguments)
        options.append(chain(name, middle, _possible(arguments, automaton, _no_value(f"the parameters of {name}"))))
    call = chain(before, choice(*options), after)
    more = repeat(chain(syntax.between, call), span="open") if form.parallel else EMPTY
    return chain(syntax.block[0], call, more, syntax.block[1])


def _no_value(what: str) -> str:
    return f"no value fits {what} within {DEEPEST} levels of nesting"


def _possible(expression: Expression, automaton: Automaton, problem: str) -> Expression:
    """Taking the first step now also refuses, before the reply begins, most of what is too complex to follow."""
    start = automaton.start(expression)
    if not (start.accepts or any(start.edges())):
        raise InputError("unsupported_schema", problem)
    return expression


def _schema(source: str) -> Any:
    """The schema as JavaScript would have passed it: 1.0 is 1, and keys that are numbers come first."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() and abs(value) < 1e21 else value

    def ordered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(sorted(pairs, key=lambda pair: int(pair[0]) if _INDEX.fullmatch(pair[0]) else 10**9))

    return json.loads(source, parse_float=number, object_pairs_hook=ordered)
