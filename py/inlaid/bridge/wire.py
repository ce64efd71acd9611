"""Values between Python and JavaScript. `js/worker/bridge/wire.ts` is the other half.

Whatever JSON cannot hold is an object with the key `TAG`, which JavaScript refuses in a caller's own data.
A packet is the length of the JSON, the JSON, and the bytes that it refers to, each at a multiple of 8. That is one
buffer, because each conversion costs Pyodide more than the copy.
"""

import json
from typing import Any

import numpy as np
from pyodide.ffi import to_js

from inlaid.core.host.values import Part

TAG = "\0"
HEAD = 4  # bytes, which hold the length of the JSON
# numpy works a type's name out in Python, each time.
_NAMES = {np.dtype(n): n for n in ("bool", "uint8", "int16", "int32", "int64", "float16", "float32", "float64")}

_released: list[int] = []


class Handle:
    """Something that JavaScript holds for as long as this object lives."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self) -> None:
        _released.append(self.number)


class HeldTensor(Handle):
    __slots__ = ("dtype", "nbytes", "shape")

    def __init__(self, number: int, dtype: str, shape: list[int], nbytes: int) -> None:
        self.number, self.dtype, self.shape, self.nbytes = number, dtype, tuple(shape), nbytes


def view(part: Part) -> dict[str, Any]:
    """A part of a result's tensor, which JavaScript makes into a tensor over the same buffer."""
    return {TAG: "view", "part": part}


def unpack(given: Any) -> Any:
    packet = given.to_bytes()
    end = HEAD + int.from_bytes(packet[:HEAD], "little")
    first = _aligned(end)

    def revive(value: dict[str, Any]) -> Any:
        kind = value.get(TAG)
        if kind is None:
            return value
        if kind == "tensor":
            return HeldTensor(*value["of"])
        if kind == "handle":
            return Handle(value["of"])
        if kind == "number":
            return float(value["of"])
        start, size = value["of"]
        data = memoryview(packet)[first + start : first + start + size]
        return bytes(data) if kind == "bytes" else np.frombuffer(data, value["type"]).reshape(value["dims"])

    return json.loads(packet[HEAD:end], object_hook=revive)


def pack(message: dict[str, Any]) -> Any:
    """The message, and the handles that Python has let go of. The message is emptied."""
    data = bytearray()
    sent: dict[int, Any] = {}  # the bands of one pass share their weights

    def describe(value: Any) -> Any:
        if isinstance(value, Handle):
            return {TAG: "handle", "of": value.number}
        if isinstance(value, np.generic):
            return value.item()
        if id(value) not in sent:
            if isinstance(value, bytes):
                fields, own = {TAG: "bytes"}, value
            else:
                fields, own = {TAG: "array", "type": _NAMES[value.dtype], "dims": value.shape}, value.tobytes()
            sent[id(value)] = fields | {"of": (len(data), len(own))}
            data.extend(own.ljust(_aligned(len(own))))
        return sent[id(value)]

    text = json.dumps(message, default=describe, check_circular=False, allow_nan=False)
    message.clear()
    released, _released[:] = _released.copy(), ()
    both = f"[{text},{released}]".encode()
    return to_js(memoryview((len(both).to_bytes(HEAD, "little") + both).ljust(_aligned(HEAD + len(both))) + data))


def _aligned(size: int) -> int:
    return size + -size % 8
