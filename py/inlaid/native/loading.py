"""Opens a model's folder, given its path or its id on the hub."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from inlaid.core.folder import Folder
from inlaid.core.host.values import HostFailure
from inlaid.native.folders import open_store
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
    try:
        store = open_store(name, revision, token, offline)
    except HostFailure as failure:
        raise Folder(NativeHost(), None, str(name)).explain(failure) from failure
    return run_sync(Folder.open(NativeHost(), store, str(name), use))


def open_folder(
    name: str | Path, revision: str | None = None, token: str | None = None, offline: bool = False, network: Any = None
) -> Folder:
    """The folder with its settings read. Further files come from the same version."""

    async def itself(folder: Folder) -> Folder:
        return folder

    return load(name, itself, revision, token, offline, network)


def address(folder: Folder) -> dict[str, Any]:
    """The arguments with which `from_pretrained` finds the same files in another process. They hold no secret."""
    arguments: dict[str, Any] = folder.ref.address()
    return arguments
