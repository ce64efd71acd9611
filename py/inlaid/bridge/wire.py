"""Values between Python and JavaScript: JSON, with byte buffers beside it. `js/worker/wire.ts` is the other half.

Whatever JSON cannot hold is an object with the key `TAG`, which JavaScript refuses in a caller's own data.
"""

import json
from typing import Any

import numpy as np
from pyodide.ffi import to_js

from inlaid.core.host import Part

TAG = "\0"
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


def unpack(text: str, buffers: Any) -> Any:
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
        data = buffers[value["of"]].to_bytes()
        return data if kind == "bytes" else np.frombuffer(data, value["type"]).reshape(value["dims"])

    return json.loads(text, object_hook=revive)


def pack(message: dict[str, Any]) -> Any:
    """The message, the handles that Python has let go of, and the buffers. The message is emptied."""
    buffers: list[memoryview] = []
    sent: dict[int, Any] = {}  # the bands of one pass share their weights

    def describe(value: Any) -> Any:
        if isinstance(value, Handle):
            return {TAG: "handle", "of": value.number}
        if isinstance(value, np.generic):
            return value.item()
        if id(value) not in sent:
            if isinstance(value, bytes):
                sent[id(value)] = {TAG: "bytes", "of": len(buffers)}
                buffers.append(memoryview(value))
            else:
                sent[id(value)] = {TAG: "array", "of": len(buffers), "type": value.dtype.name, "dims": value.shape}
                buffers.append(memoryview(value.tobytes()))
        return sent[id(value)]

    text = json.dumps(message, default=describe, check_circular=False, allow_nan=False)
    message.clear()
    released, _released[:] = _released.copy(), ()
    return to_js([text, json.dumps(released), *buffers], create_pyproxies=False)
