"""Chooses a device, and loads graphs on it."""

import math
from collections.abc import Mapping

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.folder import Folder
from inlaid.core.generation.weights import GPUS as GPUS
from inlaid.core.generation.weights import choose_weights as choose_weights
from inlaid.core.generation.weights import graph_files
from inlaid.core.generation.weights import graph_path as graph_path
from inlaid.core.host import Host
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.host.values import Array, HostFailure, Part
from inlaid.errors import InlaidError

CHECKED_LENGTHS = ((70, 0), (137, 70), (1, 207))  # new and cached tokens: a prompt, a later turn, one step of a reply


async def usable_devices(host: Host, wanted: str) -> tuple[list[Device], list[str]]:
    """The devices to try, in order, and why each better one is not among them."""
    devices = await host.devices()
    if wanted == "auto":
        usable = [device for device in devices if not device["problem"] and device["emulated"] is False]
        better = devices[: devices.index(usable[0])]
        return usable, [f"{device['name']}: {device['problem'] or 'it is emulated'}" for device in better]
    for device in devices:
        if device["name"] == wanted:
            if device["problem"]:
                raise InlaidError("device_unavailable", f"the device {wanted!r} cannot be used: {device['problem']}")
            return [device], []
    names = ", ".join(device["name"] for device in devices)
    raise InlaidError("device_unavailable", f"this runtime has no device {wanted!r}; it has {names}")


async def check_device(graphs: BuiltinGraphs, device: Device, half: bool) -> None:
    """Refuse a GPU whose attention is not the CPU's. Some drivers get it wrong without a word, at some lengths only."""
    host = graphs.host
    trusted = await graphs.get("attend_float32", (await host.devices())[-1]["name"])
    suspect = await graphs.get("attend_float16" if half else "attend_float32", device["name"])
    for new, past in CHECKED_LENGTHS:
        angles = np.arange(past + new)[:, None] * 0.8 ** np.arange(32)
        feeds = {
            "x": _noise(1, new, 64),
            "weights": _noise(64, 512) / 3,
            "keys": _noise(1, 2, past, 64),
            "values": _noise(1, 2, past, 64)[..., ::-1].copy(),
            "cos": np.cos(angles).astype(np.float32),
            "sin": np.sin(angles).astype(np.float32),
            "last": np.array([past + new - 1], np.int32),
            "total": np.array(past + new, np.int32),
        }
        outputs = [(await host.run(graph, feeds))["out"] for graph in (trusted, suspect)]
        right, given = [await host.read(Part(out, 0, out.shape)) for out in outputs]
        if not (error := np.abs(given - right).max()) < (0.1 if half else 0.01):
            raise InlaidError("device_unavailable", f"it got a known answer wrong, by {error:.2g} over {new} tokens")


def _noise(*shape: int) -> Array:
    """Patternless values between -1 and 1."""
    return np.sin(np.arange(math.prod(shape), dtype=np.float64) ** 2).astype(np.float32).reshape(shape)


async def load_graphs(folder: Folder, dtypes: Mapping[str, str], device: Device) -> dict[str, Graph]:
    paths = {name: list(await graph_files(folder, name, dtype)) for name, dtype in dtypes.items()}
    # Tied embeddings are one file under two names. WebAssembly is handed its bytes, so there it is fetched only once.
    listed = folder.manifest.get("files", {}) if device["name"] in ("wasm", "webgpu") else {}
    first: dict[str, str] = {}
    sources = {p: first.setdefault(listed.get(p, {}).get("sha256", p), p) for own in paths.values() for p in own}
    files = dict(zip(first.values(), await folder.require(list(first.values())), strict=True))
    refs = {path: files[source]["ref"] for path, source in sources.items()}
    files.clear()  # so that each file is let go once its graph has loaded
    graphs = {}
    for name, (path, *extra) in paths.items():
        external = {other.removeprefix("onnx/"): refs.pop(other) for other in extra}
        try:
            graphs[name] = await folder.host.load_graph(refs.pop(path), external, device["name"])
        except HostFailure as failure:
            if failure.kind != "runtime":
                raise
            raise folder.error("runtime", f"ONNX Runtime could not open {path}: {failure.detail}") from None
    return graphs
