"""Where a model's files are: a folder on disk, or a repository on the hub behind its usual cache."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from inlaid.core.host.values import HostFailure
from inlaid.native import workers

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class Store(Protocol):
    def has(self, names: Sequence[str]) -> list[bool]: ...
    def get(self, names: Sequence[str]) -> list[Path | None]: ...
    def forget(self, name: str) -> None: ...
    def version(self) -> str:
        """Changes whenever the files do."""

    def address(self) -> dict[str, Any]:
        """The arguments with which `from_pretrained` finds the same files in another process. They hold no secret."""


def open_store(model: str | Path, revision: str | None, token: str | None, offline: bool) -> Store:
    path = Path(model).expanduser()
    if path.is_dir():
        return Directory(path.absolute())
    if isinstance(model, str) and _REPOSITORY.fullmatch(model):
        return Repository(model, revision, token, offline)
    raise HostFailure("missing")


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def has(self, names: Sequence[str]) -> list[bool]:
        return [(self.path / name).is_file() for name in names]

    def get(self, names: Sequence[str]) -> list[Path | None]:
        return [self.path / name if there else None for name, there in zip(names, self.has(names), strict=True)]

    def forget(self, name: str) -> None:
        """These are the user's own files."""

    def version(self) -> str:
        files = sorted(path for path in self.path.iterdir() if path.is_file())
        return repr([(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files])

    def address(self) -> dict[str, Any]:
        return {"name": self.path}


class Repository:
    """All files come from one commit. When the hub cannot be reached, the cache stands for the repository."""

    def __init__(self, name: str, revision: str | None, token: str | None, offline: bool) -> None:
        from huggingface_hub import constants

        self.name, self.revision, self.token = name, revision or "main", token
        self.offline = offline or constants.HF_HUB_OFFLINE
        try:
            if not self.offline:
                self._pin()
        except HostFailure as failure:
            if failure.kind != "offline":
                raise
            self.offline = True
        if self.offline and not any(self.has(["config.json", "tokenizer_config.json"])):
            raise HostFailure("offline")

    def _pin(self) -> None:
        # Fetched under the revision's own name, which records in the cache the commit that it points to.
        if self._ask("config.json") and (config := self._download("config.json")):
            self.revision = config.parent.name

    def has(self, names: Sequence[str]) -> list[bool]:
        known = [self._cached(name) for name in names]
        return [self._ask(name) if k is None else isinstance(k, Path) for name, k in zip(names, known, strict=True)]

    def get(self, names: Sequence[str]) -> list[Path | None]:
        def one(name: str) -> Path | None:
            known = self._cached(name)
            return self._download(name) if known is None else known if isinstance(known, Path) else None

        return list(workers.pool("downloads").map(one, names))

    def forget(self, name: str) -> None:
        if isinstance(link := self._cached(name), Path):
            link.resolve().unlink()
            link.unlink(missing_ok=True)

    def version(self) -> str:
        return f"{self.name}@{next((path.parent.name for path in self.get(['config.json']) if path), self.revision)}"

    def address(self) -> dict[str, Any]:
        # Without its token the hub would refuse, but the download cache has the files.
        return {"name": self.name, "revision": self.revision, "offline": self.offline or bool(self.token)}

    def _cached(self, name: str) -> Path | bool | None:
        """The file, False if it is known not to exist, or None if the hub must be asked."""
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.name, name, revision=self.revision)
        if isinstance(found, str):
            return Path(found)
        return None if found is None and not self.offline else False

    def _ask(self, name: str) -> bool:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        with _hub():
            get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.revision), token=self.token)
            return True
        return False

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download

        with _hub():
            return Path(hf_hub_download(self.name, name, revision=self.revision, token=self.token))
        return None


@contextmanager
def _hub() -> Iterator[None]:
    """Swallows "no such file", and sorts the hub's other failures into kinds."""
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError as error:
        raise HostFailure("missing") from error
    except Exception as error:  # the HTTP client's among them, whose package depends on huggingface_hub's version
        # Mirrors answer without the hub's error codes. huggingface_hub then reports only that its cache has no copy.
        reply = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        if not isinstance(reply, errors.HfHubHTTPError):
            unreached = reply is not error or "Connect" in type(error).__name__
            raise HostFailure("offline" if unreached else "broken", type(reply or error).__name__) from error
        status = reply.response.status_code
        if status == 404 and not isinstance(reply, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
            return
        kind = "denied" if status in (401, 403) else "missing" if status == 404 else "offline"
        raise HostFailure(kind, f"HTTP {status}") from error
