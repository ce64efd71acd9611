"""Chat templates, rendered as transformers renders them, in jinja2's sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from inlaid.errors import InlaidError, InputError

_PROBE = "probe0text"


class _Generation(Extension):
    """`{% generation %}` marks a reply for training. Its body is rendered as if the tag were not there."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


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


class Template:
    def __init__(self, source: str) -> None:
        self.source = source
        try:
            self._template = _environment.from_string(source)
        except TemplateError as error:
            raise InlaidError("model_format", f"the model's chat template is not valid: {error}") from None
        self._variables: set[str] | None = None
        self._takes_parts: dict[str, bool] = {}

    @property
    def variables(self) -> set[str]:
        """The arguments that the template reads."""
        if self._variables is None:
            self._variables = meta.find_undeclared_variables(_environment.parse(self.source))
        return self._variables

    def render(self, messages: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any]) -> str:
        try:
            return self._template.render({"tools": None, "documents": None, **arguments, "messages": messages})
        except (TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError("template", f"the model's chat template refused the conversation: {error}") from None

    def takes_parts(self, role: str, arguments: Mapping[str, Any]) -> bool:
        """Whether a role's content goes in as a list of parts. Given the wrong form, a template drops or mangles it."""
        if role not in self._takes_parts:
            shown = self._try(role, lambda text: [{"type": "text", "text": text}], arguments)
            fine = shown is not None and _PROBE in shown and f"'{_PROBE}'" not in shown
            plain = None if fine else self._try(role, str, arguments)
            if plain is not None and _PROBE not in plain:
                raise InputError("template", f"the model's chat template leaves out messages with the role {role!r}")
            self._takes_parts[role] = fine
        return self._takes_parts[role]

    def _try(self, role: str, form: Any, arguments: Mapping[str, Any]) -> str | None:
        roles = {"system": ["system", "user"], "user": ["user"]}.get(role, ["user", role])
        messages = [{"role": name, "content": form(_PROBE if name == role else "-")} for name in roles]
        try:
            return self.render(messages, {**arguments, "add_generation_prompt": False})
        except InputError:
            return None
