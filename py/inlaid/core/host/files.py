"""The host's access to a caller's files and to a model's. It fetches and stores; `core/storage` decides."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, Protocol, TypedDict

from inlaid.core.host.pictures import Header
from inlaid.core.host.values import Ref, Tensor


class File(TypedDict):
    ref: Ref
    size: int
    header: NotRequired[Header]  # only for a picture object, which has no bytes to read one from
    serial: NotRequired[int]  # the same whenever the caller gives the same object, for one that cannot change


class ModelFile(File):
    stamp: str  # different for each copy, and after each change to one


class Store(TypedDict):
    """Where a model's files come from."""

    kind: Literal["disk", "hub", "site"]
    id: str  # the same for all of a model's revisions
    revision: str
    offline: bool
    network: Any  # the caller's option of that name
    # Whether the cache is huggingface_hub's. There a file's key is "COMMIT/name", and old files are not ours to delete.
    shared: bool


class Answer(TypedDict, total=False):
    """What came of one request. It has a `status` or a `failure`."""

    status: int
    failure: Literal["timeout", "broken", "disk"]
    detail: str
    error: str | None  # the hub's X-Error-Code
    commit: str | None
    tag: str  # changes whenever the file does. Empty where the server gives no way to tell
    size: int  # 0 if it is not known
    page: bool  # whether its type is HTML
    retry_after: str | None
    retried: bool  # the host's own library has been through its retries already
    received: int  # how many bytes of a cut download the next try need not fetch
    file: ModelFile


class Entry(TypedDict):
    """A file that a version has. With a `key`, the download cache has a copy."""

    tag: str
    size: int
    key: NotRequired[str]
    sha256: NotRequired[str]


class Version(TypedDict):
    """What is known of one version of a model. A file that it is known to lack is None."""

    revision: str
    commit: str | None
    files: dict[str, Entry | None]
    inherited: NotRequired[bool]  # another program filled the cache, and may not have noted what the model lacks
    complete: NotRequired[bool]  # it has no files but these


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

    async def describe_store(self, store: Ref) -> Store:
        """Raises `HostFailure("missing")` for a folder on disk that is not there."""

    async def ask_files(self, store: Ref, commit: str | None, names: Sequence[str], seconds: float) -> list[Answer]:
        """Request each file's headers once, at `commit` or else at the store's revision."""

    async def download_files(
        self, store: Ref, commit: str | None, files: Sequence[tuple[str, str, str, int]], seconds: float
    ) -> list[Answer]:
        """Try once to get each (name, key, tag, size) into the cache, unless it is there with that tag.

        `seconds` bounds a silence. A download that was cut goes on where it stopped, until `abandon_downloads`.
        The size is only for reports of progress, and is 0 where it is not known.
        """

    async def abandon_downloads(self, store: Ref) -> None: ...

    async def kept_files(self, store: Ref, keys: Sequence[str]) -> list[ModelFile | None]:
        """Files of the download cache. For a folder on disk, the keys are its files' names."""

    async def flush_files(self) -> None:
        """Wait until the cache holds the files that have been downloaded. They can be read before that."""

    async def drop_files(self, store: Ref, keys: Sequence[str]) -> None: ...

    async def inherited_version(self, store: Ref) -> Version | None:
        """What huggingface_hub, or a release of Inlaid that kept no notes, left in the cache for this revision."""

    async def mark_current(self, store: Ref, commit: str) -> None:
        """Tell the other users of a shared cache that the store's revision is at this commit."""

    async def read_note(self, name: str) -> str | None:
        """A short text of the core's, kept with the download cache."""

    async def swap_note(self, name: str, old: str | None, new: str) -> bool:
        """Replace a note, or give False if it is no longer `old`. A cache that cannot be written is left as it is."""

    async def read_file(self, file: Ref, count: int) -> bytes:
        """The first `count` bytes."""

    async def digest_file(self, file: Ref) -> str:
        """SHA-256, in hex."""

    async def sleep(self, seconds: float) -> None: ...
