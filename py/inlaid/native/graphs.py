"""ONNX Runtime. Model graphs run through I/O binding on every device, so tensors stay where they were made."""

import math
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Semaphore
from typing import Any

import numpy as np
import onnxruntime as ort

from inlaid.core.host.graphs import Device, Graph, Job, Port
from inlaid.core.host.values import Array, HostFailure, Part, Ref, Tensor
from inlaid.native import workers

_TYPES = {"float": "float32", "double": "float64"}
_CUDA = "CUDAExecutionProvider"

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
    def __init__(self, model: Path | bytes, device: str) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4  # failures are raised
        options.enable_mem_pattern = False  # it would remember a plan for every shape that it meets
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if isinstance(model, bytes):  # one of our own small graphs
            options.intra_op_num_threads = 1
        # TF32 keeps only 10 bits of each factor.
        providers = [(_CUDA, {"use_tf32": 0}), "CPUExecutionProvider"] if device == "cuda" else ["CPUExecutionProvider"]
        self.session = ort.InferenceSession(model, options, providers, enable_fallback=False)
        if device == "cuda" and _CUDA not in self.session.get_providers():
            raise HostFailure("runtime", "CUDA did not start: check the driver, and the CUDA and cuDNN libraries")
        self.device = device
        # One run of a model keeps several cores busy. More at once would only each need their own scratch memory.
        self._runs = Semaphore(max(1, workers.CORES // 4))
        self.inputs, self.outputs = _ports(self.session.get_inputs()), _ports(self.session.get_outputs())
        # Cached features, left among an encoder's scratch memory, would split it and so make it grow and grow.
        self._copies_out = device == "cpu" and isinstance(model, Path) and len(self.outputs) == 1

    def run(self, feeds: Mapping[str, Any], over: Mapping[str, str]) -> dict[str, Tensor]:
        binding, fresh = self._bind(feeds), [port for port in self.outputs if port["name"] not in over]
        for port in fresh:
            binding.bind_output(port["name"], self.device)
        for output, name in over.items():
            binding.bind_ortvalue_output(output, feeds[name].value)
        with self._runs:
            self.session.run_with_iobinding(binding)
        binding.clear_binding_inputs()  # an output keeps its binding alive
        # By index, in the order of binding. Iterating ends in a C++ exception, which can hold the GIL for long.
        values = binding.get_outputs_as_ortvaluevector()
        outputs = {port["name"]: Value(ort.OrtValue(values[n]), port["dtype"]) for n, port in enumerate(fresh)}
        if self._copies_out:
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
        cpu: Device = {"name": "cpu", "half": False, "problem": None, "emulated": False}
        if _CUDA not in ort.get_available_providers():
            return [
                {"name": "cuda", "half": True, "problem": "onnxruntime-gpu is not installed", "emulated": False},
                cpu,
            ]
        ort.preload_dlls()  # finds the CUDA libraries that pip installed
        return [{"name": "cuda", "half": True, "problem": None, "emulated": False}, cpu]

    async def load_graph(self, model: Ref | bytes, data: Mapping[str, Ref], device: str | None) -> Graph:
        # External data lies beside the model, where ONNX Runtime looks for it.
        with _runtime():
            session = Session(model, device or "cpu")
        return {"ref": session, "inputs": session.inputs, "outputs": session.outputs}

    async def run(self, graph: Session, feeds: Mapping[str, Tensor], over: Mapping[str, str] = {}) -> dict[str, Tensor]:
        with _runtime():
            return graph.run(feeds, over)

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
        return _view(part).copy()
