"""Where the exports that `from_pretrained` makes are kept."""

import shutil
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from pathlib import Path

from inlaid.core.folder import MANIFEST, Folder
from inlaid.native.folders import Directory, home

WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")
# What a model consists of. A training run keeps logs and its own state in the same folder.
_MODEL_FILES = (
    *WEIGHT_FILES,
    "*config.json",
    "*.index.json",
    "*token*.json",
    "*.model",
    "chat_template.*",
    "additional_chat_templates/*",
    "merges.txt",
    "vocab.json",
)


class Exports:
    """A checkpoint's exports with these types of weights. Each is named SOURCE-VERSION-EXPORTER, by their digests."""

    def __init__(self, folder: Folder, dtypes: list[str]) -> None:
        self.dtypes, self._home, source = dtypes, home() / "exports", folder.ref
        if isinstance(source, Directory):
            version = _stamps(path for pattern in _MODEL_FILES for path in source.path.glob(pattern))
            self._source, first_version = _digest(source.path.resolve(), dtypes), _stamps(source.path.iterdir())
        else:
            version = first_version = f"{source.name}@{folder.snapshot.commit}"
            self._source = _digest(source.name, source.revision, dtypes)
        self._version = _digest(version, dtypes)
        self._first = self._home / _digest(1, first_version, dtypes)  # as release 0.1.0 named it
        made = self._find(f"*-{self._version}-{_exporter()}")  # perhaps under another name for the same commit
        self.current = made[0] if made else self._home / f"{self._source}-{self._version}-{_exporter()}"

    def earlier(self) -> Path | None:
        """An export of the same files by another exporter."""
        return next(iter(self._find(f"*-{self._version}-*") + self._find(self._first.name)), None)

    def remove_superseded(self) -> None:
        for path in {*self._find(f"{self._source}-*"), self._first} - {self.current}:
            shutil.rmtree(path, ignore_errors=True)

    def _find(self, pattern: str) -> list[Path]:
        """Finished exports only. One that is being written has a name that starts with a dot."""
        return sorted(path.parent for path in self._home.glob(f"{pattern}/{MANIFEST}") if path.parent.name[0] != ".")


def _digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:24]


def _stamps(paths: Iterable[Path]) -> str:
    files = sorted({path for path in paths if path.is_file()})
    return repr([(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files])


@cache
def _exporter() -> str:
    """A digest of the exporter's code, which nobody can forget to bump."""
    return _digest(*(path.read_bytes() for path in sorted((Path(__file__).parents[1] / "export").rglob("*.py"))))[:12]
