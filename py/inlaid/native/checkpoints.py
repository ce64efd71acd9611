"""Checkpoints, which have weights but no ONNX graphs: fetched, exported once, and kept."""

from collections.abc import Sequence
from pathlib import Path

from inlaid.core.family.family import Family
from inlaid.core.folder import MANIFEST, Folder
from inlaid.core.generation import loading, weights
from inlaid.core.options import Running
from inlaid.errors import InlaidError
from inlaid.native.exports import WEIGHT_FILES, Exports
from inlaid.native.folders import Directory
from inlaid.native.loading import open_folder
from inlaid.native.sync import run_sync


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
        return Checkpoint(open_folder(name, None, store.token, store.offline, store.network))


def open_checkpoint(
    name: str | Path, revision: str | None = None, token: str | None = None, offline: bool = False
) -> Checkpoint:
    return Checkpoint(open_folder(name, revision, token, offline))


async def runnable(folder: Folder, running: Running, family: Family) -> Folder:
    """`folder` if it is to be run as it is, or else its export."""
    if folder.manifest:
        return folder
    devices, _ = await loading.usable_devices(folder.host, running.device)
    asked = set(map(running.dtype_of, family.published))
    best = {weights.preferences(device)[0] for device in devices} if "auto" in asked else set()
    exports = Exports(folder, sorted(asked - {"auto"} | best))
    if not (exports.current / MANIFEST).is_file():
        # An earlier exporter's graphs still give right answers, so they are not worth a download, or a failure.
        earlier = exports.earlier()
        if earlier and not _has_fetched_weights(folder):
            return open_folder(earlier)
        try:
            if not await _export(folder, exports, family):
                return open_folder(earlier) if earlier else folder
        except InlaidError:
            if not earlier:
                raise
            return open_folder(earlier)
        exports.remove_superseded()
    return open_folder(exports.current)


async def _export(folder: Folder, exports: Exports, family: Family) -> bool:
    """Whether the folder is one to export, which has then been done."""
    from inlaid.export import can_export, export, has_weights  # `onnx` is slow to import
    from inlaid.export.precision import PRECISIONS

    if not (set(exports.dtypes) <= set(PRECISIONS) and has_weights(Checkpoint(folder))):
        return False
    # Ready-made graphs in a folder on disk were put there to be used. A repository's own are untried, unlike ours.
    published = [weights.graph_path(name, dtype) for name in family.published for dtype in weights.SUFFIXES]
    if (isinstance(folder.ref, Directory) or not can_export(folder.config)) and any(await folder.has(published)):
        return False
    export(Checkpoint(folder), exports.current, dtypes=exports.dtypes)
    return True


def _has_fetched_weights(folder: Folder) -> bool:
    path = Checkpoint(folder).path
    return any(file.is_file() for pattern in WEIGHT_FILES for file in path.glob(pattern))
