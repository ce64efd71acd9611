"""Identifiers for items: the same for the same content and options, in every runtime, and different otherwise.

Every value is written with its type and its length, and mappings in the order of their keys, so that no two
different values give the same bytes. A value of an unknown type is refused.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from inlaid.errors import InputError
from inlaid.prompt.sequences import PromptSeq

_DIGEST = re.compile("[0-9a-f]{64}")


class Digested(NamedTuple):
    """Bytes that are known by their SHA-256 alone. They identify an item just as the bytes would."""

    sha256: str


class DigestedArray(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    sha256: str


def digest(value: Any) -> str:
    return sha256(b"".join(_write(value))).hexdigest()


def _framed(kind: bytes, data: bytes) -> bytes:
    return b"%s%d:%s" % (kind, len(data), data)


def _write(value: Any) -> Iterator[bytes]:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes | bytearray | memoryview):
        value = Digested(sha256(value).hexdigest())
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        native = np.ascontiguousarray(value, value.dtype.newbyteorder("="))
        value = DigestedArray(str(native.dtype), value.shape, sha256(native.view(np.uint8).data).hexdigest())

    if value is None or isinstance(value, bool | int | float):
        yield _framed(b"n", repr(value).encode())  # None, True, 1 and 1.0 are all spelled differently
    elif isinstance(value, str):
        yield _framed(b"s", value.encode("utf-8", "surrogatepass"))
    elif isinstance(value, Digested):
        yield _framed(b"b", value.sha256.encode())
    elif isinstance(value, list | tuple):
        yield b"%s%d:" % (b"a" if isinstance(value, DigestedArray) else b"l", len(value))
        for member in value:
            yield from _write(member)
    elif isinstance(value, Mapping):
        yield b"m%d:" % len(value)
        yield from sorted(b"".join(_write(pair)) for pair in value.items())
    elif hasattr(value, "getpalette"):  # a PIL image
        look = value.mode, value.size, value.tobytes(), value.getpalette(None), value.info.get("transparency")
        yield b"p"
        yield from _write((*look, value.getexif().get(0x0112)))
    else:
        raise InputError("invalid_source", f"a {type(value).__name__} cannot be hashed: use plain data or an array")


def identify(model_id: str, modality: str, item: Any, uuid: str | None, options: Mapping[str, Any]) -> str:
    """A uuid stands as it is, unless there are options to tell apart or it could pass for a digest."""
    if uuid is None:
        return digest(("content", model_id, modality, item, options))
    if options or _DIGEST.fullmatch(uuid):
        return digest(("uuid", model_id, modality, uuid, options))
    return uuid


@dataclass
class ProcessorInputs:
    """A request, as far as it identifies its items. The prompt and `tokenization_kwargs` play no part in that."""

    prompt: PromptSeq
    mm_data_items: Mapping[str, Sequence[Any]]
    mm_uuid_items: Mapping[str, Sequence[str | None]] | None = None
    hf_processor_mm_kwargs: Mapping[str, Any] = field(default_factory=dict)
    tokenization_kwargs: Mapping[str, Any] = field(default_factory=dict)

    def get_mm_hashes(self, model_id: str) -> dict[str, list[str]]:
        hashes = {}
        for modality, items in self.mm_data_items.items():
            uuids = (self.mm_uuid_items or {}).get(modality) or [None] * len(items)
            if len(uuids) != len(items):
                raise InputError("uuid_count", f"there are {len(uuids)} uuid(s) for {len(items)} {modality} item(s)")
            if any(item is None and uuid is None for item, uuid in zip(items, uuids, strict=True)):
                raise InputError("invalid_source", f"an item of {modality} has neither content nor a uuid")
            hashes[modality] = [
                identify(model_id, modality, item, uuid, self.hf_processor_mm_kwargs)
                for item, uuid in zip(items, uuids, strict=True)
            ]
        return hashes
