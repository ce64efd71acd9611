"""From a JSON Schema to an expression. Every text of the expression fits the schema, but not the other way round.

White space is fixed, properties come in the schema's order, and no property is invented where the schema lists its own.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from inlaid.core.family.markup import Notation
from inlaid.core.grammar import numbers, strings
from inlaid.core.grammar.automaton import Automaton, too_complex
from inlaid.core.grammar.expressions import (
    EMPTY,
    EVERY,
    NOTHING,
    Expression,
    Lazy,
    Span,
    chain,
    characters,
    choice,
    optional,
    repeat,
)
from inlaid.core.grammar.keywords import (
    BY_KIND,
    KINDS,
    Schema,
    exclusive,
    gather,
    given,
    kinds,
    listed,
    members,
    required,
    unsupported,
)
from inlaid.core.grammar.patterns import pattern

JSON = Notation()
DEEPEST = 16  # lists and objects within each other
_DEEPEST_FREE = 8  # the same, inside a value that has no schema
_WORDS, _OTHERS = {"type": ["string", "boolean", "null"]}, {"type": ["number", "array", "object"]}

Settled = frozenset[tuple[int, str]]  # the unions, each a schema's id and a keyword, whose branch has been chosen


class Compiler:
    """`nested` is the notation of whatever is inside a list or an object."""

    def __init__(self, root: Any, automaton: Automaton, nested: Notation = JSON) -> None:
        self.root, self.automaton, self.nested = root, automaton, nested
        self._made: dict[Any, Expression] = {}

    def value(self) -> Expression:
        return self._value([self.root], self.nested, DEEPEST)

    def arguments(self, notation: Notation) -> Expression:
        """An object's properties in a notation of their own, with no braces."""
        return self._value([self.root], notation, DEEPEST, bare=True)

    def _value(
        self, stated: Sequence[Any], notation: Notation, depth: int, settled: Settled = frozenset(), bare: bool = False
    ) -> Expression:
        schemas = [schema for schema in gather(self.root, stated) if schema]
        self.automaton.spend(10 + 5 * sum(map(len, schemas)))
        depth = depth if schemas else min(depth, _DEEPEST_FREE)
        key = (*map(id, schemas), notation, depth, settled, bare)
        if key not in self._made:
            self._made[key] = self._union(schemas, notation, depth, settled, bare)
        return self._made[key]

    def _union(self, schemas: list[Schema], notation: Notation, depth: int, settled: Settled, bare: bool) -> Expression:
        """Each branch of a union is compiled together with the schemas around it."""
        for schema in schemas:
            for keyword in ("anyOf", "oneOf"):
                if keyword in schema and (id(schema), keyword) not in settled:
                    if len(settled) > DEEPEST:
                        raise too_complex()
                    branches = [gather(self.root, [*schemas, branch]) for branch in schema[keyword]]
                    self.automaton.spend(5 * sum(len(own) for branch in branches for own in branch))
                    if keyword == "oneOf":
                        self.automaton.spend(10 * len(branches) ** 2)
                        if not exclusive(self.root, branches):
                            raise unsupported("oneOf", "where a value could fit two branches, as anyOf allows")
                    settled |= {(id(schema), keyword)}
                    return choice(*[self._value(branch, notation, depth, settled, bare) for branch in branches])
        self.automaton.spend(3 * sum(map(len, given(schemas, "enum"))))
        if (values := self._constants(schemas, depth)) is None:
            return self._typed(schemas, notation, depth, bare)
        if bare:
            return choice(*[strings.pairs(v, notation, self.nested) for v in values if isinstance(v, dict)])
        return choice(*[strings.constant(value, notation, self.nested) for value in values])

    def _constants(self, schemas: list[Schema], depth: int) -> list[Any] | None:
        """The listed values that fit the other keywords too."""
        values = listed(schemas)
        if values and any(given(schemas, keyword) for keywords in BY_KIND.values() for keyword in keywords):
            rest = choice(*[self._of_kind(kind, schemas, self.nested, depth) for kind in kinds(schemas)])
            return [
                value
                for value in values
                if self.automaton.matches(rest, strings.constant(value, self.nested, self.nested))
            ]
        return values

    def _typed(self, schemas: list[Schema], notation: Notation, depth: int, bare: bool) -> Expression:
        allowed = kinds(schemas)
        if bare:
            return self._properties(schemas, notation, depth - 1) if "object" in allowed else NOTHING
        if not given(schemas, "type"):  # whoever lists properties means an object
            allowed = {kind for kind, names in BY_KIND.items() if any(given(schemas, n) for n in names)} or allowed
        if "number" in allowed:
            allowed -= {"integer"}
        return choice(*[self._of_kind(kind, schemas, notation, depth) for kind in KINDS if kind in allowed])

    def _of_kind(self, kind: str, schemas: list[Schema], notation: Notation, depth: int) -> Expression:
        if kind == "object":
            return chain("{", self._properties(schemas, self.nested, depth - 1), "}") if depth else NOTHING
        if kind == "array":
            return chain("[", self._items(schemas, depth - 1), "]") if depth else NOTHING
        if kind in ("boolean", "null"):
            return choice(*notation.words[:2]) if kind == "boolean" else chain(notation.words[2])
        limits = {name: given(schemas, name) for name in BY_KIND["string" if kind == "string" else "number"]}
        if (key := (kind, notation, repr(limits))) not in self._made:
            is_text = kind == "string"
            self.automaton.spend(30 if is_text else 200)
            self._made[key] = (
                strings.string(schemas, self.automaton, notation)
                if is_text
                else numbers.number(limits, kind != "number")
            )
        return self._made[key]

    def _items(self, schemas: list[Schema], depth: int) -> Expression:
        least, most = max(given(schemas, "minItems"), default=0), min(given(schemas, "maxItems"), default=None)
        shapes, comma = [_tuple_and_rest(schema) for schema in schemas], self.nested.comma
        fixed, rest = max((len(own) for own, _ in shapes), default=0), [rest for _, rest in shapes]
        if any(given(schemas, "uniqueItems")) and (most is None or most > 1):
            return self._distinct(rest, fixed, least, most, depth)

        # A tuple is written whole, and goes on only if the schema says what comes next.
        later = self._value(rest, self.nested, depth)
        stated = [[own[n] if n < len(own) else other for own, other in shapes] for n in range(fixed)]
        first = [self._value(own, self.nested, depth) for own in stated] or [later]
        if fixed and all(schema is True for schema in rest):
            most = max(fixed, least) if most is None else min(most, max(fixed, least))
        if NOTHING in first:
            first, later = first[: first.index(NOTHING)], NOTHING
        if not (first := first[:most]):
            return NOTHING if least else EMPTY
        span: Span = "open" if most is None else "bounded"
        more = repeat(chain(comma, later), max(least - len(first), 0), most and most - len(first), span)
        items = chain(first[0], *[chain(comma, item) for item in first[1:]], more)
        return items if least or fixed else optional(items)

    def _distinct(self, stated: list[Any], fixed: int, least: int, most: int | None, depth: int) -> Expression:
        """A list of listed values, in any order, with none twice."""
        schemas = gather(self.root, stated)
        values = self._constants(schemas, depth)
        if values is None or fixed or given(schemas, "anyOf") or given(schemas, "oneOf"):
            raise unsupported("uniqueItems", "unless the items are an enum")
        texts = [strings.constant(value, self.nested, self.nested) for value in values]
        most = len(texts) if most is None else min(most, len(texts))

        def after(*taken: str) -> Expression:
            left = [text for text in texts if text not in taken] if len(taken) < most else []
            more = choice(*[chain(text, Lazy(partial(after, *taken, text))) for text in left])
            return choice(EMPTY if len(taken) >= least else NOTHING, chain(self.nested.comma if taken else "", more))

        return after() if least <= most else NOTHING

    def _properties(self, schemas: list[Schema], notation: Notation, depth: int) -> Expression:
        needed = required(schemas)
        names = list(dict.fromkeys([*(name for own in given(schemas, "properties") for name in own), *needed]))
        least, most = (
            max(given(schemas, "minProperties"), default=0),
            min(given(schemas, "maxProperties"), default=None),
        )
        if least > max(len(needed), 1):
            raise unsupported("minProperties", "above 1 and the number of required properties")
        if most is not None and most < len(names):
            raise unsupported("maxProperties", "below the number of listed properties")

        def pair(name: Expression | str, stated: list[Any]) -> Expression:
            value = self._value(stated, notation, depth) if notation.quote else self._unquoted(stated, notation, depth)
            return chain(notation.key[0], name, notation.key[1], value, notation.after_value)

        texts, keys = [strings.key(name, notation) for name in names], self._keys(schemas, notation)
        room, others = most and most - len(names), given(schemas, "additionalProperties")
        invented = not given(schemas, "properties") or any(isinstance(other, dict) for other in others)
        free = (
            pair(self.automaton.filtered(keys, choice(*texts), False, "open"), others)
            if invented and room != 0
            else NOTHING
        )
        # Built from the end: `following` comes after some property, and `opening` where there is none yet.
        span: Span = "open" if most is None else "bounded"
        following = repeat(chain(notation.comma, free), 0, room, span)
        more = repeat(chain(notation.comma, free), 0, room and room - 1, span)
        opening = choice(chain(free, more), NOTHING if least else EMPTY)
        for name, text in zip(reversed(names), reversed(texts), strict=True):
            fits = not given(schemas, "propertyNames") or self.automaton.matches(keys, text)
            own = pair(text, members(schemas, name)) if fits else NOTHING
            if name in needed:
                opening, following = chain(own, following), chain(notation.comma, own, following)
            else:
                opening, following = (
                    choice(chain(own, following), opening),
                    chain(optional(notation.comma, own), following),
                )
        return opening

    def _unquoted(self, stated: list[Any], notation: Notation, depth: int) -> Expression:
        """Where strings have no quotes, one that would be read back as a number, a list or an object is left out."""
        words, others = (self._value([*stated, kind], notation, depth) for kind in (_WORDS, _OTHERS))
        if others is NOTHING:
            return words
        alike = pattern(r"\s*(-?\d[\d.eE+-]*\s*|[\[{][^]*)", self.automaton)
        return choice(others, self.automaton.filtered(words, alike, False, "open"))

    def _keys(self, schemas: list[Schema], notation: Notation) -> Expression:
        """The keys that an object may have."""
        rules = gather(self.root, given(schemas, "propertyNames"))
        if given(rules, "anyOf") or given(rules, "oneOf"):
            raise unsupported("propertyNames", "with a union")
        if "string" not in kinds(rules):
            return NOTHING
        if notation.key[0] == '"':
            keys = strings.contents(rules, self.automaton, strings.in_json, strings.in_json(EVERY), "")
        else:
            character = pattern(strings.WORD_CHARACTER, self.automaton)
            keys = strings.contents([*rules, {"minLength": 1}], self.automaton, characters, character, "")
        if (names := listed(rules)) is None:
            return keys
        return self.automaton.filtered(
            choice(*[strings.key(name, notation) for name in names if isinstance(name, str)]), keys
        )


def _tuple_and_rest(schema: Schema) -> tuple[Sequence[Any], Any]:
    """The schemas of a list's first items, and of the others. Draft 7 spells them differently."""
    if isinstance(schema.get("items"), list):
        return schema["items"], schema.get("additionalItems", True)
    return schema.get("prefixItems", ()), schema.get("items", True)
