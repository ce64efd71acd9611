"""Holds weights to the manifest's digests. Each copy of a file is read for that once, and not at every load."""

from typing import Any

from inlaid.core.host import Host
from inlaid.core.host.files import ModelFile
from inlaid.core.storage.notes import edit_note, read_note

_NOTE = "digests"  # the SHA-256 of each copy that has matched a manifest, by its stamp
_REMEMBERED = 256


class Digests:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def matches(self, file: ModelFile, sha256: str) -> bool:
        if known := (await read_note(self._host, _NOTE)).get(file["stamp"]):
            return bool(known == sha256)
        if await self._host.digest_file(file["ref"]) != sha256:
            return False

        def remember(note: dict[str, Any]) -> None:
            note[file["stamp"]] = sha256
            for oldest in list(note)[:-_REMEMBERED]:
                del note[oldest]

        await edit_note(self._host, _NOTE, remember)
        return True

    async def is_sound(self, file: ModelFile) -> bool:
        """Whether this copy has matched a manifest."""
        return file["stamp"] in await read_note(self._host, _NOTE)
