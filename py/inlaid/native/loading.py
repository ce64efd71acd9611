"""Opens a model's folder, given its path or its id on the hub."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from inlaid.core.folder import Folder
from inlaid.native.folders import Directory, open_store
from inlaid.native.host import NativeHost
from inlaid.native.sync import run_sync

_T = TypeVar("_T")


def load(
    name: str | Path,
    use: Callable[[Folder], Awaitable[_T]],
    revision: str | None = None,
    token: str | None = None,
    offline: bool = False,
    network: Any = None,
) -> _T:
    """What `use` makes of one whole version of the model. It runs again if the first that it got was not whole."""
    return run_sync(Folder.open(NativeHost(), open_store(name, revision, token, offline, network), str(name), use))


def open_folder(
    name: str | Path, revision: str | None = None, token: str | None = None, offline: bool = False, network: Any = None
) -> Folder:
    """The folder with its settings read. Further files come from the same version."""

    async def itself(folder: Folder) -> Folder:
        return folder

    return load(name, itself, revision, token, offline, network)


def address(folder: Folder) -> dict[str, Any]:
    """The arguments with which `from_pretrained` finds the same files in another process. They hold no secret."""
    source = folder.ref
    if isinstance(source, Directory):
        return {"name": source.path}
    # Without its token the hub would refuse, but the download cache has the files.
    return {"name": source.name, "revision": folder.snapshot.commit, "offline": source.offline or bool(source.token)}
