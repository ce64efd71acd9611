"""The ways that callers write down one picture, video or other item, read into one `Source`."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from inlaid.core.family.family import Family
from inlaid.core.validation import Count, Positive, conform, refuse_unknown, show
from inlaid.errors import InputError

_WIRE = {"image_url": "image", "input_image": "image", "video_url": "video"}
FILE_PARTS = {"image": "image", "video": "video", **_WIRE}  # the types of part that hold a file, and their kinds
_FORMS = ("url", "path", "base64")
_LAYOUT = {"layout": Literal["HWC", "CHW"]}
_EXTRAS: dict[str, dict[str, Any]] = {
    "image": {"detail": Literal["auto", "low", "high", "original"], **_LAYOUT},
    "video": {"fps": Positive, "times": Sequence[Annotated[float, 0, 1e9]], **_LAYOUT},
    "image_embeds": {"width": Count, "height": Count},
}


class Source(NamedTuple):
    modality: str
    kind: str  # "image", "video", "image_embeds", or one of the family's own
    where: str  # its place in the request, for errors
    value: Any = None  # None for an item that is only a uuid, or that an `images` list is to fill
    form: str = "any"  # how to read a string: "any", "url", "path", "base64", or "wire" for a stranger's URL
    uuid: str | None = None
    extras: Mapping[str, Any] = {}  # the part's other keys, among them settings of the family for this item alone

    @property
    def empty(self) -> bool:
        return self.value is None and self.uuid is None


def read_part(part: Mapping[str, Any], where: str, family: Family) -> Source:
    """A message's content part that is not text."""
    modalities = [modality for modality in family.tags if modality not in family.mixed]
    return _read(part, where, family, {kind: m for m in modalities for kind in _kinds(m, family)})


def read_items(modality: str, items: Any, where: str, family: Family) -> list[Source]:
    """A modality's items as `apply` and `images` take them: one or a list, each bare or written as a part."""
    if modality == "image" and is_embedding(items) and len(items.shape) == 3 and items.shape[-1] > 4:
        items = list(items)
    if not isinstance(items, list | tuple):
        return [_read_item(modality, items, where, family)]
    return [_read_item(modality, item, f"{where}[{index}]", family) for index, item in enumerate(items)]


def source_forms(name: str) -> dict[str, str]:
    """The keys under which a type of part may hold its source, and how a string under each is read."""
    if name in _WIRE:
        return {f"{_WIRE[name]}_url": "wire"}
    return {name: "any"} | {form: form for form in _FORMS if name in FILE_PARTS}


def is_embedding(value: Any) -> bool:
    return str(getattr(value, "dtype", "")).removeprefix("torch.").startswith(("float", "bfloat"))


def has_pixels(source: Source, family: Family) -> bool:
    """Whether the item is a picture, a video or a list of frames, which the core decodes."""
    return source.kind in ("image", "video") or source.modality in family.mixed


def _kinds(modality: str, family: Family) -> Sequence[str]:
    """The kinds of part that give an item of a modality. A bare item is of the first kind."""
    return ("image", "image_embeds") if modality == "image" else tuple(family.mixed.get(modality, [modality]))


def _read_item(modality: str, item: Any, where: str, family: Family) -> Source:
    kinds = _kinds(modality, family)
    if isinstance(item, Mapping) and (kinds[0] in _EXTRAS or modality in family.mixed or "type" in item):
        kind = next((kind for kind in kinds if kind in item), kinds[0])
        return _read({"type": kind, **item}, where, family, dict.fromkeys(kinds, modality))
    value = _array(item)
    embeds = modality == "image" and is_embedding(value) and len(value.shape) == 2
    return Source(modality, "image_embeds" if embeds else kinds[0], where, value, extras=_torch_layout(item))


def _read(part: Mapping[str, Any], where: str, family: Family, modalities: Mapping[str, str]) -> Source:
    """`modalities` has the modality that each allowed kind of part belongs to."""
    name = conform(part.get("type"), str, f"{where}.type")
    kind = _WIRE.get(name, name)
    if kind not in modalities:
        takes = ", ".join(["text", *modalities, *(wire for wire, plain in _WIRE.items() if plain in modalities)])
        raise InputError("invalid_message", f"{where} has the type {show(name)}, and this model takes {takes}")
    hints = {setting: hint for setting, hint in family.names().items() if setting not in family.per_call}
    if mixed := family.mixed.get(modalities[kind]):
        hints |= {**_LAYOUT, **mixed[kind]}
    hints |= _EXTRAS.get(kind, {})
    given = {_respelled(key, hints): value for key, value in part.items() if value is not None and key != "type"}

    if name in _WIRE:
        key = f"{kind}_url"
        if isinstance(nested := given.get(key), Mapping):
            refuse_unknown(nested, ("url", "detail"), f"key in {where}.{key}:", "invalid_message")
            given |= {key: nested.get("url"), "detail": nested.get("detail") or given.get("detail")}
            given = {key: value for key, value in given.items() if value is not None}
    forms = source_forms(name)
    if misplaced := [key for key in given if key in family.per_call]:
        raise InputError("invalid_message", f"{where} has {misplaced[0]!r}, which is an option of the whole call")
    refuse_unknown(given, [*forms, *hints, "uuid"], f"key in {where}:", "invalid_message")

    keys = [key for key in forms if key in given]
    if len(keys) > 1:
        raise InputError("invalid_message", f"{where} has both {keys[0]!r} and {keys[1]!r}: give one")
    value, form = (given[keys[0]], forms[keys[0]]) if keys else (None, "any")
    if form in ("wire", "url", "base64"):
        conform(value, str, f"{where}.{keys[0]}")
    extras = {key: conform(given[key], hint, f"{where}.{key}") for key, hint in hints.items() if key in given}
    uuid = conform(given.get("uuid"), str | None, f"{where}.uuid")
    return Source(modalities[kind], kind, where, _array(value), form, uuid, _torch_layout(value) | extras)


def _is_torch(value: Any) -> bool:
    return hasattr(value, "__torch_function__")


def _array(value: Any) -> Any:
    """A torch tensor, or each of a list of them, as a numpy array. Anything else stays as it is."""
    if isinstance(value, list | tuple):
        return list(map(_array, value)) if any(_is_torch(member) for member in value) else value
    if not _is_torch(value):
        return value
    return (value.float() if value.is_floating_point() else value).detach().cpu().numpy()


def _torch_layout(value: Any) -> dict[str, Any]:
    """torchvision puts channels first, so a tensor whose shape allows nothing else is read that way."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    planes = _is_torch(first) and first.ndim > 2 and first.shape[-3] in (1, 3) and first.shape[-1] > 4
    return {"layout": "CHW"} if planes else {}


def _respelled(key: Any, known: Mapping[str, Any]) -> Any:
    """JavaScript spells settings in camelCase, on a part as in a call's options."""
    snake = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key) if isinstance(key, str) else key
    return snake if snake in known else key
