"""One version of a model's files, as a load sees it: in a folder on disk, or in the download cache."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from inlaid.core.host import Host
from inlaid.core.host.files import ModelFile, Store, Version
from inlaid.core.host.values import Ref
from inlaid.errors import InlaidError

MANIFEST = "inlaid.json"
WEIGHTS = "onnx/"


class Unavailable(InlaidError):
    """This version cannot be had whole just now. Another may be."""


class Changed(Unavailable):
    """What the load has read so far is no longer current, so it should start again."""


def is_page(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!doctype html", b"<html"))


class Location(NamedTuple):
    host: Host
    ref: Ref
    name: str
    store: Store

    def error(self, code: str, problem: str, kind: type[InlaidError] = InlaidError, **details: Any) -> InlaidError:
        return kind(code, f"cannot load {self.name}: {problem}", details)

    def changed(self, name: str) -> InlaidError:
        return self.error("download_failed", f"{name} changed while the model was loading. Try again", Changed)


class Snapshot:
    commit: str | None = None

    def __init__(self, location: Location) -> None:
        self.location, self.host, self.ref, self.error = location, location.host, location.ref, location.error
        self.listed: Mapping[str, Mapping[str, Any]] = {}  # the manifest's files, once it has been read
        self.settled = False

    async def open(self) -> None:
        """Choose the version."""

    async def sizes(self, names: Sequence[str]) -> list[int | None]:
        raise NotImplementedError

    async def get(self, names: Sequence[str]) -> list[ModelFile | None]:
        """Each file, or None where it is sure that this version has none."""
        raise NotImplementedError

    async def forget(self, name: str) -> None:
        """Drop a bad file from the download cache."""

    async def confirm(self) -> None:
        """Raise `Changed` unless all that has been read belongs to one version."""

    async def settle(self) -> None:
        """End the load. A file that is wanted later, such as a graph on its first use, is of the same version."""
        await self.confirm()
        self.settled = True

    def missing(self, name: str, remark: str = "") -> InlaidError:
        return self.error("model_file_missing", f"it has no {name}{remark}")


class Directory(Snapshot):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._stamps: dict[str, str | None] = {}

    async def sizes(self, names: Sequence[str]) -> list[int | None]:
        return [file["size"] if file else None for file in await self.get(names)]

    async def get(self, names: Sequence[str]) -> list[ModelFile | None]:
        files = await self.host.kept_files(self.ref, names)
        for name, file in zip(names, files, strict=True):
            self._stamps.setdefault(name, file["stamp"] if file else None)
        # After the load, people may edit settings. Weights must still match those that are loaded.
        if self.settled and not self.listed and any(name.startswith(WEIGHTS) for name in names):
            await self.confirm()
        return files

    async def confirm(self) -> None:
        names = [name for name in self._stamps if not self.settled or name.startswith(WEIGHTS)]
        for name, file in zip(names, await self.host.kept_files(self.ref, names), strict=True):
            if self._stamps[name] != (file["stamp"] if file else None):
                raise self.location.changed(name)


class Cached(Snapshot):
    """A version in the download cache. No server is asked, so there may be files of which it knows nothing.

    While it is `guessing`, a choice between files, such as between types of weights, passes over those. A file that is
    read if it exists, such as one of settings, is never guessed to be absent.
    """

    def __init__(self, location: Location, version: Version, guessing: bool) -> None:
        super().__init__(location)
        self.commit, self._files, self._complete = version["commit"], version["files"], version.get("complete", False)
        self.may_guess, self._guessing = location.store["offline"] or version.get("inherited", False), guessing
        self.unknown = False  # whether the load has wanted something that the cache does not have

    async def sizes(self, names: Sequence[str]) -> list[int | None]:
        if not self._guessing:
            self._refuse_unknown(names)
            return [entry["size"] if entry else None for entry in map(self._files.get, names)]
        self.unknown = True
        return [entry["size"] if entry and "key" in entry else None for entry in map(self._files.get, names)]

    async def get(self, names: Sequence[str]) -> list[ModelFile | None]:
        self._refuse_unknown(names)
        entries = {name: entry for name in names if (entry := self._files.get(name))}
        keys = {name: entry["key"] for name, entry in entries.items() if "key" in entry}
        files = dict(zip(keys, await self.host.kept_files(self.ref, list(keys.values())), strict=True))
        for name in entries:
            if not files.get(name):
                raise self._lacks(f"its {name} is not in the cache")
        return [files.get(name) for name in names]

    async def forget(self, name: str) -> None:
        if (entry := self._files.get(name)) and "key" in entry:
            await self.host.drop_files(self.ref, [entry["key"]])

    async def settle(self) -> None:
        self._guessing = self.may_guess

    def _refuse_unknown(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._files and not self._complete:
                raise self._lacks(f"the cache has no {name}, and only the server can say whether the model has one")

    def _lacks(self, problem: str) -> InlaidError:
        self.unknown = True
        return self.error("model_offline", f"{problem}. Load it once while online", Unavailable)
