"""A caller's files and pictures: read, downloaded, hashed and handed to the decoders."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from inlaid.core.host.files import File
from inlaid.core.host.pictures import Container, Decoded
from inlaid.core.host.values import HostFailure
from inlaid.native import forks, pictures, workers


class Encoded:
    """A file's bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._ahead: workers.Errand[Decoded] | None = None

    def digest(self) -> str:
        return sha256(self.data).hexdigest()

    def decode_ahead(self, container: Container) -> None:
        data = self.data

        def decode() -> Decoded:
            with forks.held_off(helping=True):  # It may outlast a call that fails.
                return pictures.decode(data, container)

        self._ahead = self._ahead or workers.Errand("decoders", decode)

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
    """The file, or where it has moved to. `seconds` bounds the whole of it, from the name's look-up to the last byte.

    httpx's own timeouts start again with every byte, so this cancels an asynchronous request. That runs on a thread
    of its own, because the caller's may have an event loop already.
    """
    import asyncio

    def run() -> File | str:
        with closing(asyncio.new_event_loop()) as loop:  # `asyncio.run` would wait for a look-up that hangs.
            try:
                return loop.run_until_complete(asyncio.wait_for(_download(url, max_bytes, follow), seconds))
            except TimeoutError:
                raise HostFailure("timeout") from None
            finally:
                loop.run_until_complete(loop.shutdown_asyncgens())

    thread = ThreadPoolExecutor(1, "inlaid-download")
    running = thread.submit(run)
    thread.shutdown(wait=False)
    return running.result()


async def _download(url: str, max_bytes: int, follow: bool) -> File | str:
    import httpx

    # Pictures are compressed already, and a small reply must not be able to inflate into a huge one.
    headers, data = {"accept-encoding": "identity", "user-agent": "inlaid"}, bytearray()
    try:
        async with (
            httpx.AsyncClient(headers=headers, follow_redirects=follow, timeout=None) as client,
            client.stream("GET", url) as response,
        ):
            if response.has_redirect_location:
                return response.headers["location"]
            if not response.is_success:
                raise HostFailure("broken", f"HTTP {response.status_code}")
            _check_size(int(response.headers.get("content-length", 0)), max_bytes)
            async for chunk in response.aiter_bytes():
                data += chunk
                _check_size(len(data), max_bytes)
    except (httpx.ConnectError, httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError):
        raise HostFailure("offline", url) from None
    except httpx.HTTPError:
        raise HostFailure("broken", "it broke off") from None
    return {"ref": Encoded(bytes(data)), "size": len(data)}
