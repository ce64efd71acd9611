"""Chooses a device and the weight files that suit it, and loads them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.folder import Folder
from inlaid.core.host import Host
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.host.values import Array, HostFailure, Part
from inlaid.core.options import Running
from inlaid.core.validation import refuse_unknown
from inlaid.errors import InlaidError, InputError

SUFFIXES = {
    "fp32": "",
    "fp16": "_fp16",
    "int8": "_int8",
    "uint8": "_uint8",
    "q8": "_quantized",
    "q4": "_q4",
    "q4f16": "_q4f16",
    "bnb4": "_bnb4",
}
GPUS = ("cuda", "webgpu")
CHECKED_LENGTHS = ((70, 0), (137, 70), (1, 207))  # new and cached tokens: a prompt, a later turn, one step of a reply


def preferences(device: Device, own_export: bool) -> list[str]:
    """Weight types, best first. Others' int8 files scale whole tensors, which gives visibly worse answers."""
    if device["name"] in GPUS:
        return ["fp16", "fp32", "q4f16", "q4"] if device["half"] else ["fp32", "q4"]
    order = ["fp32", "int8", "q8", "uint8", "q4", "fp16"]
    return ["int8", *order] if own_export else order


async def usable_devices(host: Host, wanted: str) -> tuple[list[Device], list[str]]:
    """The devices to try, in order, and why each better one is not among them."""
    devices = await host.devices()
    if wanted == "auto":
        problems = {d["name"]: d["problem"] or "it is emulated" for d in devices if d["problem"] or d["emulated"]}
        return [d for d in devices if d["name"] not in problems], [f"{name}: {why}" for name, why in problems.items()]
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


async def choose_weights(
    folder: Folder, names: Sequence[str], running: Running, device: Device, usual: Mapping[str, str] = {}
) -> dict[str, str]:
    """Each graph's weight type."""
    chosen = {}
    for name in names:
        asked = running.dtype_of(name)
        refuse_unknown([asked], ["auto", *SUFFIXES], "dtype", "invalid_option")
        for candidate in preferences(device, bool(folder.manifest)) if asked == "auto" else [asked]:
            if (await folder.has([graph_path(name, candidate)]))[0]:
                chosen[name] = candidate
                break
        else:
            found = await folder.has([graph_path(name, other) for other in SUFFIXES])
            if not (there := ", ".join(other for other, has in zip(SUFFIXES, found, strict=True) if has)):
                advice = f"run `inlaid export {folder.name} FOLDER`, and load that folder"
                raise folder.error("model_file_missing", f"it has no onnx/{name}.onnx: {advice}")
            if asked == "auto":
                raise InlaidError("device_unavailable", f"none of the model's weights ({there}) suit {device['name']}")
            raise InputError("invalid_option", f"{folder.name} has no {asked} weights for {name}; it has {there}")
    return chosen


async def load_graphs(folder: Folder, dtypes: Mapping[str, str], device: Device) -> dict[str, Graph]:
    paths = {}
    for name, dtype in dtypes.items():
        path = graph_path(name, dtype)
        own = paths[name] = [path]
        while (await folder.has([data := path + "_data" + (f"_{len(own) - 1}" if len(own) > 1 else "")]))[0]:
            own.append(data)
    every = [path for own in paths.values() for path in own]
    files = dict(zip(every, await folder.require(every), strict=True))
    graphs = {}
    for name, (path, *extra) in paths.items():
        external = {other.removeprefix("onnx/"): files.pop(other)["ref"] for other in extra}
        try:
            graphs[name] = await folder.host.load_graph(files.pop(path)["ref"], external, device["name"])
        except HostFailure as failure:
            if failure.kind != "runtime":
                raise
            raise folder.error("runtime", f"ONNX Runtime could not open {path}: {failure.detail}") from None
    return graphs


def graph_path(name: str, dtype: str) -> str:
    return f"onnx/{name}{SUFFIXES[dtype]}.onnx"
