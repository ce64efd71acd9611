"""The ways that callers write down one picture, video or other item, read into one `Source`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from inlaid.core.validation import Count, Positive, conform, refuse_unknown, show
from inlaid.errors import InputError

_WIRE = {"image_url": "image", "input_image": "image", "video_url": "video"}
_FORMS = ("url", "path", "base64")
_EXTRAS: dict[str, dict[str, Any]] = {
    "image": {"detail": Literal["auto", "low", "high", "original"], "layout": Literal["HWC", "CHW"]},
    "video": {"fps": Positive, "times": Sequence[Annotated[float, 0, 1e9]], "layout": Literal["HWC", "CHW"]},
    "video_chunk": {"layout": Literal["HWC", "CHW"]},
    "image_embeds": {"width": Count, "height": Count},
}


class Source(NamedTuple):
    modality: str
    kind: str  # "image", "video", "video_chunk", "image_embeds", or a family's own modality
    where: str  # its place in the request, for errors
    value: Any = None  # None for an item that is only a uuid, or that an `images` list is to fill
    form: str = "any"  # how to read a string: "any", "url", "path", "base64", or "wire" for a stranger's URL
    uuid: str | None = None
    extras: Mapping[str, Any] = {}

    @property
    def empty(self) -> bool:
        return self.value is None and self.uuid is None


def read_part(part: Mapping[str, Any], where: str, modalities: Mapping[str, str]) -> Source:
    """A content part that is not text. `modalities` has the modality that each known kind of part belongs to."""
    name = conform(part.get("type"), str, f"{where}.type")
    kind = _WIRE.get(name, name)
    if kind not in modalities:
        takes = ", ".join(["text", *modalities, *(wire for wire, plain in _WIRE.items() if plain in modalities)])
        raise InputError("invalid_message", f"{where} has the type {show(name)}, and this model takes {takes}")
    given = {key: value for key, value in part.items() if value is not None and key != "type"}

    if name in _WIRE:
        key = f"{kind}_url"
        if isinstance(nested := given.get(key), Mapping):
            refuse_unknown(nested, ("url", "detail"), f"key in {where}.{key}:", "invalid_message")
            given |= {key: nested.get("url"), "detail": nested.get("detail") or given.get("detail")}
            given = {key: value for key, value in given.items() if value is not None}
        forms = {key: "wire"}
    else:
        forms = {kind: "any"} | {form: form for form in _FORMS if kind in ("image", "video")}
    hints = _EXTRAS.get(kind, {})
    refuse_unknown(given, [*forms, *hints, "uuid"], f"key in {where}:", "invalid_message")

    keys = [key for key in forms if key in given]
    if len(keys) > 1:
        raise InputError("invalid_message", f"{where} has both {keys[0]!r} and {keys[1]!r}: give one")
    value, form = (given[keys[0]], forms[keys[0]]) if keys else (None, "any")
    if form in ("wire", "url", "base64"):
        conform(value, str, f"{where}.{keys[0]}")
    extras = {key: conform(given[key], hint, f"{where}.{key}") for key, hint in hints.items() if key in given}
    uuid = conform(given.get("uuid"), str | None, f"{where}.uuid")
    return Source(modalities[kind], kind, where, value, form, uuid, extras)


def kinds(modalities: Sequence[str]) -> dict[str, str]:
    """The kinds of part that a family with these modalities takes in messages."""
    return {name: name for name in modalities} | ({"image_embeds": "image"} if "image" in modalities else {})


def is_embedding(value: Any) -> bool:
    return str(getattr(value, "dtype", "")).startswith("float")


def read_items(modality: str, items: Any, where: str) -> list[Source]:
    """A modality's items as `apply` and `images` take them: one or a list, each bare or written as a part."""
    if modality == "image" and is_embedding(items) and len(items.shape) == 3 and items.shape[-1] > 4:
        items = list(items)
    if not isinstance(items, list | tuple):
        return [_read_item(modality, items, where)]
    return [_read_item(modality, item, f"{where}[{index}]") for index, item in enumerate(items)]


def _read_item(modality: str, item: Any, where: str) -> Source:
    allowed = dict.fromkeys(("image", "video_chunk"), modality) if modality == "vision_chunk" else kinds([modality])
    if isinstance(item, Mapping) and (modality in _EXTRAS or modality == "vision_chunk" or "type" in item):
        kind = next((kind for kind in allowed if kind in item), modality)
        return read_part({"type": kind, **item}, where, allowed)
    kind = next(iter(allowed))
    embeds = modality == "image" and is_embedding(item) and len(item.shape) == 2
    return Source(modality, "image_embeds" if embeds else kind, where, item)
