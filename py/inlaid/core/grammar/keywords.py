"""Reads a JSON Schema: checks its keywords, follows its references, and tells which values it could allow."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, Literal, TypeAlias, get_args
from urllib.parse import unquote

from inlaid.core.validation import Positive, Whole, conform, show
from inlaid.errors import InputError

Schema: TypeAlias = Mapping[str, Any]
Kind = Literal["object", "array", "string", "number", "integer", "boolean", "null"]
KINDS: Sequence[str] = get_args(Kind)

# The keywords that are enforced, by the kind of value that they bear on, with the form of each.
BY_KIND: Mapping[str, Mapping[str, Any]] = {
    "object": {
        "properties": Mapping[str, Any],
        "required": Sequence[str],
        "additionalProperties": Any,
        "propertyNames": Any,
        "minProperties": Whole,
        "maxProperties": Whole,
    },
    "array": {
        "items": Any,
        "prefixItems": Sequence[Any],
        "additionalItems": Any,
        "minItems": Whole,
        "maxItems": Whole,
        "uniqueItems": bool,
    },
    "string": {"minLength": Whole, "maxLength": Whole, "pattern": str, "format": str},
    "number": dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], float)
    | {"multipleOf": Positive},
}
_FORMS = {name: form for forms in BY_KIND.values() for name, form in forms.items()} | {
    "type": Kind | Sequence[Kind],
    "const": Any,
    "$ref": str,
    **dict.fromkeys(["enum", "allOf", "anyOf", "oneOf"], Sequence[Any]),
}
_ANNOTATIONS = {"$schema", "$comment", "$defs", "definitions", "title", "description", "default", "example", "examples"}
_ANNOTATIONS |= {"deprecated", "readOnly", "writeOnly", "discriminator"}
_FALSE: Schema = {"type": []}


def unsupported(keyword: str, when: str = "") -> InputError:
    problem = f"the schema's keyword {show(keyword)} cannot be enforced{when and ' '}{when}: leave it out"
    return InputError("unsupported_schema", problem, {"keyword": keyword})


def gather(root: Any, schemas: Sequence[Any]) -> list[Schema]:
    """`schemas`, and those that they bring in with `$ref` and `allOf`. A value must fit them all."""
    found: dict[int, Schema] = {}
    waiting = list(schemas)
    for schema in waiting:
        schema = _FALSE if schema is False else schema
        if schema is not True and id(schema) not in found:
            found[id(schema)] = _checked(schema, root)
            waiting += schema.get("allOf", ())
            if "$ref" in schema:
                waiting.append(_referred(root, schema["$ref"]))
    return list(found.values())


def given(schemas: Sequence[Schema], keyword: str) -> list[Any]:
    return [schema[keyword] for schema in schemas if keyword in schema]


def kind_of(value: Any) -> str:
    kinds = {dict: "object", list: "array", str: "string", float: "number", int: "integer", bool: "boolean"}
    return kinds.get(type(value), "null")


def kinds(schemas: Sequence[Schema]) -> set[str]:
    allowed = set(KINDS)
    for names in given(schemas, "type"):
        named = {names} if isinstance(names, str) else set(names)
        allowed &= named | {"integer"} if "number" in named else named
    return allowed


def listed(schemas: Sequence[Schema]) -> list[Any] | None:
    """The values that `enum`, `const` and `type` leave, or None if the schemas list none."""
    if not (lists := given(schemas, "enum") + [[value] for value in given(schemas, "const")]):
        return None
    allowed, others = kinds(schemas), [set(map(_identity, values)) for values in lists[1:]]
    distinct = {_identity(value): value for value in lists[0] if kind_of(value) in allowed}
    return [value for key, value in distinct.items() if all(key in other for other in others)]


def members(schemas: Sequence[Schema], name: str) -> list[Any]:
    """The schemas for an object's property."""
    return [schema.get("properties", {}).get(name, schema.get("additionalProperties", True)) for schema in schemas]


def required(schemas: Sequence[Schema]) -> list[str]:
    return list(dict.fromkeys(name for names in given(schemas, "required") for name in names))


def exclusive(root: Any, branches: Sequence[Sequence[Schema]]) -> bool:
    """Whether it is plain that no value fits two of the branches, as in a union that a tag tells apart."""

    def apart(one: Sequence[Schema], other: Sequence[Schema], depth: int) -> bool:
        ours, theirs = listed(one), listed(other)
        if ours is not None and theirs is not None:
            return not set(map(_identity, ours)) & set(map(_identity, theirs))
        if (shared := kinds(one) & kinds(other)) != {"object"} or not depth:
            return not shared
        names = required([*one, *other])
        return any(apart(gather(root, members(one, n)), gather(root, members(other, n)), depth - 1) for n in names)

    return all(apart(one, other, 1) for one, other in combinations(branches, 2))


def _identity(value: Any) -> Any:
    """Equal for equal JSON values. To Python, true equals 1."""
    if isinstance(value, dict):
        return frozenset((name, _identity(member)) for name, member in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else repr(value)


def _checked(schema: Any, root: Any) -> Schema:
    if not isinstance(schema, dict):
        raise InputError("invalid_option", f"a schema must be a mapping, true or false, not {show(schema)}")
    for keyword, value in schema.items():
        if keyword in _FORMS:
            conform(value, _FORMS[keyword], f"the schema's {keyword}")
        elif not (keyword in _ANNOTATIONS or keyword.startswith("x-") or (keyword == "$id" and schema is root)):
            raise unsupported(keyword)
    return schema


def _referred(root: Any, reference: str) -> Any:
    start, *path = unquote(reference).split("/")
    if start != "#":
        raise unsupported("$ref", f"for {show(reference)}, which is not a path within the schema")
    schema = root
    for step in path:
        name = step.replace("~1", "/").replace("~0", "~")
        try:
            schema = schema[int(name) if isinstance(schema, list) else name]
        except (LookupError, TypeError, ValueError):
            raise InputError("invalid_option", f"the schema's $ref {show(reference)} leads nowhere") from None
    return schema
