"""Conversations as people write them, checked and brought into one form."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from inlaid.core.family.family import Family
from inlaid.core.request.parts import Source, read_items, read_part
from inlaid.core.validation import conform, refuse_unknown, show
from inlaid.errors import InputError

ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}

_TEXT = ("text", "input_text", "output_text")
# Keys that say nothing to the model, so that a template may ignore them.
_LABELS = ("name", "tool_call_id", "annotations", "refusal", "reasoning_content", "id", "status", "type")
_DEEPEST = 32


class InText(NamedTuple):
    """A part that keeps its place in the text, wherever the template would put it."""

    part: Mapping[str, Any]


class Tag(NamedTuple):
    """An item whose place the caller marked in the text."""

    source: Source


class Message(NamedTuple):
    role: str
    content: list[str | Source | Tag]
    extras: Mapping[str, Any]  # tool calls and the like

    @property
    def sources(self) -> Iterator[Source]:
        return (part.source if isinstance(part, Tag) else part for part in self.content if not isinstance(part, str))


def read_conversation(messages: Any, images: Any, family: Family, template: str) -> list[Message]:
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


def _given(images: Any) -> bool:
    return images is not None and not (isinstance(images, list | tuple) and not images)


def _read_message(message: Any, where: str, family: Family, template: str) -> Message:
    if not isinstance(message, Mapping):
        raise InputError("invalid_message", f"{where} must be a mapping with a role and content, not {show(message)}")
    role = conform(message.get("role"), str, f"{where}.role")
    refuse_unknown([role], [*ROLES, *family.roles], f"role in {where}:", "invalid_message")

    extras = {k: v for k, v in message.items() if k not in ("role", "content", "images") and _given(v)}
    for key in extras:
        if key not in _LABELS and not (isinstance(key, str) and _reads(template, key)):
            raise InputError("invalid_message", f"{where} has {show(key)}, which the model's chat template ignores")

    content = message.get("content")
    if content is None and not (extras or _given(message.get("images"))):
        raise InputError("invalid_message", f"{where} has no content")
    if content is None or isinstance(content, str):
        content = [content or ""]
    if not isinstance(content, list | tuple):
        raise InputError("invalid_message", f"{where}.content must be a string or a list, not {show(content)}")
    parts = [_read_content(part, f"{where}.content[{n}]", family) for n, part in enumerate(content)]
    return Message("system" if role == "developer" else role, parts or [""], plain_data(extras, where))


def _reads(template: str, key: str) -> bool:
    return key not in ("image", "video", "text") and any(
        form in template for form in (f".{key}", f"'{key}'", f'"{key}"')
    )


def _read_content(part: Any, where: str, family: Family) -> str | Source | Tag:
    if isinstance(part, InText):
        return Tag(read_part(part.part, where, family))
    if isinstance(part, str):
        return family.expand(part)
    if not isinstance(part, Mapping):
        raise InputError("invalid_message", f"{where} must be a mapping with a type, not {show(part)}")
    if conform(part.get("type"), str, f"{where}.type") in _TEXT:
        keys = [key for key, value in part.items() if _given(value)]
        refuse_unknown(keys, ("type", "text", "annotations", "logprobs"), f"key in {where}:", "invalid_message")
        return family.expand(conform(part.get("text"), str, f"{where}.text"))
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
        filled: list[str | Source | Tag] = []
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
