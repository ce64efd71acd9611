"""A load is one whole version of a model, or an error. The rules are all here, and hosts only fetch and store.

- A version is a commit. Where there is none, every file is asked about again after the load, which starts again if
  one has changed.
- Only a definite "no such file" means that a file is absent.
- A server that is busy, failing or silent is asked again with back-off. After that, the load takes the newest version
  that is whole in the cache, or fails with the cause.
- The cache keeps a version until a newer one is whole.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from inlaid.core.host import Host
from inlaid.core.host.values import HostFailure, Ref
from inlaid.core.storage.client import NOT_FOUND, Client
from inlaid.core.storage.history import History
from inlaid.core.storage.remote import Remote
from inlaid.core.storage.snapshot import Cached, Changed, Directory, Location, Snapshot, Unavailable
from inlaid.errors import InlaidError

_T = TypeVar("_T")
Use = Callable[[Snapshot], Awaitable[_T]]

_RESTARTS = 2
_UNRELATED = ("cancelled", "model_denied", "model_not_found", "download_failed")  # to what the files hold


async def load_whole(host: Host, ref: Ref, name: str, use: Use[_T]) -> _T:
    """Run `use` on one version after another, until one has been whole."""
    try:
        location = Location(host, ref, name, await host.describe_store(ref))
    except HostFailure as failure:
        if failure.kind != "missing":
            raise
        raise InlaidError("model_not_found", f"cannot load {name}: {NOT_FOUND}") from None
    client = Client(location)
    if location.store["kind"] == "disk":
        return await _restarting(partial(Directory, location), use)
    history = await History.read(location)
    if location.store["offline"]:
        return await _from_cache(location, history, use)

    if history.versions and not await client.is_reachable():
        with suppress(Unavailable):
            return await _from_cache(location, history, use)
    try:
        return await _restarting(partial(Remote, location, client, history), use)
    except Unavailable as error:
        cause = error.with_traceback(None)  # which would hold on to the graphs that were loaded
    with suppress(Unavailable):
        return await _from_cache(location, history, use)
    raise cause


async def _restarting(take_snapshot: Callable[[], Snapshot], use: Use[_T]) -> _T:
    for _ in range(_RESTARTS):
        with suppress(Changed):
            return await _attempt(take_snapshot(), use)
    return await _attempt(take_snapshot(), use)


async def _attempt(snapshot: Snapshot, use: Use[_T]) -> _T:
    await snapshot.open()
    try:
        result = await use(snapshot)
    except Exception as error:
        if not isinstance(error, Unavailable) and getattr(error, "code", None) not in _UNRELATED:
            await snapshot.confirm()  # a mixture of two versions can cause any error
        raise
    await snapshot.settle()
    return result


async def _from_cache(location: Location, history: History, use: Use[_T]) -> _T:
    """A version that knows all that the load asks comes first. Only then may a load make do with the files at hand."""
    failure = location.error("model_offline", "it is not in the cache, and could not be fetched", kind=Unavailable)
    for guessing in (False, True):
        for version in history.versions:
            snapshot = Cached(location, version, guessing)
            if guessing and not snapshot.may_guess:
                continue
            try:
                result = await use(snapshot)
            except InlaidError as error:
                if not snapshot.unknown or error.code == "cancelled":
                    raise
                if isinstance(error, Unavailable):
                    failure = error.with_traceback(None)
                elif error.code not in ("model_file_missing", "invalid_option"):  # which a wrong guess gives
                    raise
            else:
                await snapshot.settle()
                return result
    raise failure
