"""The host's services that run ONNX graphs, and make their tensors."""

import math
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from threading import RLock

import numpy as np
import onnxruntime as ort

from inlaid.core.host.graphs import Device, Graph, Job
from inlaid.core.host.values import Array, HostFailure, Part, Ref, Tensor
from inlaid.native import tasks, workers
from inlaid.native.devices import REPLAYING, list_devices
from inlaid.native.replays import ReplayingSession
from inlaid.native.sessions import Session, Value

# One thread at a time may use a GPU. WebGPU's sessions share one queue, and any other call spoils a recording on CUDA.
_gpu = RLock()

if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
    ort.disable_telemetry_events()  # for a program that imported it before us


@contextmanager
def _runtime() -> Iterator[None]:
    try:
        yield
    except HostFailure:
        raise
    except Exception as error:  # ONNX Runtime's exceptions have no base of their own
        raise HostFailure("runtime", str(error)) from error


def _turn(device: str | None) -> AbstractContextManager[object]:
    return nullcontext() if device in (None, "cpu") else _gpu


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

    async def warm_up(self, device: str) -> None:
        """ONNX Runtime has been imported."""

    async def load_graph(
        self, model: Ref | bytes, data: Mapping[str, Ref], device: str | None, replayable: bool = False
    ) -> Graph:
        session: Session | None = None
        with _turn(device):
            if replayable and device in REPLAYING:
                with suppress(HostFailure), _runtime():  # It refuses if it has to leave a node to the CPU.
                    session = ReplayingSession(model, data, device)
            replays = session is not None
            with _runtime():
                session = session or Session(model, data, device or "cpu")
        return {"ref": session, "inputs": session.inputs, "outputs": session.outputs, "replays": replays}

    async def run(
        self,
        graph: Session,
        feeds: Mapping[str, Tensor],
        over: Mapping[str, str] = {},
        lasting: bool = False,
        repeated: bool = False,
    ) -> dict[str, Tensor]:
        if tasks.exiting.is_set():
            raise HostFailure("runtime", "the program is ending")
        with _runtime(), _turn(graph.device):
            return graph.repeat(feeds, over) if repeated else graph.run(feeds, over, lasting)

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

    async def read_ahead(self, tensor: Tensor) -> None:
        """No run is left in a queue."""

    async def read(self, part: Part) -> Array:
        device = part.tensor.value.device_name() if isinstance(part.tensor, Value) else "cpu"
        with _runtime(), _turn(device):
            return _view(part).copy() if device == "cpu" else _view(part)
