"""The output folder, which is either finished or absent.

An export is built in a hidden sibling, under a lock, and renamed into place once its manifest is written.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from inlaid.core.folder import MANIFEST
from inlaid.errors import InlaidError, InputError
from inlaid.export.checkpoint import read_json

FORMAT = 2


@contextmanager
def building(out: Path) -> Iterator[Path]:
    """Give an empty folder to fill. If the block succeeds, the folder becomes `out`."""
    out = out.resolve()
    lock, draft, old = (out.parent / f".{out.name}.{role}" for role in ("lock", "partial", "old"))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            _check_replaceable(out)
            _remove(draft, old)  # left by an export that was killed
            try:
                draft.mkdir()
                yield draft
                _check_replaceable(out)
                _swap(draft, out, old)
            finally:
                _remove(draft, old)
    except OSError as error:
        message = f"Cannot write the export to {out}: {error}. It is built beside that folder, then renamed."
        raise InlaidError("export_failed", message) from error


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8", newline="\n")


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def _check_replaceable(out: Path) -> None:
    """Only files that an export wrote are ever deleted."""
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError("output_exists", f"{out} is a file. Export to a new or empty folder.")
    if not any(out.iterdir()):
        return
    try:
        ours = {MANIFEST, *read_json(out / MANIFEST)["files"]}
    except (InputError, KeyError, TypeError):
        message = f"{out} is not empty and is not an earlier export. Export to a new or empty folder."
        raise InputError("output_exists", message) from None
    if others := [name for name in _files(out) if name not in ours]:
        message = f"{out} holds {others[0]}, which no export wrote. Move it away, or export to a new folder."
        raise InputError("output_exists", message)


def write_manifest(folder: Path, dtypes: Sequence[str], graphs: Mapping[str, Any]) -> None:
    """List what the folder holds, which is then complete."""
    files = {}
    for name in _files(folder):
        with (folder / name).open("r+b") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            os.fsync(file.fileno())  # or a power cut could keep the rename and lose the contents
        files[name] = {"size": (folder / name).stat().st_size, "sha256": digest}
    write_json(folder / MANIFEST, {"format": FORMAT, "dtypes": list(dtypes), "graphs": graphs, "files": files})


def _swap(draft: Path, out: Path, old: Path) -> None:
    try:
        if out.exists():
            out.rename(old)
        draft.rename(out)
    finally:
        if old.exists() and not out.exists():
            old.rename(out)


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
