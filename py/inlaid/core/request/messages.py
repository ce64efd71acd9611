"""Conversations as people write them, checked and brought into one form."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from inlaid.core.family.family import Family
from inlaid.core.request.parts import Source, read_items, read_part
from inlaid.core.text.template import Template
from inlaid.core.validation import conform, refuse_unknown, show
from inlaid.errors import InputError

ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}

_TEXT = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}  # each type's key
# What clients attach for their own use or for a provider's. No template sees these.
_HINTS = ("cache_control", "prompt_cache_breakpoint", "provider_specific_fields", "parsed")
_PART_HINTS = (*_HINTS, "id", "index", "annotations", "citations", "logprobs", "mime_type")
_CALL_HINTS = (*_HINTS, "index", "parsed_arguments")
_REASONING = ("reasoning_content", "reasoning", "thinking")  # one thing, as different servers and templates call it
# Keys that reach the template, which may ignore them.
LABELS = ("name", "tool_call_id", "annotations", "id", "status", "type", *_REASONING)
_DEEPEST = 32


class InText(NamedTuple):
    """A part that keeps its place in the text, wherever the template would put it."""

    part: Mapping[str, Any]


class Tag(NamedTuple):
    """An item whose place the caller marked in the text."""

    source: Source


Part: TypeAlias = str | Source | Tag


class Message(NamedTuple):
    role: str
    content: list[Part]
    extras: Mapping[str, Any]  # tool calls and the like
    listed: bool  # whether the content came as a list of parts
    where: str

    @property
    def sources(self) -> Iterator[Source]:
        return (part.source if isinstance(part, Tag) else part for part in self.content if not isinstance(part, str))


def read_conversation(messages: Any, images: Any, family: Family, template: Template) -> list[Message]:
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError("invalid_message", f"messages must be a list of at least one message, not {show(messages)}")
    conversation = [_read_message(message, f"messages[{n}]", family, template) for n, message in enumerate(messages)]

    listed = [n for n, message in enumerate(messages) if _given(message.get("images"))]
    if listed and _given(images):
        raise InputError("invalid_message", f"both the `images` option and messages[{listed[0]}].images are given")
    for n in listed:
        _fill(conversation[n : n + 1], messages[n]["images"], f"messages[{n}].images", family)
    if _given(images):
        _fill(conversation, images, "images", family)
    for message in conversation:
        for source in message.sources:
            if source.empty:
                raise InputError("invalid_message", f"{source.where} has no {source.kind} in it")
    return conversation


def plain_data(value: Any, where: str, depth: int = 0) -> Any:
    """`value`, once it is known to be JSON-like, so that every string in it can be found and escaped."""
    if depth > _DEEPEST:
        raise InputError("invalid_message", f"{where} is nested more than {_DEEPEST} deep")
    if isinstance(value, Mapping):
        return {conform(k, str, f"a key in {where}"): plain_data(v, where, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(member, where, depth + 1) for member in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError("invalid_message", f"{where} must hold only strings, numbers, lists and mappings")


def function_of(call: Mapping[str, Any]) -> Any:
    """A tool call's name and arguments, which OpenAI's form keeps under `function`."""
    return call.get("function", call)


def _given(images: Any) -> bool:
    return images is not None and not (isinstance(images, list | tuple) and not images)


def _read_message(message: Any, where: str, family: Family, template: Template) -> Message:
    if not isinstance(message, Mapping):
        raise InputError("invalid_message", f"{where} must be a mapping with a role and content, not {show(message)}")
    role = conform(message.get("role"), str, f"{where}.role")
    refuse_unknown([role], [*ROLES, *family.roles], f"role in {where}:", "invalid_message")
    extras = _read_extras(message, where, template)

    content: Any = message.get("content")
    refusal = conform(message.get("refusal"), str | None, f"{where}.refusal")
    if content is None and not (extras or refusal or _given(message.get("images"))):
        raise InputError("invalid_message", f"{where} has no content")
    if not (listed := isinstance(content, list | tuple)) and not isinstance(content, str | None):
        raise InputError("invalid_message", f"{where}.content must be a string or a list, not {show(content)}")
    given = list(content) if isinstance(content, list | tuple) else [content] * bool(content)
    given += [refusal] * bool(refusal)
    parts = [_read_content(part, f"{where}.content[{n}]", family) for n, part in enumerate(given)]
    return Message("system" if role == "developer" else role, parts, extras, listed, where)


def _read_extras(message: Mapping[Any, Any], where: str, template: Template) -> dict[str, Any]:
    own = ("role", "content", "images", "refusal", *_HINTS)
    extras = {key: value for key, value in message.items() if key not in own and _given(value)}
    for key in extras:
        is_read = isinstance(key, str) and key not in ("image", "video", "text") and template.reads(key)
        if not (is_read or key in (*LABELS, "tool_calls")):
            raise InputError("invalid_message", f"{where} has {show(key)}, which the model's chat template ignores")
    extras = dict(plain_data(extras, where))

    conform(calls := extras.get("tool_calls", ()), Sequence[Mapping[str, Any]], f"{where}.tool_calls")
    for n, call in enumerate(calls):
        function = conform(function_of(call), Mapping[str, Any], f"{where}.tool_calls[{n}].function")
        conform(function.get("name"), str, f"the function's name in {where}.tool_calls[{n}]")
        for fields, hint in product((call, function_of(call)), _CALL_HINTS):
            fields.pop(hint, None)

    given, read = ([key for key in _REASONING if test(key)] for test in (extras.get, template.reads))
    if given and read and not set(given) & set(read):
        extras[read[0]] = extras.pop(given[0])
    return extras


def _read_content(part: Any, where: str, family: Family) -> Part:
    if isinstance(part, InText):
        return Tag(read_part(part.part, where, family))
    if isinstance(part, str):
        return family.expand(part)
    if not isinstance(part, Mapping):
        raise InputError("invalid_message", f"{where} must be a mapping with a type, not {show(part)}")
    part = {key: value for key, value in part.items() if key not in _PART_HINTS}
    if own := _TEXT.get(conform(part.get("type"), str, f"{where}.type")):
        keys = [key for key, value in part.items() if _given(value)]
        refuse_unknown(keys, ("type", own), f"key in {where}:", "invalid_message")
        return family.expand(conform(part.get(own), str, f"{where}.{own}"))
    return read_part(part, where, family)


def _fill(messages: Sequence[Message], images: Any, where: str, family: Family) -> None:
    """Put listed pictures at the image tags and the empty image parts, or before the text if there are none."""
    if "image" not in family.tags:
        raise InputError("invalid_message", f"{where} is given, and this model takes no images")
    sources, tag = read_items("image", images, where, family), family.tags["image"]

    def is_open(part: object) -> bool:
        return isinstance(part, Source) and part.empty and part.kind == "image"

    parts = [part for message in messages for part in message.content]
    places = sum(part.count(tag) if isinstance(part, str) else is_open(part) for part in parts)
    users = [m for m in messages if len(messages) == 1 or family.roles.get(m.role, m.role) == "user"]
    if not places and len(users) == 1:
        users[0].content[:0] = sources
        return
    if places != len(sources):
        raise InputError(
            "placeholder_count",
            f"{where} has {len(sources)} image(s), and there are {places} {tag!r} or empty image parts for them",
            {"modality": "image", "expected": len(sources), "found": places},
        )
    queue = iter(sources)
    for message in messages:
        filled: list[Part] = []
        for part in message.content:
            if isinstance(part, str):
                first, *rest = part.split(tag)
                filled += [first, *(piece for text in rest for piece in (Tag(next(queue)), text))]
            elif isinstance(part, Source) and is_open(part):
                source = next(queue)
                filled.append(source._replace(extras={**part.extras, **source.extras}))
            else:
                filled.append(part)
        message.content[:] = filled
