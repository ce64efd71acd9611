"""Tools as Kimi-K2.5 was trained to read them: each function's JSON Schema, declared in a dialect of TypeScript."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from inlaid.families import InputError

_BOUNDS = {
    "string": ("maxLength", "minLength", "pattern"),
    "number": ("maximum", "minimum"),
    "integer": ("maximum", "minimum"),
    "array": ("maxItems", "minItems"),
}
_SCALARS: dict[str, Any] = {"string": str, "number": int | float, "integer": int, "boolean": bool}
_NAMES = {name: name for name in (*_SCALARS, "null")} | {"integer": "number", "object": "{}", "array": "Array<any>"}


def in_order(value: Any) -> Any:
    """JSON data with the keys of every object sorted."""
    if isinstance(value, Mapping):
        return {key: in_order(value[key]) for key in sorted(value)}
    return [in_order(member) for member in value] if isinstance(value, list) else value


def declarations(tools: Sequence[Any]) -> str:
    """Empty where the dialect cannot say what a schema does. The template then writes JSON, as it does for Moonshot."""
    try:
        declared = [_Function(tool["function"]).text() for tool in tools if tool["type"] == "function"]
    except (AttributeError, LookupError, TypeError, ValueError):
        return ""
    if declared and len(declared) < len(tools):
        raise InputError("invalid_option", "tools mixes functions with other types, which this model would not see")
    return "# Tools\n\n## functions\nnamespace functions {\n" + "\n".join(declared) + "\n}\n" if declared else ""


def _comment(text: str | None, indent: str = "") -> str:
    return "".join(f"{indent}// {line}\n" if line else "\n" for line in text.split("\n")) if text else ""


def _form(schema: Any) -> str:
    """What decides how a schema is written: a keyword, a list of types, or else its one type."""
    if isinstance(schema, bool) or schema == {}:
        return "null" if schema is False else "any"
    form = next((key for key in ("$ref", "anyOf", "enum") if key in schema), None) or schema["type"]
    return "types" if isinstance(form, list) else form


def _notes(schema: Any, indent: str) -> str:
    """The comment lines above a type."""
    if isinstance(schema, bool):
        return ""
    bounds = ", ".join(f"{key}: {schema[key]}" for key in _BOUNDS.get(_form(schema), ()) if key in schema)
    return _comment(schema.get("description"), indent) + (f"{indent}// {bounds}\n" if bounds else "")


def _choices(schema: Mapping[str, Any]) -> str:
    given = schema.get("type", "null")
    types = [name for name in (given if isinstance(given, list) else [given]) if name != "null"]
    kind = _SCALARS.get(types[0], object) if types else object
    if len(types) > 1 or not all(value is None or isinstance(value, kind) for value in schema["enum"]):
        raise ValueError("an enum has values of several types")
    return " | ".join(f'"{value}"' if isinstance(value, str) else str(value) for value in schema["enum"])


class _Function:
    def __init__(self, function: Mapping[str, Any]) -> None:
        self.function = function
        self.definitions: dict[str, Any] = {}
        self.recursive = False

    def text(self) -> str:
        parameters = self.function.get("parameters") or {}
        argument, interfaces = self._object(parameters, ""), ""
        named = list(self.definitions.items())
        if self.recursive:
            fields = [self._field(name, parameters, "  ") for name in parameters.get("properties", {})]
            argument, interfaces = "parameters", f"interface parameters {self._braces(fields, '')}\n"
        for name, schema in named:
            interfaces += f"{_comment(schema.get('description'))}interface {name} {self._type(schema, '')}\n"
        name, comment = self.function.get("name", "function"), _comment(self.function.get("description"))
        return f"{interfaces}{comment}type {name} = (_: {argument}) => any;"

    def _type(self, schema: Any, indent: str) -> str:
        match form := _form(schema):
            case "$ref":
                return self._reference(schema["$ref"])
            case "anyOf":
                return " | ".join(self._type(choice, indent) for choice in schema["anyOf"])
            case "enum":
                return _choices(schema)
            case "types":
                return " | ".join(_NAMES[name] for name in schema["type"])
            case "object":
                return self._object(schema, indent)
            case "array":
                item, inner = schema.get("items") or {}, indent + "  "
                if notes := _notes(item, inner):
                    return f"Array<\n{notes}{inner}{self._type(item, inner)}\n{indent}>"
                return f"Array<{self._type(item, indent)}>"
        return _NAMES.get(form, form)

    def _reference(self, target: str) -> str:
        if target == "#":
            self.recursive = True
            return "parameters"
        name = target.rpartition("/")[2]
        if not (target.startswith("#/$defs/") and name in self.definitions):
            raise ValueError("a reference leads outside the schema's $defs")
        return name

    def _object(self, schema: Mapping[str, Any], indent: str) -> str:
        """Required fields come first."""
        self.definitions |= schema.get("$defs") or {}
        inner, required, others = indent + "  ", schema.get("required", ()), schema.get("additionalProperties")
        rest = "never" if others is False else others is not None and self._type(others, inner)
        fields = {name: self._field(name, schema, inner) for name in schema.get("properties", {})}
        lines = [fields[name] for name in sorted(fields, key=lambda name: name not in required)]
        return self._braces([*lines, f"{inner}[k: string]: {rest}"] if rest else lines, indent)

    def _field(self, name: str, parent: Mapping[str, Any], indent: str) -> str:
        schema, mark = parent["properties"][name], "" if name in parent.get("required", ()) else "?"
        notes, default = _notes(schema, indent), None if isinstance(schema, bool) else schema.get("default")
        if default is not None:
            spelled = default if isinstance(default, int | float) else json.dumps(default, ensure_ascii=False)
            notes += f"{indent}// Default: {spelled}\n"
        return f"{notes}{indent}{name}{mark}: {self._type(schema, indent)}"

    @staticmethod
    def _braces(fields: Sequence[str], indent: str) -> str:
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}" if fields else "{}"
