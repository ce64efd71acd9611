"""Reads a checkpoint folder: its JSON files, and its tensors one at a time."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import ml_dtypes  # noqa: F401  (importing it teaches numpy the bfloat16 that safetensors asks for)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from inlaid.core.folder import LFS_POINTER
from inlaid.errors import InputError

Floats = NDArray[np.float32]

_INDEX = "model.safetensors.index.json"


class Spelling(Protocol):
    """What an architecture knows of its checkpoint's tensors."""

    @property
    def names(self) -> Mapping[str, str]: ...

    def unused(self) -> Sequence[str]: ...


class _Entry(NamedTuple):
    file: Path
    key: str
    dtype: str
    shape: tuple[int, ...]


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise _damaged(path, str(error)) from error
    if not isinstance(value, dict):
        raise _damaged(path, "it does not hold a JSON object")
    return value


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(64).startswith(LFS_POINTER):
            message = f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in {path.parent}."
            raise InputError("bad_checkpoint", message)


class Weights:
    """A checkpoint's tensors as float32. `on_read` is told how many values each read brought."""

    def __init__(self, folder: Path, spelling: Spelling) -> None:
        self.on_read: Callable[[int], object] = lambda count: None
        self._folder = folder
        self._entries: dict[str, _Entry] = {}
        for entry in (entry for file in _shards(folder, spelling) for entry in _list(file)):
            first = self._entries.setdefault(_rename(entry.key, spelling), entry)
            if first.key != entry.key:
                raise InputError("bad_checkpoint", f"{folder} holds one tensor twice, as {first.key} and {entry.key}.")
        self._unread = {name for name in self._entries if _is_needed(name, spelling)}
        self.count = sum(math.prod(self._entries[name].shape) for name in self._unread)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def read(self, name: str, *shape: int) -> Floats:
        """A fresh array, which the caller may overwrite."""
        entry = self._entries.get(name)
        if entry is None:
            message = f"The weights in {self._folder} lack {name}, which config.json calls for. Are they one model's?"
            raise InputError("bad_checkpoint", message)
        if entry.shape != shape:
            message = f"{entry.key} in {entry.file} has shape {entry.shape}, but config.json calls for {shape}."
            raise InputError("bad_checkpoint", message)
        if entry.dtype not in ("BF16", "F16", "F32"):
            message = f"{entry.key} in {entry.file} is {entry.dtype}: the exporter needs BF16, F16 or F32 weights."
            raise InputError("unsupported_model", message)
        # Opened anew each time, because a mapping that stays open keeps every page it has read in memory.
        with safe_open(entry.file, framework="numpy") as file:
            stored = file.get_tensor(entry.key)
        values: Floats = np.require(stored, np.float32, "W")
        self._unread.discard(name)
        self.on_read(values.size)
        return values

    def refuse_leftovers(self) -> None:
        """A tensor that no graph read belongs to a part of the network that the export would silently lack."""
        if left := sorted(self._entries[name].key for name in self._unread):
            listed = ", ".join(left[:3]) + (f" and {len(left) - 3} more" if len(left) > 3 else "")
            message = f"The weights in {self._folder} hold {listed}, which config.json has no place for."
            raise InputError("bad_checkpoint", f"{message} Are they one model's?")


def needed_shards(places: Mapping[str, str], spelling: Spelling) -> list[str]:
    """The files of an index's weight_map that hold a tensor which some graph needs."""
    return sorted({file for key, file in places.items() if _is_needed(_rename(key, spelling), spelling)})


def _shards(folder: Path, spelling: Spelling) -> list[Path]:
    single, index = folder / "model.safetensors", folder / _INDEX
    if single.exists():
        return [single]
    if not index.exists():
        message = f"{folder} has neither {single.name} nor {index.name}. The exporter reads only safetensors."
        raise InputError("bad_checkpoint", message)
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise _damaged(index, "it has no weight_map from tensors to files")
    return [folder / name for name in needed_shards(places, spelling)]


def _list(path: Path) -> list[_Entry]:
    try:
        refuse_lfs_pointer(path)
        with safe_open(path, framework="numpy") as file:
            slices = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118  (not a dict)
            return [_Entry(path, key, part.get_dtype(), tuple(part.get_shape())) for key, part in slices.items()]
    except OSError as error:
        raise _damaged(path, str(error)) from error
    except SafetensorError as error:
        raise _damaged(path, f"it is cut short or damaged ({error})") from error


def _rename(key: str, spelling: Spelling) -> str:
    for pattern, replacement in spelling.names.items():
        key = re.sub(pattern, replacement, key)
    return key


def _is_needed(name: str, spelling: Spelling) -> bool:
    return not any(re.match(pattern, name) for pattern in spelling.unused())


def _damaged(path: Path, reason: str) -> InputError:
    return InputError("bad_checkpoint", f"Cannot read {path}: {reason}. Check the folder, or download it again.")
