"""Chat templates, rendered as transformers renders them, in jinja2's sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from jinja2 import TemplateError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from inlaid.errors import InlaidError, InputError

GENERATION_MARK = "_generation_mark"  # Where it is not given, it is written as nothing.

_PROBE = "probe0text"
# For each place that a message can have, the roles of the shortest conversation with one there.
_SHORTEST = {
    "system": ("system", "user"),
    "user": ("user",),
    "assistant": ("user", "assistant"),
    "tool": ("user", "assistant", "tool"),
    "later system": ("user", "system"),
}


class _Generation(Extension):
    """`{% generation %}` marks a reply for training. Its body stands between two of the argument `GENERATION_MARK`."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        mark = [nodes.Output([nodes.Name(GENERATION_MARK, "load")]) for _ in range(2)]
        return nodes.Scope([mark[0], *body, mark[1]], lineno=line)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Unlike jinja2's own filter, this leaves HTML and the order of keys alone."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


_environment = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols], optimized=False
)
_environment.filters["tojson"] = _to_json
_environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}


class Forms(NamedTuple):
    """The forms of content that a template takes for a role. Given another, it fails, or drops or mangles the text."""

    string: bool
    parts: bool
    no_parts: bool  # an empty list


class Template:
    def __init__(self, source: str) -> None:
        self.source = source
        try:
            self._template = _environment.from_string(source)
        except TemplateError as error:
            raise InlaidError("model_format", f"the model's chat template is not valid: {error}") from None
        self._forms: dict[str, Forms] = {}

    @cached_property
    def variables(self) -> set[str]:
        """The arguments that the template reads."""
        return meta.find_undeclared_variables(_environment.parse(self.source)) - {GENERATION_MARK}

    @cached_property
    def _keys(self) -> set[str]:
        return {dotted or quoted for dotted, quoted in re.findall(r"""\.(\w+)|['"]([\w-]+)(?=['"])""", self.source)}

    def reads(self, key: str) -> bool:
        """Whether the template may read this key of a message."""
        return key in self._keys

    def render(self, messages: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any]) -> str:
        try:
            return self._template.render({"tools": None, "documents": None, **arguments, "messages": messages})
        except (TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError("template", f"the model's chat template refused the conversation: {error}") from None

    def takes(self, role: str, first: bool, arguments: Mapping[str, Any]) -> Forms:
        """Templates often treat a system message apart when it comes `first`."""
        place = "later system" if role == "system" and not first else role
        if place not in self._forms:
            called = "{}" if role == "tool" and self.argument_type(arguments) is str else {}
            contents: tuple[Any, ...] = _PROBE, [{"type": "text", "text": _PROBE}], []
            string, parts, nothing = (self._try(place, content, called, arguments) for content in contents)
            printed = re.search(f"""text['"]: ?['"]{_PROBE}""", parts or "")
            self._forms[place] = Forms(_PROBE in (string or ""), _PROBE in (parts or "") and not printed, bool(nothing))
        return self._forms[place]

    def argument_type(self, arguments: Mapping[str, Any]) -> type[str] | type[dict[str, Any]] | None:
        """The type that a tool call's arguments must have, or None if the template writes both alike."""
        called = {_PROBE: 1}
        mapping, text = (self._try("tool", "-", value, arguments) for value in (called, json.dumps(called)))
        if mapping == text or f"'{_PROBE}'" in (mapping or ""):  # or it prints whatever it is given
            return None
        return str if mapping is None else dict

    def _try(self, place: str, content: Any, call_arguments: Any, arguments: Mapping[str, Any]) -> str | None:
        """The shortest conversation that has a place, with `content` there, or None if the template refuses it."""
        messages: list[dict[str, Any]] = [
            {"role": role, "content": content if place.endswith(role) else self._filler(role, arguments)}
            for role in _SHORTEST.get(place, ("user", place))
        ]
        if place == "tool":
            function = {"name": "f", "arguments": call_arguments}
            messages[1]["tool_calls"] = [{"id": "call00001", "type": "function", "function": function}]
            messages[2]["tool_call_id"] = "call00001"
        try:
            return self.render(messages, {**arguments, "add_generation_prompt": False})
        except InputError:
            return None

    def _filler(self, role: str, arguments: Mapping[str, Any]) -> Any:
        return "-" if self.takes(role, False, arguments).string else [{"type": "text", "text": "-"}]
