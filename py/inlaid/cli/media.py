"""Pictures and clips, as a command line names them."""

import mimetypes
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from inlaid.errors import InputError
from inlaid.types import Message, Part

# Python's own table lacks these, and a system's table may too.
_KINDS = dict.fromkeys((".avif", ".heic", ".heif", ".webp"), "image") | dict.fromkeys((".m4v", ".mkv"), "video")


def kind_of(name: str) -> str | None:
    """Whether the name's extension is that of an "image" or a "video"."""
    guessed = (mimetypes.guess_type(name.partition("?")[0])[0] or "").partition("/")[0]
    return _KINDS.get(Path(name).suffix.lower()) or (guessed if guessed in ("image", "video") else None)


def is_url(name: str) -> bool:
    return name.startswith(("http://", "https://", "data:", "file:")) and " " not in name


def names_a_file(word: str) -> bool:
    """Whether a word that could also be a question is meant as a file, even if that is misspelled."""
    if word == "-" or is_url(word) or (kind_of(word) and " " not in word):
        return True
    try:
        return Path(word).is_file()
    except OSError:  # It is too long for a file's name.
        return False


def part(name: str) -> Part:
    if name == "-":
        return {"type": "image", "image": sys.stdin.buffer.read()}
    if not (is_url(name) or Path(name).is_file()):
        raise InputError("file_not_found", f"there is no file at {name}")
    source = name if is_url(name) else Path(name)
    return {"type": "video", "video": source} if kind_of(name) == "video" else {"type": "image", "image": source}


def opening(system: str | None) -> list[Message]:
    return [{"role": "system", "content": system}] if system else []


def walk(names: Sequence[str]) -> Iterator[str]:
    """Each named file, and the pictures and clips below each named folder, less hidden ones."""
    for name in names:
        if is_url(name) or not Path(name).is_dir():
            yield name
            continue
        for path in sorted(Path(name).rglob("*")):
            hidden = any(piece.startswith(".") for piece in path.relative_to(name).parts)
            if kind_of(path.name) and path.is_file() and not hidden:
                yield str(path)
