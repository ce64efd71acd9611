"""The devices that ONNX Runtime has here, and how a session is put on each."""

import os
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import onnxruntime as ort

from inlaid.core.host.graphs import Device
from inlaid.core.host.values import HostFailure

_CPU = "CPUExecutionProvider"
_PROVIDERS = {"cpu": _CPU, "cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
_WEBGPU_PLUGIN = "onnxruntime_ep_webgpu"
# The devices that replay recorded runs, with their provider's option for that. On WebGPU it was slower than not to.
REPLAYING = {"cuda": {"enable_cuda_graph": "1"}}


def list_devices() -> list[Device]:
    cpu: Device = {"name": "cpu", "half": False, "problem": None, "emulated": False}
    if hasattr(os, "sysconf"):
        cpu["memory"] = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return [_cuda(), _webgpu(), cpu]


def create_session(model: Any, options: ort.SessionOptions, device: str, provider: Mapping[str, str]) -> Any:
    # TF32 keeps only 10 bits of each factor. A plugin's provider is in the options already.
    providers = {"cpu": [_CPU], "cuda": [(_PROVIDERS["cuda"], {"use_tf32": 0, **provider}), _CPU]}.get(device)
    session = ort.InferenceSession(model, options, providers, enable_fallback=False)
    if _PROVIDERS[device] not in session.get_providers():
        raise HostFailure("runtime", f"{_PROVIDERS[device]} did not start: check the GPU's driver and libraries")
    return session


def session_options(device: str, provider: Mapping[str, str]) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 4  # Failures are raised.
    options.enable_mem_pattern = False  # It would remember a plan for every shape that it meets.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device == "webgpu":
        options.add_provider_for_devices([_adapter()], dict(provider))
    return options


def _cuda() -> Device:
    if installed := _PROVIDERS["cuda"] in ort.get_available_providers():
        ort.preload_dlls()  # This finds the CUDA libraries that pip installed.
    problem = None if installed else "onnxruntime-gpu is not installed: `inlaid install-cuda` does that"
    return {"name": "cuda", "half": True, "problem": problem, "emulated": False}


def _webgpu() -> Device:
    adapter = _adapter()
    missing = "there is no GPU for it" if find_spec(_WEBGPU_PLUGIN) else "the extra `webgpu` is not installed"
    emulated = bool(adapter) and adapter.device.type != ort.OrtHardwareDeviceType.GPU
    # The plugin does not say whether an adapter has float16, so that is used only when it is asked for.
    return {"name": "webgpu", "half": False, "problem": None if adapter else missing, "emulated": emulated}


@cache
def _adapter() -> Any:
    if not find_spec(_WEBGPU_PLUGIN):
        return None
    ort.register_execution_provider_library("inlaid-webgpu", import_module(_WEBGPU_PLUGIN).get_library_path())
    return next((device for device in ort.get_ep_devices() if device.ep_name == _PROVIDERS["webgpu"]), None)
