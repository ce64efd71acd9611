"""Runs that a GPU records once and then replays with one launch: CUDA graphs."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime as ort

from inlaid.core.host.values import HostFailure, Tensor
from inlaid.native.devices import REPLAYING
from inlaid.native.sessions import Session, Value

_UNRECORDED = -1


class _Recording(NamedTuple):
    """It reads and writes the same memory each time."""

    binding: Any
    options: Any
    inputs: dict[str, Any]
    outputs: dict[str, Any]


class ReplayingSession(Session):
    def __init__(self, model: Path | bytes, data: Mapping[str, Path], device: str) -> None:
        # CUDA's recordings belong to the thread that made them, and such a session keeps handles for each that runs it.
        self._thread = ThreadPoolExecutor(1, "inlaid-gpu")
        self._thread.submit(super().__init__, model, data, device, REPLAYING[device]).result()
        self._run_options, self._numbers = _run_options(_UNRECORDED), count()
        self._recordings: WeakKeyDictionary[Value, _Recording] = WeakKeyDictionary()  # by a tensor that it writes over

    def run(self, feeds: Mapping[str, Any], over: Mapping[str, str], lasting: bool) -> dict[str, Tensor]:
        return self._thread.submit(super().run, feeds, over, lasting).result()

    def repeat(self, feeds: Mapping[str, Any], over: Mapping[str, str]) -> dict[str, Tensor]:
        key = feeds[next(iter(over.values()))]
        if key not in self._recordings:
            self._recordings[key] = self._thread.submit(self._record, feeds, over).result()
        return self._thread.submit(self._replay, self._recordings[key], feeds).result()

    def _record(self, feeds: Mapping[str, Any], over: Mapping[str, str]) -> _Recording:
        """An ordinary run makes the outputs' memory. Running a step twice writes the same keys and values twice."""
        outputs: dict[str, Any] = super().run(feeds, over, False)
        binding, inputs = self.session.io_binding(), {}
        for port, memory in zip(self.inputs, self.session.get_input_memory_infos(), strict=True):
            name, given = port["name"], feeds[port["name"]]
            if name not in over.values():
                device = "cpu" if memory.name in ("Cpu", "CudaPinned") else self.device
                inputs[name] = self.session.create_ortvalue_from_shape_and_type(
                    given.shape, np.dtype(given.dtype), device
                )
                _fill(inputs[name], given)
            binding.bind_ortvalue_input(name, given.value if name in over.values() else inputs[name])
        for name, tensor in (outputs | {output: feeds[name] for output, name in over.items()}).items():
            binding.bind_ortvalue_output(name, tensor.value)
        recording = _Recording(binding, _run_options(next(self._numbers)), inputs, outputs)

        expected = [output.value.numpy().copy() for output in outputs.values()]
        self._replay(recording, feeds)
        for right, output in zip(expected, outputs.values(), strict=True):
            if not np.allclose(output.value.numpy(), right, rtol=0.02, atol=0.1, equal_nan=True):
                raise HostFailure("runtime", "a replay gave other values than the run that it recorded")
        return recording

    def _replay(self, recording: _Recording, feeds: Mapping[str, Any]) -> dict[str, Tensor]:
        for name, place in recording.inputs.items():
            _fill(place, feeds[name])
        recording.binding.synchronize_inputs()
        self.session.run_with_iobinding(recording.binding, recording.options)
        return dict(recording.outputs)


def _fill(place: Any, tensor: Tensor) -> None:
    place.update_inplace(tensor.value if isinstance(tensor, Value) else tensor)


def _run_options(number: int) -> Any:
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(number))
    return options
