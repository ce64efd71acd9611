"""Where a model's files are: a folder on disk, or a repository on the hub behind huggingface_hub's cache."""

import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock

from inlaid.core.host.files import Answer, Entry, ModelFile, Store, Version
from inlaid.core.host.values import HostFailure

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_REQUESTS = 8  # at once


def home() -> Path:
    """Where notes and exports are kept. The hub's own cache holds only what huggingface_hub would put there."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "inlaid"


class Directory:
    def __init__(self, path: Path, token: str | None, offline: bool, network: Any) -> None:
        self.path = path
        self.token, self.offline, self.network = token, offline, network  # for a repository that its config names

    def describe(self) -> Store:
        if not self.path.is_dir():
            raise HostFailure("missing")
        return Store(kind="disk", id=str(self.path), revision="", offline=True, network=self.network, shared=False)


class Repository:
    """A key is "COMMIT/name", which is the file's place among the cache's snapshots."""

    def __init__(self, name: str, revision: str | None, token: str | None, offline: bool, network: Any) -> None:
        from huggingface_hub import constants

        self.name, self.revision, self.token, self.network = name, revision or "main", token, network
        self.offline = offline or constants.HF_HUB_OFFLINE
        self._cache = Path(constants.HF_HUB_CACHE).expanduser().resolve() / f"models--{name.replace('/', '--')}"
        self.path = self._cache / "snapshots"

    def describe(self) -> Store:
        from huggingface_hub import constants, errors, hf_hub_url

        try:
            hf_hub_url(self.name, "config.json")
        except errors.HFValidationError:
            raise HostFailure("missing") from None
        network = self.network or {}
        if isinstance(network, Mapping):
            network = {"timeout": constants.HF_HUB_ETAG_TIMEOUT, **network}
        return Store(
            kind="hub", id=self.name, revision=self.revision, offline=self.offline, network=network, shared=True
        )

    def ask(self, commit: str | None, names: Sequence[str], seconds: float) -> list[Answer]:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        def ask(name: str) -> Answer:
            url = hf_hub_url(self.name, name, revision=commit or self.revision)
            found = get_hf_file_metadata(url, token=self.token, timeout=seconds)
            return {
                "status": 200,
                "commit": _commit(found.commit_hash),
                "tag": found.etag or "",
                "size": found.size or 0,
            }

        answers = _side_by_side(ask, names)
        for name, answer in zip(names, answers, strict=True):
            if answer.get("error") == "EntryNotFound" and (where := answer.get("commit")):
                _write(self._cache / ".no_exist" / where / name, "")  # as huggingface_hub's own downloads do
        return answers

    def download(self, commit: str | None, names: Sequence[str]) -> list[Answer]:
        from huggingface_hub import hf_hub_download

        def download(name: str) -> Answer:
            # By its commit, so that the cache's record of the branch moves only once the version is whole.
            path = Path(hf_hub_download(self.name, name, revision=commit, token=self.token))
            return {"status": 200, "commit": path.parents[name.count("/")].name, "file": _describe(path)}

        answers = _side_by_side(download, names)
        for answer in answers:  # huggingface_hub retries and resumes after these by itself
            answer["retried"] = answer.get("status") in (None, 408, 429)
        return answers

    def drop(self, key: str) -> None:
        with suppress(OSError):
            (link := self.path / key).resolve().unlink()
            link.unlink(missing_ok=True)

    def inherited(self) -> Version | None:
        from huggingface_hub import errors, get_cached_repo_tree

        ref = self._cache / "refs" / self.revision
        if not (commit := _commit(ref.read_text() if ref.is_file() else self.revision)):
            return None
        files: dict[str, Entry | None] = dict.fromkeys(_names(self._cache / ".no_exist" / commit))
        complete = False
        with suppress(errors.CachedRepoTreeNotFoundError):  # `snapshot_download` keeps the list of a commit's files
            files |= {f.path: Entry(tag="", size=f.size) for f in get_cached_repo_tree(self.name, revision=commit)}
            complete = True
        for name in _names(self.path / commit):
            files[name] = Entry(tag="", size=(self.path / commit / name).stat().st_size, key=f"{commit}/{name}")
        return Version(revision=self.revision, commit=commit, files=files, inherited=True, complete=complete)

    def mark_current(self, commit: str) -> None:
        if commit != self.revision:
            _write(self._cache / "refs" / self.revision, commit)


Source: TypeAlias = Directory | Repository


def open_store(model: str | Path, revision: str | None, token: str | None, offline: bool, network: Any) -> Source:
    path = Path(model).expanduser()
    if isinstance(model, str) and _REPOSITORY.fullmatch(model) and not path.is_dir():
        return Repository(model, revision, token, offline, network)
    return Directory(path.absolute(), token, offline, network)


def kept_file(source: Source, key: str) -> ModelFile | None:
    return _describe(path) if (path := source.path / key).is_file() else None


def read_note(name: str) -> str | None:
    with suppress(OSError):
        return (home() / "notes" / f"{name}.json").read_text(encoding="utf-8", errors="replace")
    return None


def swap_note(name: str, old: str | None, new: str) -> bool:
    folder = home() / "notes"
    with suppress(OSError), FileLock(folder / "lock", timeout=10):
        if read_note(name) != old:
            return False
        _write(folder / f"{name}.json", new)
    return True


def _describe(path: Path) -> ModelFile:
    status = path.stat()
    stamp = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ino}"
    return ModelFile(ref=path, size=status.st_size, stamp=stamp)


def _commit(text: str | None) -> str | None:
    """It becomes a folder's name, so a server may not say just anything."""
    return text if text and _COMMIT.fullmatch(text) else None


def _names(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _write(path: Path, text: str) -> None:
    """All at once, or not at all where the cache cannot be written."""
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _side_by_side(request: Callable[[str], Answer], names: Sequence[str]) -> list[Answer]:
    def answer(name: str) -> Answer:
        try:
            return request(name)
        except Exception as error:  # the HTTP client's among them, whose package depends on huggingface_hub's version
            return _answer_for(error)

    if len(names) == 1:  # on this thread, where an interrupt reaches it
        return [answer(names[0])]
    pool = ThreadPoolExecutor(_REQUESTS, "inlaid-downloads")
    try:
        return list(pool.map(answer, names))
    finally:
        pool.shutdown(wait=False)  # an interrupt does not wait for the downloads to end


def _answer_for(error: BaseException) -> Answer:
    from huggingface_hub import errors

    # After a request has failed, huggingface_hub looks in its cache, and then reports that it found nothing there.
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, errors.HfHubHTTPError):
        headers = error.response.headers
        return {
            "status": error.response.status_code,
            "error": headers.get("x-error-code"),
            "commit": _commit(headers.get("x-repo-commit")),
            "retry_after": headers.get("retry-after"),
        }
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
        return {"failure": "disk", "detail": str(error)}
    kind = type(error).__name__
    return {"failure": "timeout"} if "Timeout" in kind else {"failure": "broken", "detail": f"{kind}, {error}"}
