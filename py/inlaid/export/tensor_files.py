"""Lists the tensors in a safetensors or PyTorch file, and reads one at a time."""

import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # importing it also teaches numpy the bfloat16 that safetensors asks for
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from inlaid.errors import InputError

Floats = NDArray[np.float32]

FLOAT_TYPES: dict[str, Any] = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}
_STORAGES = {
    "BFloat16Storage": "BF16",
    "HalfStorage": "F16",
    "FloatStorage": "F32",
    "DoubleStorage": "F64",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
}
_SLAB = 2**24  # values


class Stored(NamedTuple):
    file: Path
    key: str
    dtype: str
    shape: tuple[int, ...]
    read: Callable[[range | None], Floats]  # a fresh array, for the float types. It takes a part of the last axis


def list_tensors(path: Path) -> list[Stored]:
    return _list_pytorch(path) if path.suffix == ".bin" else _list_safetensors(path)


def damaged(path: Path, reason: str) -> InputError:
    return InputError("bad_checkpoint", f"Cannot read {path}: {reason}. Check the folder, or download it again.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise damaged(path, str(error)) from error
    except (
        SafetensorError,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
    ) as error:
        raise damaged(path, f"it is cut short or damaged ({error})") from error


def _list_safetensors(path: Path) -> list[Stored]:
    with _reading(path), safe_open(path, framework="numpy") as file:
        parts = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118  (not a dict)
        found = [(key, part.get_dtype(), tuple(part.get_shape())) for key, part in parts.items()]
    return [Stored(path, key, dtype, shape, partial(_read_safetensor, path, key, shape)) for key, dtype, shape in found]


def _read_safetensor(path: Path, key: str, shape: tuple[int, ...], columns: range | None) -> Floats:
    if math.prod(shape) <= _SLAB and not columns:
        with _reading(path), safe_open(path, framework="numpy") as file:
            return np.array(file.get_tensor(key), np.float32)
    values = np.empty((*shape[:-1], len(columns)) if columns else shape, np.float32)
    part = [*[slice(None)] * (len(shape) - 2), slice(columns.start, columns.stop)] if columns else []
    step = max(1, _SLAB // math.prod(shape[1:]))
    for start in range(0, len(values), step):
        rows = slice(start, min(start + step, len(values)))
        # Opened anew for each slab, because a mapping that stays open keeps every page it has read in memory.
        with _reading(path), safe_open(path, framework="numpy") as file:
            values[rows] = file.get_slice(key)[rows, *part]
    return values


class _View(NamedTuple):
    """Where PyTorch keeps a tensor, counted in values."""

    dtype: str
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Reads a state dict without importing anything: the few names that one uses lead to plain data."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _View(storage[0], storage[1], offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGES:
                return _STORAGES[name]
        raise InputError("bad_checkpoint", f"it asks to run {module}.{name}, and only plain tensors are read")

    def persistent_load(self, reference: Any) -> tuple[str, str]:
        _, dtype, storage, *_ = reference
        return dtype, storage


def _list_pytorch(path: Path) -> list[Stored]:
    with _reading(path):
        with path.open("rb") as file:
            if file.read(1) == pickle.PROTO:
                raise damaged(path, "it was saved by a PyTorch older than 1.6. Convert it to safetensors")
        with zipfile.ZipFile(path) as archive:
            root = archive.namelist()[0].partition("/")[0]
            if f"{root}/byteorder" in archive.namelist() and archive.read(f"{root}/byteorder") != b"little":
                raise damaged(path, "it is big-endian. Convert it to safetensors")
            try:
                views = _Unpickler(archive.open(f"{root}/data.pkl")).load()
            except InputError as error:
                raise damaged(path, str(error)) from None
    if not isinstance(views, dict) or not all(isinstance(view, _View) for view in views.values()):
        raise damaged(path, "it does not hold tensors by name")
    return [
        Stored(path, str(key), view.dtype, view.shape, partial(_read_view, path, f"{root}/data/{view.storage}", view))
        for key, view in views.items()
    ]


def _read_view(path: Path, member: str, view: _View, columns: range | None) -> Floats:
    dtype = np.dtype(FLOAT_TYPES[view.dtype])
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(member) as file:
        if columns:
            start = view.offset + columns.start * view.strides[-1]
            view = view._replace(offset=start, shape=(*view.shape[:-1], len(columns)))
        span = 1 + sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
        file.seek(view.offset * dtype.itemsize)
        # numpy refuses a shape and strides that reach outside the bytes.
        strides = [stride * dtype.itemsize for stride in view.strides]
        stored: NDArray[Any] = np.ndarray(view.shape, dtype, file.read(span * dtype.itemsize), strides=strides)
        return stored.astype(np.float32, order="C")
