"""Where an item's bytes may come from. The rules for strangers' requests are all here."""

import binascii
import os
import re
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urljoin, urlsplit

import numpy as np

from inlaid.core.host import Host
from inlaid.core.host.files import File
from inlaid.core.host.pictures import Container, Decoded, Header
from inlaid.core.host.values import HostFailure, Ref, Tensor
from inlaid.core.media.formats import pictures
from inlaid.core.media.formats.clips import clip_format
from inlaid.core.media.formats.reading import Reader
from inlaid.core.media.video import Video, open_video
from inlaid.core.options import Limits, Request
from inlaid.core.request.parts import Source
from inlaid.core.validation import show
from inlaid.errors import InputError

_REDIRECTS = 10
_SCHEME = re.compile(r"\s*([a-zA-Z][a-zA-Z0-9+.-]+):")
# URL parsers disagree about backslashes, control characters and user names, which could hide the real host.
_PLAIN_URL = re.compile(r"https?://[A-Za-z0-9.:\[\]_-]+(?:[/?#][^\\\x00-\x1f]*)?", re.IGNORECASE)
_URL_ALPHABET = bytes.maketrans(b"-_", b"+/")

_FAILURES = {
    "missing": ("file_not_found", "there is no file at {detail}"),
    "denied": ("file_denied", "{detail} may not be read"),
    "offline": ("download_failed", "{detail} could not be reached"),
    "broken": ("download_failed", "the download failed ({detail})"),
    "type": ("invalid_source", "it must be a path, a URL, a file's bytes, a picture object or an array of bytes"),
    "unknown": ("not_an_image", "it is not an image or a video in any known format"),
    "video": ("not_an_image", 'it is a video ({detail}), not an image: give it in a part of the type "video"'),
    "levels": ("invalid_source", "{detail}: scale it to levels from 0 to 255, and convert it to mode L"),
    "unsupported": (
        "unsupported_format",
        "{detail} cannot be decoded here: convert it to JPEG, PNG or MP4, "
        "or see docs/pictures.md for the runtimes and extras that read it",
    ),
    "unavailable": ("unsupported_format", "it cannot be decoded here: {detail}"),
    "incomplete": ("incomplete_file", "the file is incomplete"),
    "damaged": ("damaged_file", "the file is damaged ({detail})"),
}


def explain(failure: HostFailure, where: str) -> Exception:
    """The error for a failure that is the item's fault. Any other failure stays as it is."""
    if failure.kind not in _FAILURES:
        return failure
    code, problem = _FAILURES[failure.kind]
    return InputError(code, f"{where}: {problem.format(detail=failure.detail[:300])}")


class Opened:
    """A file or picture object that the host can decode, or else pixels that are ready as they are."""

    def __init__(self, host: Host, file: File | None, pixels: Tensor | None = None, planes: bool = False) -> None:
        self.host, self.pixels, self.planes = host, pixels, planes
        self.ref: Ref = file and file["ref"]
        self.serial = file.get("serial") if file else None
        self._size, self._header = (file["size"], file.get("header")) if file else (0, None)
        if pixels is not None:
            height, width = pixels.shape[1:] if planes else pixels.shape[:2]
            self._header = {"width": width, "height": height}
        self._container: Container | None = None
        self._video: Video | None = None

    async def container(self) -> Container | None:
        """None for what is not a file."""
        if not (self._container or self._header):
            try:
                self._container = await pictures.inspect(self._reader())
            except HostFailure as failure:
                if failure.kind == "unknown":
                    raise HostFailure("video", await clip_format(self._reader())) from None
                raise
        return self._container

    async def header(self) -> Header:
        if found := await self.container():
            *_, width, height = found.get("crop") or (found["width"], found["height"])
            return pictures.upright(width, height, found["orientation"])
        assert self._header
        return self._header

    async def decode_ahead(self) -> None:
        with suppress(HostFailure):  # which `decode` will raise, for the right item
            if (found := await self.container()) and found["complete"]:
                await self.host.decode_ahead(self.ref, found)

    async def decode(self) -> Decoded:
        if self.pixels is not None:
            alpha = not self.planes and self.pixels.shape[2] in (2, 4)
            return {"pixels": self.pixels, "alpha": alpha, "orientation": 1}
        found = await self.container()
        if found and not found["complete"]:
            raise HostFailure("incomplete")
        try:
            decoded = await self.host.decode(self.ref, found)
        except HostFailure as failure:
            # Decoders report a feature that they lack as they report damage.
            if failure.kind == "damaged" and found and "rare" in found:
                raise HostFailure("unsupported", found["rare"]) from None
            raise
        if found:
            decoded["orientation"] = found["orientation"] or decoded["orientation"]
            if "crop" in found:
                decoded["crop"] = found["crop"]
            if "colour" in found:
                decoded["colour"] = found["colour"]
        return decoded

    async def video(self, where: str) -> Video:
        if self._header:
            raise InputError("invalid_source", f"{where}: a video must be a file or a list of frames")
        self._video = self._video or await open_video(self.host, self.ref, self._reader())
        return self._video

    def _reader(self) -> Reader:
        return Reader(self._size, partial(self.host.read_bytes, self.ref))


