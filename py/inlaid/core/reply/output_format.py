"""What a call asks its reply to be: free text, text that fits a constraint, or calls of its tools."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from inlaid.core.family.markup import CallSyntax
from inlaid.core.reply.options import Sampling
from inlaid.core.request.messages import plain_data
from inlaid.core.validation import conform, refuse_unknown, show
from inlaid.errors import InlaidError, InputError

LARGEST = 100_000  # characters of JSON in the schemas or choices that are enforced

_NAME = re.compile(r"[\w.:/-]{1,128}")
_ANY_OBJECT = {"type": "object"}
_NO_ARGUMENTS = {"type": "object", "properties": {}}


class OutputFormat(NamedTuple):
    """Schemas are kept as JSON text, so that a form is the key of its compiled grammar."""

    kind: Literal["", "response_format", "choices", "regex"] = ""  # what constrains the text
    source: str = ""
    tools: bool = False  # whether the reply may call one
    must_call: bool = False
    parallel: bool = True
    syntax: CallSyntax = CallSyntax()
    enforced_tools: str = ""  # each tool's name and schema, unless the model may write its calls freely

    @property
    def enforced(self) -> bool:
        return bool(self.kind or self.enforced_tools)

    @property
    def free_text(self) -> bool:
        return not (self.kind or self.must_call)


def read_format(options: Sampling, syntax: CallSyntax | None) -> OutputFormat:
    """A model with no `syntax` of its own calls a tool only when it must, in one that the grammar dictates."""
    given = {"response_format": _schema(options.response_format), "choices": options.choices, "regex": options.regex}
    kinds: Any = [name for name, value in given.items() if value is not None]
    if len(kinds) > 1:
        raise InputError("invalid_option", f"{' and '.join(kinds)} exclude each other")
    if options.choices is not None and not (options.choices and all(options.choices)):
        raise InputError("invalid_option", "choices must be one string or more, none of them empty")
    form = OutputFormat(kinds[0], _json(given[kinds[0]], kinds[0])) if kinds else OutputFormat()

    tools = functions(options)
    choice, name = _tool_choice(options.tool_choice)
    if choice == "required" and not tools:
        raise InputError("invalid_option", "tool_choice asks for a call, and there are no tools")
    if name is not None:
        refuse_unknown([name], tools, "tool in tool_choice:", "invalid_option")
        tools = {name: tools[name]}
    if not tools or choice == "none" or (choice == "auto" and not syntax):
        return form
    parallel = options.parallel_tool_calls and syntax is not None and name is None
    form = form._replace(tools=True, must_call=choice == "required", parallel=parallel, syntax=syntax or form.syntax)
    if form.must_call:
        form = form._replace(kind="", source="")
    strict = [name for name, tool in tools.items() if form.must_call or tool.get("strict")]
    if not (strict or form.kind or not parallel):
        return form
    schemas = [(name, parameters(tool) if name in strict else _ANY_OBJECT) for name, tool in tools.items()]
    _json(schemas, "tools")
    return form._replace(enforced_tools=json.dumps([(name, _json(schema, name)) for name, schema in schemas]))


def functions(options: Sampling) -> dict[str, Mapping[str, Any]]:
    """The tools' definitions by name."""
    found: dict[str, Mapping[str, Any]] = {}
    for index, tool in enumerate(options.tools):
        conform(tool.get("type"), Literal["function"], f"tools[{index}].type")
        function = conform(tool.get("function"), Mapping[str, Any], where := f"tools[{index}].function")
        conform(function.get("parameters"), Mapping[str, Any] | None, f"{where}.parameters")
        name = conform(function.get("name"), str, f"{where}.name")
        if not _NAME.fullmatch(name) or name in found:
            problem = f"{where}.name must be unique, and up to 128 letters, digits and _.:/-, not {show(name)}"
            raise InputError("invalid_option", problem)
        found[name] = function
    return found


def parameters(function: Mapping[str, Any]) -> Any:
    return function.get("parameters") or _NO_ARGUMENTS


def parse(text: str, response_format: Any) -> Any:
    """A finished reply's value."""
    if not _is_pydantic(response_format):
        return json.loads(text)
    try:
        return response_format.model_validate_json(text)
    except ValueError as error:  # validators written in Python are not in the schema
        raise InlaidError(
            "invalid_reply", f"the reply fits the schema, but not its class: {error}", {"text": text}
        ) from error


def _is_pydantic(response_format: Any) -> bool:
    return isinstance(response_format, type) and hasattr(response_format, "model_json_schema")


def _schema(response_format: Any) -> Any:
    if response_format is None:
        return None
    if _is_pydantic(response_format):
        return response_format.model_json_schema()
    fields = conform(response_format, Mapping[str, Any], "response_format")
    kind = conform(fields.get("type"), Literal["text", "json_object", "json_schema"], "response_format.type")
    known = ["type", "json_schema"] if kind == "json_schema" else ["type"]
    refuse_unknown(fields, known, "key in response_format:", "invalid_option")
    if kind != "json_schema":
        return _ANY_OBJECT if kind == "json_object" else None
    inner = conform(fields.get("json_schema"), Mapping[str, Any], where := "response_format.json_schema")
    conform(inner.get("schema"), Mapping[str, Any] | bool, f"{where}.schema")
    refuse_unknown(inner, ["schema", "name", "description", "strict"], f"key in {where}:", "invalid_option")
    return inner["schema"]


def _tool_choice(choice: Any) -> tuple[str, str | None]:
    if not isinstance(choice, Mapping):
        return conform(choice, Literal["auto", "none", "required"] | Mapping[str, Any], "tool_choice"), None
    conform(choice.get("type"), Literal["function"], "tool_choice.type")
    function = conform(choice.get("function"), Mapping[str, Any], "tool_choice.function")
    return "required", conform(function.get("name"), str, "tool_choice.function.name")


def _json(value: Any, where: str) -> str:
    try:
        text = json.dumps(plain_data(value, where), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        text.encode()
    except ValueError as error:
        problem = error.message if isinstance(error, InputError) else "it has a lone surrogate, NaN or an infinity"
        raise InputError("invalid_option", f"{where} must be JSON: {problem}") from None
    if len(text) > LARGEST:
        problem = f"{where} has {len(text):,} characters as JSON, above the limit of {LARGEST:,}"
        raise InputError("limit", problem, {"limit": "grammar", "allowed": LARGEST, "found": len(text)})
    return text
