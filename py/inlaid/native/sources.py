"""A caller's files and pictures: read, downloaded, hashed and handed to the decoders."""

import os
import stat
from functools import partial
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from PIL import Image

from inlaid.core.host.files import File
from inlaid.core.host.pictures import Container, Decoded
from inlaid.core.host.values import HostFailure
from inlaid.native import pictures, workers


class Encoded:
    """A file's bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._ahead: workers.Errand[Decoded] | None = None

    def digest(self) -> str:
        return sha256(self.data).hexdigest()

    def decode_ahead(self, container: Container) -> None:
        self._ahead = self._ahead or workers.Errand("decoders", partial(pictures.decode, self.data, container))

    def decode(self, container: Container) -> Decoded:
        ahead, self._ahead = self._ahead, None
        return ahead.result() if ahead else pictures.decode(self.data, container)


class Pillow:
    """A PIL image, which is known by its pixels."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self._decoded: Decoded | None = None

    def digest(self) -> str:
        pixels, alpha, orientation = (decoded := self.decode())["pixels"], decoded["alpha"], decoded["orientation"]
        hashed = sha256(f"PIL {pixels.shape} {alpha} {orientation}".encode())
        hashed.update(np.asarray(pixels).data)
        return hashed.hexdigest()

    def decode(self) -> Decoded:
        self._decoded = self._decoded or pictures.from_pil(self.image)
        return self._decoded


def open_source(source: Any, max_bytes: int) -> File:
    if isinstance(source, Image.Image):
        if not (data := pictures.unread_file(source)):
            return {"ref": Pillow(source), "size": 1, "header": pictures.pil_header(source)}
    elif isinstance(source, str):
        data = _read_path(Path(source), max_bytes)
    elif isinstance(source, bytes | bytearray | memoryview):
        _check_size(memoryview(source).nbytes, max_bytes)
        data = bytes(source)
    elif hasattr(source, "read"):
        data = _read_open_file(source, max_bytes)
    else:
        raise HostFailure("type")
    _check_size(len(data), max_bytes)
    return {"ref": Encoded(data), "size": len(data)}


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise HostFailure("too_large")


def _read_path(path: Path, max_bytes: int) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # a device or a pipe might never end
            raise HostFailure("missing", str(path))
        _check_size(status.st_size, max_bytes)
        return path.read_bytes()
    except PermissionError:
        raise HostFailure("denied", str(path)) from None
    except (OSError, ValueError):
        raise HostFailure("missing", ascii(str(path))[1:-1] if not str(path).isprintable() else str(path)) from None


def _read_open_file(file: Any, max_bytes: int) -> bytes:
    """The whole file, wherever it stands: a conversation is sent again on every turn."""
    try:
        if not isinstance(file.read(0), bytes):
            raise HostFailure("type")
        if not (hasattr(file, "seekable") and file.seekable()):
            chunks = bytearray()
            while len(chunks) <= max_bytes and (chunk := file.read(1 << 20)):
                chunks += chunk
            return bytes(chunks)
        position = file.tell()
        try:
            file.seek(0, os.SEEK_END)
            _check_size(file.tell(), max_bytes)
            file.seek(0)
            return bytes(file.read())
        finally:
            file.seek(position)
    except (OSError, ValueError):
        raise HostFailure("denied", "a file that is closed or not open for reading") from None


def download(url: str, max_bytes: int, seconds: float, follow: bool) -> File | str:
    import httpx

    deadline, data = monotonic() + seconds, bytearray()
    # Pictures are compressed already, and a small reply must not be able to inflate into a huge one.
    headers = {"accept-encoding": "identity", "user-agent": "inlaid"}
    try:
        with httpx.stream("GET", url, headers=headers, follow_redirects=follow, timeout=seconds) as response:
            if response.has_redirect_location:
                return response.headers["location"]
            if not response.is_success:
                raise HostFailure("broken", f"HTTP {response.status_code}")
            _check_size(int(response.headers.get("content-length", 0)), max_bytes)
            for chunk in response.iter_bytes():
                data += chunk
                _check_size(len(data), max_bytes)
                if monotonic() > deadline:
                    raise HostFailure("timeout")
    except httpx.TimeoutException:
        raise HostFailure("timeout") from None
    except (httpx.ConnectError, httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError):
        raise HostFailure("offline", url) from None
    except httpx.HTTPError:
        raise HostFailure("broken", "it broke off") from None
    return {"ref": Encoded(bytes(data)), "size": len(data)}
