"""Writes one ONNX model without holding its weights in memory.

Weights go to external data files as they arrive. If the whole model then fits under the limit, they are copied into
the .onnx file, whose protobuf framing is written here because the library can only serialize a message whole.
The direct graph has no weights of its own: to it, the model's files are external data.
"""

from collections.abc import Callable, Container
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from inlaid.core.generation.weights import direct_path

# Shape inference cannot read external tensors, so shapes, axes and the like stay in the graph.
_SMALL = 1024
# ONNX Runtime maps external tensors in place, and its kernels want them aligned.
_ALIGNMENT = 4096
_INLINE_ALIGNMENT = 64


class _Stored(NamedTuple):
    tensor: TensorProto  # its name, type and shape
    file: Path
    offset: int
    length: int


class ModelFile:
    """`limit` is the most bytes in one file. A tensor larger than that gets a data file to itself."""

    def __init__(self, path: Path, limit: int) -> None:
        self._path = path
        self._limit = limit
        self._small: list[TensorProto] = []
        self._stored: list[_Stored] = []
        self._shared: list[_Stored] = []
        self._data_files: list[Path] = []

    def add(self, name: str, array: NDArray[Any], shared: bool = False) -> None:
        """`shared` tensors are another graph's too. They get data files of their own, which are then equal in both."""
        if array.nbytes < _SMALL:
            self._small.append(numpy_helper.from_array(array, name))
            return
        group = self._shared if shared else self._stored
        path, offset = self._place(group, array.nbytes)
        with path.open("ab") as file:
            file.write(bytes(offset - file.tell()))
            # In slabs, so that a transposed view is never copied whole.
            for slab in np.array_split(array, 1 + array.nbytes // 2**22):
                file.write(slab.tobytes())
        tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        group.append(_Stored(tensor, path, offset, array.nbytes))

    def finish(self, model: ModelProto, direct: ModelProto, needed: Container[str]) -> int:
        """Write both .onnx files, and return the number of data files beside them. `direct` reads what is `needed`."""
        model.graph.initializer.extend(self._small)
        tensors = len(self._stored) + len(self._shared)
        whole = model.ByteSize() + sum(stored.length for stored in self._stored) + _SMALL * tensors < self._limit
        external = self._shared if whole else self._shared + self._stored
        files = dict.fromkeys(stored.file for stored in external)
        names = {file: f"{self._path.name}_data{f'_{number}' if number else ''}" for number, file in enumerate(files)}
        references = [_reference(stored, names[stored.file], stored.offset) for stored in external]
        model.graph.initializer.extend(references)
        if whole:
            references += self._write_whole(model)
        else:
            self._path.write_bytes(model.SerializeToString())
        direct.graph.initializer.extend(tensor for tensor in (*self._small, *references) if tensor.name in needed)
        self._path.with_name(direct_path(self._path.name)).write_bytes(direct.SerializeToString())
        for file in self._data_files:
            if file in names:
                file.rename(file.with_name(names[file]))
            else:
                file.unlink()
        return len(names)

    def _place(self, group: list[_Stored], length: int) -> tuple[Path, int]:
        if group:
            last = group[-1]
            offset = -(-(last.offset + last.length) // _ALIGNMENT) * _ALIGNMENT
            if offset + length <= self._limit:
                return last.file, offset
        self._data_files.append(self._path.with_name(f"{self._path.name}.{len(self._data_files)}"))
        return self._data_files[-1], 0

    def _write_whole(self, model: ModelProto) -> list[TensorProto]:
        """Returns a reference to each tensor's place in the file."""
        graph = model.graph.SerializeToString()
        model.ClearField("graph")
        heads, length, references = [], len(graph), []
        for stored in self._stored:
            heads.append(_aligning(partial(_inline_head, stored), length))
            length += len(heads[-1]) + stored.length

        def opening(blanks: str) -> bytes:
            model.doc_string = blanks
            return bytes(model.SerializeToString()) + _field(ModelProto.GRAPH_FIELD_NUMBER, length)

        with self._path.open("wb") as file:
            file.write(_aligning(opening, 0) + graph)
            for head, stored in zip(heads, self._stored, strict=True):
                file.write(head)
                references.append(_reference(stored, self._path.name, file.tell()))
                with stored.file.open("rb") as source:
                    source.seek(stored.offset)
                    file.write(source.read(stored.length))
        return references


def _reference(stored: _Stored, location: str, offset: int) -> TensorProto:
    tensor = TensorProto(data_location=TensorProto.EXTERNAL)
    tensor.MergeFrom(stored.tensor)
    for key, value in {"location": location, "offset": offset, "length": stored.length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _aligning(head: Callable[[str], bytes], position: int) -> bytes:
    """A head that starts at `position`, with as long a blank doc string as makes it end on a boundary."""
    heads = (head(" " * blanks) for blanks in count(1))
    return next(own for own in heads if (position + len(own)) % _INLINE_ALIGNMENT == 0)


def _inline_head(stored: _Stored, blanks: str) -> bytes:
    """Everything of a graph's initializer that comes before the tensor's own bytes."""
    tensor: bytes = stored.tensor.SerializeToString() + TensorProto(doc_string=blanks).SerializeToString()
    tensor += _field(TensorProto.RAW_DATA_FIELD_NUMBER, stored.length)
    return _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(tensor) + stored.length) + tensor


def _field(number: int, length: int) -> bytes:
    """The start of a length-delimited protobuf field whose number is below 16: its tag, then a varint."""
    head = bytearray([number << 3 | 2])
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length])