class Opener:
    """Opens the sources of one request, which share its limits on bytes and on download time."""

    def __init__(self, host: Host, request: Request, limits: Limits) -> None:
        self.host, self.request, self.limits = host, request, limits
        self.bytes_left = limits.file_bytes
        self.seconds_left = limits.download_seconds
        self._opened: dict[tuple[Any, ...], tuple[Any, Opened]] = {}

    async def open(self, value: Any, source: Source, where: str) -> Opened:
        # Holding on to the value keeps its id from being used again.
        key = value if isinstance(value, str) else id(value), source.form, source.extras.get("layout")
        if key not in self._opened:
            self._opened[key] = value, await self._open(value, source, where)
        return self._opened[key][1]

    async def _open(self, value: Any, source: Source, where: str) -> Opened:
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            planes = source.extras.get("layout") == "CHW"
            return Opened(self.host, None, _pixels(value, planes, where), planes)
        try:
            file = await self._file(os.fspath(value) if isinstance(value, os.PathLike) else value, source, where)
        except HostFailure as failure:
            if failure.kind == "too_large":
                raise self._over("file_bytes", f"{where}: the request's files have more bytes than") from None
            if failure.kind == "timeout":
                raise self._over("download_seconds", f"{where}: downloading took more seconds than") from None
            raise explain(failure, where) from None
        if not file["size"]:
            raise InputError("empty_file", f"{where}: the file is empty")
        self.bytes_left -= file["size"]
        return Opened(self.host, file)

    def _over(self, limit: str, what: str) -> InputError:
        allowed = getattr(self.limits, limit)
        message = f"{what} the limit of {allowed:,}; limits.{limit} sets it"
        return InputError("limit", message, {"limit": limit, "allowed": allowed})

    async def _file(self, value: Any, source: Source, where: str) -> File:
        if isinstance(value, int | float | list | dict):
            raise HostFailure("type")
        if not isinstance(value, str):
            return await self._take(value)
        scheme = match[1].lower() if source.form != "path" and (match := _SCHEME.match(value)) else ""
        if scheme == "data" or source.form == "base64":
            if len(value) * 0.7 > self.bytes_left + 1024:
                raise HostFailure("too_large")
            return await self._take(_embedded(value, scheme == "data", where))

        trusted = self.request.trusted and source.form != "wire"
        if scheme in ("http", "https") or (scheme == "blob" and trusted):
            return await self._download(value.strip(), trusted, where)
        if not trusted:
            raise InputError("source_refused", f"{where}: only a data: URL is accepted here, never a local file")
        if scheme == "file":
            value = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(re.sub(r"(?i)^\s*file:(//(localhost)?(?=/))?", "", value)))
        if not value or "\0" in value or len(value) > 4096:
            raise InputError("invalid_source", f"{where}: {show(value)} is not a path; base64 goes under `base64`")
        return await self._take(value)

    async def _take(self, source: object) -> File:
        return await self.host.open(source, self.bytes_left, self.seconds_left)

    async def _download(self, url: str, trusted: bool, where: str) -> File:
        for _ in range(_REDIRECTS):
            if not trusted and not self._allows(url):
                raise InputError(
                    "source_refused",
                    f"{where}: {show(url)} is not on a host that allowed_hosts names. Send a data: URL",
                )
            start = monotonic()
            result = await self.host.fetch(url, self.bytes_left, self.seconds_left, trusted)
            self.seconds_left = max(self.seconds_left - (monotonic() - start), 0.001)
            if not isinstance(result, str):
                return result
            try:
                url = urljoin(url, result)
            except ValueError:
                break
        raise HostFailure("broken", "its redirects lead nowhere")

    def _allows(self, url: str) -> bool:
        """An entry is a host, which allows the scheme's own port alone, or a host and a port."""
        try:
            parts = urlsplit(url)
            usual = 443 if parts.scheme == "https" else 80
            host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
            names = {f"{host}:{parts.port or usual}", host if parts.port in (None, usual) else None}
        except ValueError:
            return False
        return bool(_PLAIN_URL.fullmatch(url)) and any(name.lower() in names for name in self.request.allowed_hosts)


def _embedded(text: str, is_url: bool, where: str) -> bytes:
    """The bytes in a data: URL, or in base64 with any line breaks, padding and either alphabet."""
    head, _, body = text.partition(",") if is_url else (";base64", "", text)
    try:
        data = unquote_to_bytes(body) if is_url and "%" in body else body.encode()
        if not head.lower().rstrip().endswith("base64"):
            return data
        data = data.translate(_URL_ALPHABET, b" \t\r\n").rstrip(b"=")
        return binascii.a2b_base64(data + b"=" * (-len(data) % 4), strict_mode=True)
    except ValueError:
        raise InputError("invalid_source", f"{where}: it is not valid base64") from None


def _pixels(array: Any, planes: bool, where: str) -> Tensor:
    shape = tuple(array.shape)
    if str(array.dtype) != "uint8":
        raise InputError("invalid_source", f"{where}: an array of pixels must be uint8, not {array.dtype}")
    fits = len(shape) == 3 and (shape[0] in (1, 3) if planes else shape[2] <= 4)
    if not (fits or (len(shape) == 2 and not planes)) or 0 in shape:
        expected = "(1 or 3 channels, height, width)" if planes else "(height, width, 1 to 4 channels)"
        advice = "" if planes else '. For channels first, add "layout": "CHW" to the part'
        raise InputError("invalid_source", f"{where}: an array of shape {shape} is not {expected}{advice}")
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array[:, :, None] if len(shape) == 2 else array)
    held: Tensor = array
    return held
