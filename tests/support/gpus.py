"""GPUs for machines that have none: the CPU under a GPU's name, and the software adapter that comes with Chromium."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from inlaid.native import devices
from inlaid.native.host import NativeHost
from inlaid.native.replays import ReplayingSession
from support.paths import ROOT

DRIVER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
SOFTWARE = {"VK_ICD_FILENAMES": str(DRIVER), "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
SOFTWARE_FLAGS = "--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"  # for Chromium
# There ONNX Runtime's attention is wrong for 32 new tokens or more, so a model has to keep to shorter pieces.
SHORT_PIECES = """
from inlaid.core.generation import device_check
device_check.CHECKED_LENGTHS = (16, 0), (16, 70), (1, 207)
"""


def on_software_adapter(program, *arguments):
    environment = os.environ | SOFTWARE | {"PYTHONPATH": str(ROOT / "tests")}
    return subprocess.run([sys.executable, "-c", program, *arguments], env=environment, capture_output=True, text=True)


def pretend(monkeypatch, name, provider="cpu"):
    """Make the core take every path that it takes on a GPU of this name, while `provider` runs the graphs.

    A recording keeps the scalars of its first run, as CUDA's does.
    """
    load, replay, first_scalars = NativeHost.load_graph, ReplayingSession._replay, {}
    device = {"name": name, "half": False, "problem": None, "emulated": False, "queues": name == "webgpu"}

    async def only_it(_):
        return [device]

    def replaying(session, recording, feeds):
        scalars = {key: value for key, value in feeds.items() if isinstance(value, np.ndarray) and not value.ndim}
        return replay(session, recording, {**feeds, **first_scalars.setdefault(recording.options, scalars)})

    monkeypatch.setattr(NativeHost, "devices", only_it)
    monkeypatch.setattr(
        NativeHost, "load_graph", lambda host, model, data, on, *rest: load(host, model, data, on and provider, *rest)
    )
    if name == "cuda":
        monkeypatch.setitem(devices.REPLAYING, provider, {"enableGraphCapture": "1"})
        monkeypatch.setattr(ReplayingSession, "_replay", replaying)
