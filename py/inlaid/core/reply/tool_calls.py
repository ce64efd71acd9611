"""Reads tool calls in any family's syntax. It forgives white space, and takes JSON's and Python's values anywhere."""

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from inlaid.core.family.markup import CallSyntax, Notation

_DEEPEST = 48
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_ESCAPES = dict(zip("bfnrt\"'\\/", "\b\f\n\r\t\"'\\/", strict=True))
_TYPES = {dict: "object", list: "array", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_QUOTED = r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'"""

Call = tuple[str, dict[str, Any]]


class Malformed(Exception):
    """The text is no call, or not yet a whole one."""


def read_calls(text: str, syntax: CallSyntax, schemas: Mapping[str, Any], final: bool) -> tuple[list[Call], int]:
    """The calls of the block that `text` begins with, and where it ends. A reply's `final` block need not be closed."""
    reader, calls = _Reader(text, syntax.nested), []
    reader.expect(syntax.block[0])
    while True:
        calls.append(reader.call(syntax, schemas))
        if reader.accept(syntax.block[1]) or (final and reader.take(r"\s*\Z")):
            return calls, reader.at
        reader.expect(syntax.between)


class _Reader:
    def __init__(self, text: str, nested: Notation) -> None:
        self.text, self.at, self.nested = text, 0, nested

    def take(self, form: str) -> re.Match[str] | None:
        if found := re.compile(form, re.DOTALL).match(self.text, self.at):
            self.at = found.end()
        return found

    def need(self, form: str) -> re.Match[str]:
        if not (found := self.take(form)):
            raise Malformed
        return found

    def accept(self, literal: str) -> bool:
        return bool(self.take(_loosely(literal)))

    def expect(self, literal: str) -> None:
        self.need(_loosely(literal))

    def call(self, syntax: CallSyntax, schemas: Mapping[str, Any]) -> Call:
        before, middle, after = syntax.call
        if self.text[self.at :].lstrip().startswith("{"):  # as JSON, its keys may come in any order
            call = self.value(self.nested, 0)
            name, arguments = call.get("name"), call.get("arguments", {})
            arguments = _Reader(arguments, self.nested).whole() if isinstance(arguments, str) else arguments
            if not (isinstance(name, str) and isinstance(arguments, dict)) or call.keys() - {"name", "arguments"}:
                raise Malformed
            return name, arguments
        self.expect(before)
        name = self.need(r"\s*([\w.:/-]+)")[1]
        self.expect(middle)
        return name, self.pairs(syntax.arguments, after, 0, schemas.get(name))

    def pairs(self, notation: Notation, closing: str, depth: int, schema: Any = None) -> dict[str, Any]:
        def pair() -> tuple[str, Any]:
            before, after = (part.replace('"', "") for part in notation.key)
            self.expect(before)
            if (key := self.string(Notation())) is None:
                key = self.need(rf"""\s*([^\n"'{re.escape(after.strip()[0])}]+)""")[1].strip()
            self.expect(after)
            value = self.value(notation, depth) if notation.quote else self.bare(notation, _types(schema, key))
            self.expect(notation.after_value)
            return key, value

        return dict(self.items(pair, notation.comma, closing))

    def items(self, item: Callable[[], Any], comma: str, closing: str) -> list[Any]:
        found = []
        while not self.accept(closing):
            found.append(item())
            if not self.accept(comma):
                self.expect(closing)
                break
        return found

    def value(self, notation: Notation, depth: int) -> Any:
        if depth > _DEEPEST:
            raise Malformed
        if self.accept("{"):
            return self.pairs(self.nested, "}", depth + 1)
        if self.accept("["):
            return self.items(lambda: self.value(self.nested, depth + 1), ",", "]")
        if (text := self.string(notation)) is not None:
            return text
        if word := self.take(rf"\s*({'|'.join(_WORDS)})"):
            return _WORDS[word[1]]
        number = json.loads(self.need(r"\s*-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]+)?")[0].strip())
        if not math.isfinite(number):
            raise Malformed
        return number

    def whole(self) -> Any:
        value = self.value(self.nested, 0)
        self.need(r"\s*\Z")
        return value

    def string(self, notation: Notation) -> str | None:
        for quote in {notation.quote, self.nested.quote} - {'"', ""}:
            if raw := self.take(rf"\s*{re.escape(quote)}(.*?){re.escape(quote)}"):
                return raw[1]
        if not (quoted := self.take(rf"\s*(?:{_QUOTED})")):
            return None
        text = re.sub(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", _unescape, quoted[1] or quoted[2] or "")
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")

    def bare(self, notation: Notation, types: set[str]) -> Any:
        """Where strings have no quotes, only the tool's schema tells "12" from 12."""
        start, end = self.at, re.escape(notation.string_end)
        with suppress(Malformed):
            value = self.value(self.nested, 0)
            kind = _TYPES.get(type(value))
            fits = kind in types or (kind == "integer" and "number" in types) or "string" not in types
            if kind and fits and self.take(rf"\s*(?={end})"):
                return value
        self.at = start
        return self.need(rf"\n?(.*?)\n?(?={end})")[1]


@cache
def _loosely(literal: str) -> str:
    return "".join(r"\s*" + re.escape(sign) for sign in literal if not sign.isspace())


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPES.get(escape[1], escape[0])


def _types(root: Any, name: str) -> set[str]:
    """The types that a parameter's schema mentions. The schema has not been checked, and may be anything."""
    types: set[str] = set()
    waiting, seen = [_member(root, "properties", name) or _member(root, "additionalProperties")], set()
    for schema in waiting:
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        types.update(map(str, _listed(schema, "type")))
        types.update(_TYPES.get(type(value), "string") for value in _listed(schema, "enum"))
        types.update([_TYPES.get(type(schema["const"]), "string")] if "const" in schema else [])
        waiting += [branch for keyword in ("anyOf", "oneOf", "allOf") for branch in _listed(schema, keyword)]
        if isinstance(schema.get("$ref"), str):
            waiting.append(_member(root, *schema["$ref"].split("/")[1:]))
    return types


def _member(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def _listed(schema: Mapping[str, Any], keyword: str) -> list[Any]:
    value = schema.get(keyword, [])
    return list(value) if isinstance(value, list | tuple) else [value]
