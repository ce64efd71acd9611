"""ONNX Runtime's sessions. They run through I/O binding on every device, so tensors stay where they were made."""

import ctypes
import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import onnxruntime as ort

from inlaid.core.host.graphs import Port
from inlaid.core.host.values import Array, Tensor
from inlaid.native.devices import create_session, session_options

_TYPES = {"float": "float32", "double": "float64"}


class Value:
    """A graph's output, on the graph's device."""

    __slots__ = ("__weakref__", "dtype", "shape", "value")

    def __init__(self, value: Any, dtype: str) -> None:
        self.value, self.dtype = value, dtype
        self.shape: tuple[int, ...] = tuple(value.shape())

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Session:
    def __init__(
        self, model: Path | bytes, data: Mapping[str, Path], device: str, provider: Mapping[str, str] = {}
    ) -> None:
        """`provider` has further options for the device's execution provider."""
        options = session_options(device, provider)
        if isinstance(model, bytes):  # one of our own small graphs
            options.intra_op_num_threads = 1
        # ONNX Runtime refuses external data that a link leads away from the graph, as those in the hub's cache do.
        folder = model.resolve().parent if isinstance(model, Path) else None
        if any(path.resolve().parent != folder for path in data.values()):
            self._mapped = mapped = [np.memmap(path, mode="r") for path in data.values()]
            options.add_external_initializers_from_files_in_memory(list(data), mapped, [m.size for m in mapped])
        self._open = partial(create_session, model, options, device, provider)
        self.device = device
        self._run_options: Any = None
        self.session = self._open()
        self.inputs, self.outputs = _ports(self.session.get_inputs()), _ports(self.session.get_outputs())
        if isinstance(model, Path):
            _threaded.add(self)

    def run(self, feeds: Mapping[str, Any], over: Mapping[str, str], lasting: bool) -> dict[str, Tensor]:
        self.session = self.session or self._open()
        binding, fresh = self._bind(feeds), [port for port in self.outputs if port["name"] not in over]
        for port in fresh:
            binding.bind_output(port["name"], self.device)
        for output, name in over.items():
            binding.bind_ortvalue_output(output, feeds[name].value)
        self.session.run_with_iobinding(binding, self._run_options)
        binding.clear_binding_inputs()  # an output keeps its binding alive
        # By index, in the order of binding. Iterating ends in a C++ exception, which can hold the GIL for long.
        values = binding.get_outputs_as_ortvaluevector()
        outputs = {port["name"]: Value(ort.OrtValue(values[n]), port["dtype"]) for n, port in enumerate(fresh)}
        if lasting and self.device == "cpu":  # Left in the arena, they would split it and so make it grow and grow.
            return {name: output.value.numpy().copy() for name, output in outputs.items()}
        return dict(outputs)

    def repeat(self, feeds: Mapping[str, Any], over: Mapping[str, str]) -> dict[str, Tensor]:
        """A run that will come again, over the same tensors."""
        return self.run(feeds, over, False)

    def run_into(self, feeds: Mapping[str, Tensor], out: Array) -> None:
        binding = self._bind(feeds)
        binding.bind_output("out", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        self.session.run_with_iobinding(binding)

    def _bind(self, feeds: Mapping[str, Tensor]) -> Any:
        binding = self.session.io_binding()
        for name, tensor in feeds.items():
            if isinstance(tensor, Value):
                binding.bind_ortvalue_input(name, tensor.value)
            else:
                binding.bind_cpu_input(name, tensor)
        return binding


_threaded: WeakSet[Session] = WeakSet()


def _forget_threads() -> None:
    """A forked child has none of a session's threads. It opens the graph again if it needs it."""
    for graph in _threaded:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(graph.session))  # Freeing it would wait for those threads.
        graph.session = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def _ports(arguments: Sequence[Any]) -> list[Port]:
    ports: list[Port] = []
    for argument in arguments:
        kind = argument.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) else None for size in argument.shape]
        ports.append({"name": argument.name, "dtype": _TYPES.get(kind, kind), "shape": shape})
    return ports
