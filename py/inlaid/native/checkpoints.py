"""Checkpoints that have safetensors and no ONNX graphs: fetched, exported once, and kept."""

import json
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from inlaid.core.family.family import Family
from inlaid.core.folder import MANIFEST, Folder
from inlaid.core.generation import loading
from inlaid.core.options import Running
from inlaid.native.folders import Directory, Repository
from inlaid.native.loading import open_folder
from inlaid.native.sync import run_sync

_SHARDS = "model.safetensors.index.json"
_SINGLE = "model.safetensors"


class Checkpoint:
    """One version of a checkpoint's files, in a folder or on the hub. Only those that are asked for are fetched."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self.name = folder, folder.name

    @property
    def path(self) -> Path:
        """The folder in which the fetched files lie."""
        return self.file("config.json").parent

    def has(self, name: str) -> bool:
        return run_sync(self._folder.has([name]))[0]

    def files(self, names: Sequence[str]) -> list[Path]:
        return [file["ref"] for file in run_sync(self._folder.require(names))]

    def file(self, name: str) -> Path:
        return self.files([name])[0]

    def optional(self, name: str) -> Path | None:
        return self.file(name) if self.has(name) else None

    def other(self, name: str) -> "Checkpoint":
        """A checkpoint that this one names, such as its vision tower's."""
        store = self._folder.ref
        if isinstance(store, Repository):
            return open_checkpoint(name, None, store.token, store.offline)
        return open_checkpoint(name)


def open_checkpoint(
    name: str | Path, revision: str | None = None, token: str | None = None, offline: bool = False
) -> Checkpoint:
    return Checkpoint(open_folder(name, revision, token, offline))


async def fetch_checkpoint(folder: Folder) -> Path:
    """A folder on disk with everything that the exporter reads. Loading `folder` has fetched its settings."""
    if (await folder.has([_SHARDS]))[0]:
        index = await folder.text(_SHARDS, (await folder.require([_SHARDS]))[0])
        names = sorted(set(json.loads(index)["weight_map"].values()))
    else:
        names = [_SINGLE]
    config, *_ = await folder.require(["config.json", "tokenizer.json", *names])
    return Path(config["ref"]).parent


async def runnable(folder: Folder, running: Running, family: Family) -> Folder:
    """`folder` if it is to be run as it is, or else its export."""
    path = await exported(folder, running, list(family.published))
    return open_folder(path) if path else folder


async def exported(folder: Folder, running: Running, graph_names: Sequence[str]) -> Path | None:
    """The export of `folder` that suits the device, or None if `folder` is to be run as it is."""
    published = [loading.graph_path(graph_names[-1], dtype) for dtype in loading.SUFFIXES]
    if folder.manifest:
        return None
    devices, _ = await loading.usable_devices(folder.host, running.device)
    asked = set(map(running.dtype_of, graph_names))
    best = {loading.preferences(device, own_export=True)[0] for device in devices} if "auto" in asked else set()
    dtypes = sorted(asked - {"auto"} | best)
    out = _home() / sha256(repr((1, folder.ref.version(), dtypes)).encode()).hexdigest()[:24]
    if (out / MANIFEST).is_file():
        return out

    from inlaid.export import can_export, export  # `onnx` is slow to import
    from inlaid.export.precision import PRECISIONS

    has_weights = any(await folder.has([_SINGLE, _SHARDS]))
    if not (has_weights and set(dtypes) <= set(PRECISIONS)):
        return None
    # Ready-made graphs in a folder on disk were put there to be used. A repository's own are untried, unlike ours.
    if (isinstance(folder.ref, Directory) or not can_export(folder.config)) and any(await folder.has(published)):
        return None
    return export(await fetch_checkpoint(folder), out, dtypes=dtypes)


def _home() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "inlaid" / "exports"
