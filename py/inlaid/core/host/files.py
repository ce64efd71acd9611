"""The host's access to a caller's files and to a model's."""

from collections.abc import Sequence
from typing import NotRequired, Protocol, TypedDict

from inlaid.core.host.pictures import Header
from inlaid.core.host.values import Ref, Tensor


class File(TypedDict):
    ref: Ref
    size: int
    header: NotRequired[Header]  # only for a picture object, which has no bytes to read one from
    serial: NotRequired[int]  # the same whenever the caller gives the same object, for one that cannot change


class Files(Protocol):
    async def open(self, source: object, max_bytes: int, seconds: float) -> File:
        """Take what a caller gave: a path as a string, bytes, or one of the platform's file or picture objects.

        In a page, a path is a URL to download within `seconds`. Raises `HostFailure("type")` for anything else.
        """

    async def fetch(self, url: str, max_bytes: int, seconds: float, follow: bool) -> File | str:
        """Download a picture or a video. Unless `follow`, a redirect gives its location in place of the file."""

    async def digest(self, content: Ref | Tensor) -> str:
        """SHA-256, in hex."""

    async def read_bytes(self, file: Ref, start: int, count: int) -> bytes:
        """Some of a file from `open` or `fetch`."""

    async def has_files(self, folder: Ref, names: Sequence[str]) -> list[bool]: ...

    async def model_files(self, folder: Ref, names: Sequence[str]) -> list[File | None]:
        """Get files of a model folder, from a cache where possible. None stands for one that it does not have."""

    async def forget(self, folder: Ref, name: str) -> None:
        """Drop a bad file from the download cache."""

    async def read_file(self, file: Ref, count: int) -> bytes:
        """The first `count` bytes."""
