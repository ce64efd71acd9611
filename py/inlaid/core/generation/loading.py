"""Chooses a device, and loads graphs on it."""

from collections.abc import Awaitable, Callable, Container, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from inlaid.core.folder import Folder
from inlaid.core.generation.weights import direct_path, graph_files
from inlaid.core.host import Host
from inlaid.core.host.graphs import Device, Graph
from inlaid.core.host.values import HostFailure
from inlaid.errors import InlaidError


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


async def warm_up(host: Host, wanted: str) -> None:
    """Have the host start on the likeliest device, while a model's settings and tokenizer load."""
    with suppress(InlaidError):
        await host.warm_up((await usable_devices(host, wanted))[0][0]["name"])


async def load_graphs(
    folder: Folder,
    dtypes: Mapping[str, str],
    device: Device,
    replayable: Container[str] = (),
    check: Coroutine[Any, Any, None] | None = None,
) -> dict[str, Graph]:
    """The `check` of the device runs while the files are fetched, and has to pass before any is opened."""
    checked = check and _begin(folder.host, check)
    paths = {name: await _paths(folder, name, dtype) for name, dtype in dtypes.items()}
    # Tied embeddings are one file under two names. WebAssembly is handed its bytes, so there it is fetched only once.
    listed = folder.manifest.get("files", {}) if device["name"] in ("wasm", "webgpu") else {}
    first: dict[str, str] = {}
    sources = {p: first.setdefault(listed.get(p, {}).get("sha256", p), p) for own in paths.values() for p in own}
    files = dict(zip(first.values(), await folder.require(list(first.values())), strict=True))
    refs = {path: files[source]["ref"] for path, source in sources.items()}
    files.clear()  # so that each file is let go once its graph has loaded
    if checked:
        await checked()
    graphs = {}
    for name, (path, *extra) in paths.items():
        external = {other.removeprefix("onnx/"): refs.pop(other) for other in extra}
        try:
            graphs[name] = await folder.host.load_graph(refs.pop(path), external, device["name"], name in replayable)
        except HostFailure as failure:
            if failure.kind != "runtime":
                raise
            raise folder.error("runtime", f"ONNX Runtime could not open {path}: {failure.detail}") from None
    return graphs


async def _paths(folder: Folder, name: str, dtype: str) -> list[str]:
    """The graph to open, and then its external data."""
    paths = list(await graph_files(folder, name, dtype))
    return [direct, *paths] if (direct := direct_path(paths[0])) in folder.manifest.get("files", ()) else paths


def _begin(host: Host, work: Coroutine[Any, Any, None]) -> Callable[[], Awaitable[None]]:
    """Start `work` beside the caller. The result waits for it, and raises what it raised."""
    ended, errors = host.event(), list[Exception]()

    async def run() -> None:
        try:
            await work
        except Exception as error:
            errors.append(error)
        ended.set()

    async def wait() -> None:
        await ended.wait()
        if errors:
            raise errors.pop()

    host.spawn(run())
    return wait
