"""A request of the Responses protocol, and how it reads as a chat's messages and options."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from inlaid.core.cache import ScopedCache
from inlaid.core.validation import conform, show
from inlaid.errors import InputError
from inlaid.server.schemas import Body, Labelled, Only, ReplyOptions, SamplingOptions, TemplateOptions, Tokens

_LOGPROBS = "message.output_text.logprobs"
_KINDS = ["message", "function_call", "function_call_output", "reasoning", "item_reference"]
_ITEM = {"type": "object", "properties": {"type": {"enum": _KINDS}}}


class Text(Body):
    format: dict[str, Any] | None = None
    verbosity: Annotated[Any, Only("medium")] = None


class Reasoning(Body):
    effort: str | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None  # The summary is always the whole reasoning.


class StreamOptions(Body):
    include_obfuscation: Annotated[Any, Only(False)] = None


class ResponseRequest(Labelled, TemplateOptions, SamplingOptions, ReplyOptions):
    input: Annotated[Any, WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": _ITEM}]})]
    instructions: str | None = None
    include: list[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] | None = None
    max_output_tokens: Tokens | None = None
    reasoning: Reasoning | None = None
    store: bool | None = Field(default=None, description="With false, no `item_reference` can name this output.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    text: Text | None = None
    truncation: Literal["auto", "disabled"] | None = None

    access_programs: Annotated[Any, Only()] = None
    background: Annotated[Any, Only(False)] = None
    background_options: Annotated[Any, Only()] = None
    context_management: Annotated[Any, Only([])] = None
    conversation: Annotated[Any, Only()] = None
    image: Annotated[Any, Only()] = None
    max_tool_calls: Annotated[Any, Only()] = None
    previous_response_id: Annotated[Any, Only()] = None
    prompt: Annotated[Any, Only()] = None
    storage_routing: Annotated[Any, Only()] = None

    def messages(self, kept: ScopedCache) -> list[dict[str, Any]]:
        """The input as messages. `kept` has the JSON of earlier output items, by id."""
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        for number, item in enumerate(conform(items, Sequence[Mapping[str, Any]], "input")):
            where = f"input[{number}]"
            _add(messages, _resolved(item, kept, where), where)
        return messages

    def options(self) -> dict[str, Any]:
        options = self.of(TemplateOptions, SamplingOptions, ReplyOptions) | {
            "max_new_tokens": self.max_output_tokens,
            "truncation": self.truncation == "auto",
            "logprobs": _LOGPROBS in (self.include or ()),
            "reasoning_effort": self.reasoning and self.reasoning.effort,
        }
        if self.text and (form := self.text.format):
            options["response_format"] = _nested(form) if form.get("type") == "json_schema" else form
        if self.tools:
            options["tools"] = [_function(tool, "tools") for tool in self.tools]
        if isinstance(self.tool_choice, dict):
            options["tool_choice"] = _function(self.tool_choice, "tool_choice")
        return options

    def echo(self) -> dict[str, Any]:
        """The fields of the request that a response repeats."""
        names = "instructions", "max_output_tokens", "metadata", "temperature", "top_p", "truncation"
        return {name: getattr(self, name) for name in names} | {
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "text": {"format": (self.text and self.text.format) or {"type": "text"}},
            "tool_choice": self.tool_choice or "auto",
            "tools": self.tools or [],
        }


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Chat Completions puts a tool's or a format's fields under the name of its type."""
    fields = {key: value for key, value in flat.items() if key != "type" and value is not None}
    return {"type": flat["type"], flat["type"]: fields}


def _function(flat: Mapping[str, Any], name: str) -> dict[str, Any]:
    if flat.get("type") != "function":
        message = f"{name}: the type {show(flat.get('type'))} is not supported: the server runs no tools of its own"
        raise InputError("unsupported_option", message, {"param": name})
    return _nested(flat)


def _resolved(item: Mapping[str, Any], kept: ScopedCache, where: str) -> Mapping[str, Any]:
    if item.get("type") != "item_reference" and item.keys() - {"type"} != {"id"}:
        return item
    if text := kept.get(conform(item.get("id"), str, f"{where}.id")):
        return dict(json.loads(text))
    advice = "send the item itself, as clients do with `store: false`"
    raise InputError("item_not_found", f"{where} names an item that the server does not have: {advice}")


def _add(messages: list[dict[str, Any]], item: Mapping[str, Any], where: str) -> None:
    """A turn of the assistant is one message, and up to three kinds of item: its reasoning, its text and its calls."""

    def turn(*absent: str) -> dict[str, Any]:
        if not (messages and messages[-1].get("role") == "assistant" and not any(map(messages[-1].get, absent))):
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    def string(key: str) -> str:
        return str(conform(item.get(key), str, f"{where}.{key}"))

    match item.get("type") or "message":
        case "message":
            message = {key: value for key, value in item.items() if key not in ("type", "id", "status", "phase")}
            if message.get("role") == "assistant":
                turn("content", "tool_calls").update(message)
            else:
                messages.append(message)
        case "reasoning":
            parts = conform(item.get("content") or item.get("summary") or [], Sequence[Mapping[str, Any]], where)
            if text := "\n\n".join(conform(part.get("text"), str, f"a text in {where}") for part in parts):
                turn("reasoning_content", "content", "tool_calls")["reasoning_content"] = text
        case "function_call":
            function = {"name": string("name"), "arguments": string("arguments")}
            message = turn()
            calls = conform(message.get("tool_calls") or [], Sequence[Any], f"tool_calls before {where}")
            message["tool_calls"] = [*calls, {"id": string("call_id"), "type": "function", "function": function}]
        case "function_call_output":
            messages.append({"role": "tool", "tool_call_id": string("call_id"), "content": item.get("output")})
        case kind:
            kinds = ", ".join(_KINDS)
            raise InputError("invalid_message", f"{where} has the type {show(kind)}, and the server takes {kinds}")
