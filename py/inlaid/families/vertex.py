"""The instances that Vertex AI's LLaVA handler takes: `{"prompt": text, "base64_image": picture}`."""

from collections.abc import Mapping
from typing import Any

from inlaid.core.request.messages import InText
from inlaid.core.validation import conform
from inlaid.errors import InputError

PLACEHOLDER = "<image-placeholder>"


class Instance(list[dict[str, Any]]):
    """The conversation that an instance stands for, which any model takes. Like the handler, it reads two keys."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        first, *rest = conform(fields.get("prompt"), str, "prompt").split(PLACEHOLDER)
        image = {"type": "image", "base64": conform(fields.get("base64_image"), str, "base64_image")}
        marked = [first, *(part for text in rest for part in (InText(image), text))]
        super().__init__([{"role": "user", "content": marked if rest else [image, first]}])


def read_instance(given: Any) -> Any:
    """An `Instance` for one that comes bare or, as the handler gets it, in a list. Anything else stays as it is."""
    listed = given if isinstance(given, list | tuple) else [given]
    if not listed or not all(map(_is_instance, listed)):
        return given
    if len(listed) > 1:
        raise InputError("invalid_message", f"a conversation is one instance, and {len(listed)} are given: use `batch`")
    return Instance(listed[0])


def _is_instance(value: Any) -> bool:
    return isinstance(value, Mapping) and "content" not in value and ("prompt" in value or "base64_image" in value)
