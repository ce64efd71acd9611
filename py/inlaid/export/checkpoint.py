"""A checkpoint's tensors, under the names that an architecture's builders use."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from inlaid.errors import InlaidError, InputError
from inlaid.export.tensor_files import FLOAT_TYPES, Stored, damaged, list_tensors
from inlaid.export.tensor_files import Floats as Floats
from inlaid.native.checkpoints import Checkpoint

# In order of preference.
_LISTINGS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


class Spelling(Protocol):
    """What an architecture knows of its checkpoint's tensors."""

    @property
    def names(self) -> Mapping[str, str]: ...

    def unused(self) -> Sequence[str]: ...


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise damaged(path, str(error)) from error
    if not isinstance(value, dict):
        raise damaged(path, "it does not hold a JSON object")
    return value


def has_weights(checkpoint: Checkpoint) -> bool:
    return any(map(checkpoint.has, _LISTINGS))


class Weights:
    """Tensors as float32. `on_read` is told how many values each read brought.

    `sources` are checkpoints, by the prefix that their tensors' names get before the architecture renames them.
    """

    def __init__(self, sources: Mapping[str, Checkpoint], spelling: Spelling) -> None:
        self.on_read: Callable[[int], object] = lambda count: None
        self._where = " and ".join(checkpoint.name for checkpoint in sources.values())
        self._spelling = spelling
        self._entries: dict[str, Stored] = {}
        for prefix, checkpoint in sources.items():
            for entry in (entry for file in self._shards(checkpoint, prefix) for entry in list_tensors(file)):
                first = self._entries.setdefault(self._rename(prefix + entry.key), entry)
                if first is not entry:
                    message = f"The weights in {self._where} hold one tensor twice, as {first.key} and {entry.key}."
                    raise InputError("bad_checkpoint", message)
        self._unread = set(filter(self._is_needed, self._entries))
        self.count = sum(math.prod(self._entries[name].shape) for name in self._unread)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def read(self, name: str, *shape: int, columns: range | None = None) -> Floats:
        """A fresh array, which the caller may overwrite. Of a matrix too large to hold, it may be some `columns`."""
        entry = self._entries.get(name)
        if entry is None:
            message = f"The weights in {self._where} lack {name}, which config.json calls for. Are they one model's?"
            raise InputError("bad_checkpoint", message)
        if entry.shape not in (shape, (1, *shape)):  # some position tables are stored with an axis for the batch
            message = f"{entry.key} in {entry.file} has shape {entry.shape}, but config.json calls for {shape}."
            raise InputError("bad_checkpoint", message)
        if entry.dtype not in FLOAT_TYPES:
            message = f"{entry.key} in {entry.file} is {entry.dtype}: the exporter needs BF16, F16 or F32 weights."
            raise InputError("unsupported_model", message)
        values = entry.read(columns).reshape(*shape[:-1], -1) if columns else entry.read(None).reshape(shape)
        self._unread.discard(name)
        self.on_read(values.size)
        return values

    def refuse_leftovers(self) -> None:
        """A tensor that no graph read belongs to a part of the network that the export would silently lack."""
        if left := sorted(self._entries[name].key for name in self._unread):
            listed = ", ".join(left[:3]) + (f" and {len(left) - 3} more" if len(left) > 3 else "")
            message = f"The weights in {self._where} hold {listed}, which config.json has no place for."
            raise InputError("bad_checkpoint", f"{message} Are they one model's?")

    def _shards(self, checkpoint: Checkpoint, prefix: str) -> list[Path]:
        """Fetch the files that hold a tensor which some graph needs."""
        listing = next(filter(checkpoint.has, _LISTINGS), None)
        if not listing:
            raise InlaidError(
                "model_file_missing", f"{checkpoint.name} has no weights: none of {', '.join(_LISTINGS)}."
            )
        path = checkpoint.file(listing)
        if path.suffix != ".json":
            return [path]
        places = read_json(path).get("weight_map")
        if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
            raise damaged(path, "it has no weight_map from tensors to files")
        needed = {file for key, file in places.items() if self._is_needed(self._rename(prefix + key))}
        return checkpoint.files(sorted(needed))

    def _rename(self, key: str) -> str:
        for pattern, replacement in self._spelling.names.items():
            key = re.sub(pattern, replacement, key)
        return key

    def _is_needed(self, name: str) -> bool:
        return not any(re.match(pattern, name) for pattern in self._spelling.unused())
