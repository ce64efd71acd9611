"""Which versions of a model are in the download cache, and which of its files may go.

The note has `versions`, newest first, each of which was whole for some load. `loose` has the keys of downloads that
belong to no such version yet, with the time at which each began. A load that is tried again finds them there.
"""

import time
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Self

from inlaid.core.host.files import Entry, Version
from inlaid.core.storage.notes import edit_note, read_note
from inlaid.core.storage.snapshot import Location

_VERSIONS = 8  # for each revision
_LOOSE_SECONDS = 24 * 60 * 60


class History:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._inherited: Version | None = None
        self._note = "versions-" + sha256(location.store["id"].encode()).hexdigest()[:24]
        self._revision = location.store["revision"]
        self.everything: list[Version] = []  # of any revision

    @classmethod
    async def read(cls, location: Location) -> Self:
        history = cls(location)
        note = await read_note(location.host, history._note)
        history.everything = history._versions_in(note)
        if location.store["shared"] or not history.versions:
            history._inherited = await location.host.inherited_version(location.ref)
            history.everything = history._versions_in(note)
        return history

    @property
    def versions(self) -> list[Version]:
        """Those of the revision that is being loaded, newest first."""
        return [version for version in self.everything if self._revision in (version["revision"], version["commit"])]

    def files_at(self, commit: str) -> dict[str, Entry | None]:
        return _merged(version["files"] for version in self.everything if version["commit"] == commit)

    async def expect(self, keys: Iterable[str]) -> None:
        """Note downloads before they begin, so that they are cleared away even if their process is killed."""
        if not self._location.store["shared"]:
            loose = dict.fromkeys(keys, time.time())
            await edit_note(self._location.host, self._note, lambda note: note.setdefault("loose", {}).update(loose))

    async def add(self, commit: str | None, files: dict[str, Entry | None]) -> None:
        """Record a version that is whole, and delete the files of those that it replaces."""
        host, ref = self._location.host, self._location.ref

        def edit(note: dict[str, Any]) -> set[str]:
            before = self._versions_in(note)
            note["versions"] = self._with(before, {"revision": self._revision, "commit": commit, "files": files})
            used = _keys(note["versions"])
            loose = {key: began for key, began in note.get("loose", {}).items() if key not in used}
            note["loose"] = {key: began for key, began in loose.items() if time.time() - began < _LOOSE_SECONDS}
            return {*_keys(before), *loose} - used - set(note["loose"])

        await host.flush_files()
        unused = await edit_note(host, self._note, edit)
        if not self._location.store["shared"]:
            await host.drop_files(ref, sorted(unused))
        elif commit:
            await host.mark_current(ref, commit)

    def _versions_in(self, note: dict[str, Any]) -> list[Version]:
        versions: list[Version] = note.get("versions", [])
        if not (found := self._inherited):
            return versions
        own = [version for version in versions if version["revision"] == self._revision]
        if not found["commit"]:  # an earlier release's, which the first load since has taken into the note
            return versions if own else [found, *versions]
        same = [version for version in versions if version["commit"] == found["commit"]]
        merged = found.copy()
        merged["files"] = _merged(version["files"] for version in (*same, found))
        merged["inherited"] = all(version.get("inherited") for version in same)
        return [merged, *(version for version in versions if not (version in same and version in own))]

    def _with(self, versions: list[Version], new: Version) -> list[Version]:
        own = [version for version in versions if version["revision"] == self._revision]
        if new["commit"]:
            same = [version for version in own if version["commit"] == new["commit"]]
            new["files"] = _merged(version["files"] for version in (new, *same))
        elif own and _is_part_of(new, own[0]):
            return versions
        # A processor's load does not replace a model's, nor one type of weights another.
        older = [version for version in own if not _replaces(new, version)]
        return [new, *older[: _VERSIONS - 1], *(version for version in versions if version not in own)]


def _merged(tables: Iterable[dict[str, Entry | None]]) -> dict[str, Entry | None]:
    """One commit's files. The first table that has a copy of a file decides."""
    merged: dict[str, Entry | None] = {}
    for table in tables:
        merged |= {name: entry for name, entry in table.items() if "key" not in (merged.get(name) or {})}
    return merged


def _keys(versions: Iterable[Version]) -> set[str]:
    return {entry["key"] for version in versions for entry in version["files"].values() if entry and "key" in entry}


def _is_part_of(part: Version, whole: Version) -> bool:
    return all(name in whole["files"] and whole["files"][name] == entry for name, entry in part["files"].items())


def _replaces(new: Version, old: Version) -> bool:
    """Whether the new version has a copy of each file that the old one has a copy of, or no longer has that file."""
    answered = {name for name, entry in new["files"].items() if not entry or "key" in entry}
    return all(name in answered for name, entry in old["files"].items() if entry and "key" in entry)
