"""Which of a folder's weight files to load on a device."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from inlaid.core.folder import Folder
from inlaid.core.host.graphs import Device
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

_WIDENED = {"fp16": "fp32", "q4f16": "q4"}  # each type that computes in float16, and its like that does not
_INTEGER = ("int8", "q8", "uint8")  # others' files of these types multiply integers, which GPUs leave to the CPU
_COMFORTABLE, _POSSIBLE = 0.5, 0.9  # the share of a device's memory that weights may take


class _Choice(NamedTuple):
    dtype: str
    size: int


def graph_path(name: str, dtype: str) -> str:
    return f"onnx/{name}{SUFFIXES[dtype]}.onnx"


def direct_path(path: str) -> str:
    """Where an export has the form of a graph that Inlaid runs. It reads its weights from the graph's own files."""
    return path.removesuffix(".onnx") + ".direct.onnx"


def preferences(device: Device) -> list[str]:
    """The types of our own exports that suit a device, best first."""
    order = {
        "cuda": ["fp16", "fp32", "q8", "q4f16", "q4"],
        "webgpu": ["q8", "fp16", "fp32", "q4f16", "q4"],  # q8 is close to fp16, and half the download
    }.get(device["name"], ["int8", "fp32", "q8", "q4", "fp16", "q4f16"])
    return [dtype for dtype in order if _runs(dtype, device)]


async def graph_files(folder: Folder, name: str, dtype: str) -> dict[str, int]:
    """The sizes of a graph's file and of its external data files, in that order. Empty if there is no such graph."""
    files: dict[str, int] = {}
    path = following = graph_path(name, dtype)
    while (size := (await folder.sizes([following]))[0]) is not None:
        files[following] = size
        following = f"{path}_data" + (f"_{len(files) - 1}" if len(files) > 1 else "")
    return files


async def choose_weights(
    folder: Folder, names: Sequence[str], running: Running, device: Device, usual: Mapping[str, str] = {}
) -> dict[str, str]:
    """Each graph's weight type. `usual` has those that apps are known to run a published folder with."""
    asked = {name: running.dtype_of(name) for name in names}
    refuse_unknown(asked.values(), ["auto", *SUFFIXES], "dtype", "invalid_option")
    chosen: dict[str, _Choice] = {}
    smaller: dict[str, list[str]] = {}  # the types that each graph may still turn to
    for name, dtype in asked.items():
        trusted, untried = _ranked(folder, name, device, usual.get(name)) if dtype == "auto" else ([dtype], [])
        if not (choice := await _first(folder, name, trusted) or await _first(folder, name, untried)):
            raise await _no_weights(folder, name, dtype, device)
        chosen[name], smaller[name] = choice, trusted

    memory = device.get("memory") or float("inf")
    while smaller and _total(chosen) > memory * _COMFORTABLE:
        name = max(smaller, key=lambda name: chosen[name].size)
        if choice := await _first(folder, name, smaller[name], below=chosen[name].size):
            chosen[name] = choice
        else:
            del smaller[name]
    # Only WebAssembly's bound is sure. Elsewhere a caller who names the weights may know better.
    bounded = device["name"] == "wasm"
    if _total(chosen) > memory * _POSSIBLE and (bounded or "auto" in asked.values()):
        dtypes = ", ".join(sorted({choice.dtype for choice in chosen.values()}))
        problem = f"its weights ({dtypes}) take {_total(chosen) / 2**30:.1f} GiB, and {device['name']} has "
        advice = "Take smaller weights or another device" if bounded else "To try all the same, name a `dtype`"
        raise folder.error("device_unavailable", f"{problem}{memory / 2**30:.1f} GiB of memory in all. {advice}")
    return {name: choice.dtype for name, choice in chosen.items()}


def _total(chosen: Mapping[str, _Choice]) -> int:
    return sum(choice.size for choice in chosen.values())


def _runs(dtype: str, device: Device) -> bool:
    return device["half"] or device["name"] not in GPUS or dtype not in _WIDENED


def _ranked(folder: Folder, name: str, device: Device, usual: str | None) -> tuple[list[str], list[str]]:
    """The types to choose from, best first, and those to take only if the folder has no other.

    Our own float16 graphs keep their sums in float32. Others' may overflow, and then give finite nonsense that no check
    would catch, so they are trusted only where the folder names them or apps are known to use them.
    """
    if folder.manifest:
        return preferences(device), []
    gpu, named = device["name"] in GPUS, _named(folder.config.get("transformers.js_config"), name, device["name"])
    vouched = [named, _WIDENED.get(named or ""), usual if gpu else None, _WIDENED.get(usual or "", usual)]
    order = [*filter(None, vouched), "fp32", *_INTEGER, "q4"]
    trusted = [dtype for dtype in dict.fromkeys(order) if _runs(dtype, device) and not (gpu and dtype in _INTEGER)]
    return trusted, [dtype for dtype in _WIDENED if _runs(dtype, device)]


def _named(settings: Any, name: str, device: str) -> str | None:
    """The type that a folder's settings for transformers.js give a graph."""

    def member(value: Any, key: str) -> Any:
        return value.get(key) if isinstance(value, dict) else None

    dtype = member(member(member(settings, "device_config"), device), "dtype") or member(settings, "dtype")
    dtype = member(dtype, name) or dtype
    return dtype if isinstance(dtype, str) and dtype in SUFFIXES else None


async def _first(folder: Folder, name: str, dtypes: Sequence[str], below: float = float("inf")) -> _Choice | None:
    for dtype in dtypes:
        if (files := await graph_files(folder, name, dtype)) and (size := sum(files.values())) < below:
            return _Choice(dtype, size)
    return None


async def _no_weights(folder: Folder, name: str, asked: str, device: Device) -> InlaidError:
    found = await folder.has([graph_path(name, dtype) for dtype in SUFFIXES])
    if not (there := ", ".join(dtype for dtype, has in zip(SUFFIXES, found, strict=True) if has)):
        advice = f"run `inlaid export {folder.name} FOLDER`, a command of the Python package, and load that folder"
        return folder.error("model_file_missing", f"it has no onnx/{name}.onnx: {advice}")
    if asked == "auto":
        return InlaidError("device_unavailable", f"none of the model's weights ({there}) suit {device['name']}")
    return InputError("invalid_option", f"{folder.name} has no {asked} weights for {name}; it has {there}")
