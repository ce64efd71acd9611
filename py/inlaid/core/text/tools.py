"""Earlier tool calls and their results, in the form that a chat template takes them."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from inlaid.core.request.messages import Message, Part, function_of
from inlaid.core.validation import show
from inlaid.errors import InputError


def with_functions(message: Message, change: Callable[[Mapping[str, Any]], Mapping[str, Any]]) -> Message:
    """A message with `change` applied to the name and arguments of each of its calls."""
    if "tool_calls" not in message.extras:
        return message
    calls = [
        {**call, "function": change(call["function"])} if "function" in call else change(call)
        for call in message.extras["tool_calls"]
    ]
    return message._replace(extras={**message.extras, "tool_calls": calls})


def with_arguments_as(kind: type[str] | type[dict[str, Any]], message: Message) -> Message:
    """OpenAI's clients send arguments as JSON text, and transformers' users as a mapping. Many templates need one."""

    def convert(function: Mapping[str, Any]) -> Mapping[str, Any]:
        arguments = function.get("arguments")
        if isinstance(arguments, kind):
            return function
        if kind is str:
            return {**function, "arguments": json.dumps(arguments or {}, ensure_ascii=False)}
        if not isinstance(parsed := _parsed(arguments), dict):
            problem = f"the arguments of a tool call must be a JSON object, not {show(arguments)}"
            raise InputError("invalid_message", f"{message.where}: {problem}")
        return {**function, "arguments": parsed}

    return with_functions(message, convert)


def as_text(messages: Sequence[Message]) -> list[Message]:
    """For a template that knows no tools: calls and results as text, in the Hermes format that many models know.

    Results become a user's turn, which a user's message right after them joins, since roles may have to alternate.
    """
    written: list[Message] = []
    for message, before in zip(messages, [None, *messages], strict=False):
        content, extras = list(message.content), dict(message.extras)
        for function in map(function_of, extras.pop("tool_calls", ())):
            call = {"name": function["name"], "arguments": _parsed(function.get("arguments"))}
            content += ["\n" * any(content), f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"]
        if message.role == "tool":
            content, extras = ["<tool_response>\n", *content, "\n</tool_response>"], {}
        if before and before.role == "tool" and message.role in ("tool", "user"):
            content = [*written.pop().content, "\n", *content]
        if content != message.content:
            role = "user" if message.role == "tool" else message.role
            message = message._replace(role=role, content=_joined(content), extras=extras, listed=False)
        written.append(message)
    return written


def _parsed(arguments: Any) -> Any:
    """The value of arguments that are JSON text. Other text stays as it is, as a model may have written it."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        return json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return arguments


def _joined(content: Sequence[Part]) -> list[Part]:
    parts: list[Part] = []
    for part in content:
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return parts
