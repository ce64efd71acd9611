"""Checks that a chat template writes all that a conversation holds.

A template may skip a role, a position or all but a message's first part, and says nothing when it does. So the
conversation is rendered once more with a numbered mark on each side of every text, and each mark must come out.
Pictures need no marks, because their tags are counted. Earlier reasoning is exempt: models are trained without it,
and their templates remove it on purpose.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from inlaid.core.request.messages import LABELS, Message
from inlaid.core.text.tools import with_functions
from inlaid.core.validation import show
from inlaid.errors import InputError

# Digits come through a change of case, and through JSON. An opening mark has a 0 after these, and a closing one a 1.
_MARK = "73905182"
_MARKS = re.compile(rf"{_MARK}([01]\d{{8}})")
_PRINTED_PART = f"'text': '{_MARK}0"  # a list of parts that was written out as if it were a string


def check_coverage(
    messages: Sequence[Message], render: Callable[[Sequence[Message]], str], has_reasoning: Callable[[str], bool]
) -> None:
    held: list[tuple[Message, str, str | None]] = []  # for each pair of marks: the message, the text, and its key

    def marked(message: Message) -> Message:
        def mark(text: str, key: str | None = None) -> str:
            if not text or text.isspace():
                return text
            held.append((message, text, key))
            inner = "-" if has_reasoning(text) else text
            return f"{_MARK}0{len(held):08d}{inner}{_MARK}1{len(held):08d}"

        def mark_function(function: Mapping[str, Any]) -> Mapping[str, Any]:
            changed = {**function, "name": mark(function["name"], "tool_calls")}
            if arguments := function.get("arguments"):
                stand_in = {"value": mark("arguments", "tool_calls")}
                changed["arguments"] = json.dumps(stand_in) if isinstance(arguments, str) else stand_in
            return changed

        content = [mark(part) if isinstance(part, str) else part for part in message.content]
        extras = {k: v if k in (*LABELS, "tool_calls") else _mark_all(v, k, mark) for k, v in message.extras.items()}
        return with_functions(message._replace(content=content, extras=extras), mark_function)

    found = set(_MARKS.findall(render(list(map(marked, messages))).replace(_PRINTED_PART, "")))
    steering = set()
    for number, (message, text, key) in enumerate(held, 1):
        if {f"0{number:08d}", f"1{number:08d}"} <= found or (message.where, key) in steering:
            continue
        if key not in (None, "tool_calls"):  # a template may act on such a key without writing it
            bare = message._replace(extras={name: value for name, value in message.extras.items() if name != key})
            if render([bare if other is message else other for other in messages]) != render(messages):
                steering.add((message.where, key))
                continue
        what = f"{message.where}.{key}" if key else f"{show(text)} in {message.where}"
        problem = f"the model's chat template leaves out {what}: it has no place for that in a {message.role!r} message"
        raise InputError("template", f"{problem} at that position")


def _mark_all(value: Any, key: str, mark: Callable[[str, str], str]) -> Any:
    """A recursive closure would be a reference cycle, and keep each call's files until the next collection."""
    if isinstance(value, Mapping):
        return {name: _mark_all(member, key, mark) for name, member in value.items()}
    if isinstance(value, list):
        return [_mark_all(member, key, mark) for member in value]
    return mark(value, key) if isinstance(value, str) else value
