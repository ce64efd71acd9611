"""ONNX Runtime. Model graphs run through I/O binding on every device, so tensors stay where they were made."""

import ctypes
import math
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any
from weakref import WeakSet

import numpy as np
import onnxruntime as ort

from inlaid.core.host.graphs import Device, Graph, Job, Port
from inlaid.core.host.values import Array, HostFailure, Part, Ref, Tensor
from inlaid.native import tasks, workers
from inlaid.native.devices import create_session, list_devices, session_options

_TYPES = {"float": "float32", "double": "float64"}
# All of WebGPU's sessions share one queue of commands, which only one thread may use at a time.
_webgpu = RLock()

if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
    ort.disable_telemetry_events()  # for a program that imported it before us


class Value:
    """A graph's output, on the graph's device."""

    __slots__ = ("dtype", "value")

    def __init__(self, value: Any, dtype: str) -> None:
        self.value, self.dtype = value, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape())

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Session:
    def __init__(self, model: Path | bytes, data: Mapping[str, Path], device: str) -> None:
        options = session_options(device)
        if isinstance(model, bytes):  # one of our own small graphs
            options.intra_op_num_threads = 1
        # ONNX Runtime refuses external data that a link leads away from the graph, as those in the hub's cache do.
        folder = model.resolve().parent if isinstance(model, Path) else None
        if any(path.resolve().parent != folder for path in data.values()):
            self._mapped = mapped = [np.memmap(path, mode="r") for path in data.values()]
            options.add_external_initializers_from_files_in_memory(list(data), mapped, [m.size for m in mapped])
        self._open = partial(create_session, model, options, device)
        self.device = device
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
        self.session.run_with_iobinding(binding)
        binding.clear_binding_inputs()  # an output keeps its binding alive
        # By index, in the order of binding. Iterating ends in a C++ exception, which can hold the GIL for long.
        values = binding.get_outputs_as_ortvaluevector()
        outputs = {port["name"]: Value(ort.OrtValue(values[n]), port["dtype"]) for n, port in enumerate(fresh)}
        if lasting and self.device == "cpu":  # Left in the arena, they would split it and so make it grow and grow.
            return {name: output.value.numpy().copy() for name, output in outputs.items()}
        return dict(outputs)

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


@contextmanager
def _runtime() -> Iterator[None]:
    try:
        yield
    except HostFailure:
        raise
    except Exception as error:  # ONNX Runtime's exceptions have no base of their own
        raise HostFailure("runtime", str(error)) from error


def _turn(device: str | None) -> AbstractContextManager[object]:
    return _webgpu if device == "webgpu" else nullcontext()


def _view(part: Part) -> Array:
    array = part.tensor.value.numpy() if isinstance(part.tensor, Value) else np.asarray(part.tensor)
    view: Array = array.reshape(-1)[part.start : part.start + math.prod(part.shape)].reshape(part.shape)
    return view


def _fill(array: Array, ones: Sequence[tuple[int, int]]) -> None:
    for start, stop in ones:
        array.reshape(-1)[start:stop] = 1


def _work(jobs: deque[Job]) -> None:
    while True:
        try:
            source, graph, feeds, target = jobs.popleft()
        except IndexError:
            return
        graph.run_into({**feeds, "lines": _view(source)}, _view(target))


class Graphs:
    pixel_workers = workers.PIXEL_WORKERS

    async def devices(self) -> list[Device]:
        return list_devices()

    async def load_graph(self, model: Ref | bytes, data: Mapping[str, Ref], device: str | None) -> Graph:
        with _runtime(), _turn(device):
            session = Session(model, data, device or "cpu")
        return {"ref": session, "inputs": session.inputs, "outputs": session.outputs}

    async def run(
        self, graph: Session, feeds: Mapping[str, Tensor], over: Mapping[str, str] = {}, lasting: bool = False
    ) -> dict[str, Tensor]:
        if tasks.exiting.is_set():
            raise HostFailure("runtime", "the program is ending")
        with _runtime(), _turn(graph.device):
            return graph.run(feeds, over, lasting)

    async def output(self, dtype: str, shape: Sequence[int], ones: Sequence[tuple[int, int]]) -> tuple[Tensor, Ref]:
        array = np.zeros(shape, dtype)
        return array, workers.Errand("pixels", partial(_fill, array, ones)) if ones else None

    async def complete(self, pending: Sequence[workers.Errand[None] | None]) -> None:
        for errand in filter(None, pending):
            errand.result()

    async def zeros(self, dtype: str, shape: Sequence[int]) -> Tensor:
        return np.zeros(shape, dtype)

    async def scratch(self, dtype: str, shape: Sequence[int]) -> Tensor:
        return np.empty(shape, dtype)

    async def compute(self, jobs: Sequence[Job]) -> None:
        queue = deque(jobs)
        helpers = [workers.pool("pixels").submit(_work, queue) for _ in range(min(len(jobs), self.pixel_workers) - 1)]
        with _runtime():
            try:
                _work(queue)
            finally:
                queue.clear()
                wait(started := [helper for helper in helpers if not helper.cancel()])
            for helper in started:
                helper.result()

    async def read(self, part: Part) -> Array:
        with _turn(part.tensor.value.device_name() if isinstance(part.tensor, Value) else None):
            return _view(part).copy()
