"""Picture files and PIL images in CPython. Every function here may be called from any thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from inlaid.core.host import Decoded, Header, HostFailure
from inlaid.native.containers import Container, inspect, orientation
from inlaid.native.decoders import DECODERS, measure
from inlaid.native.pillow_pixels import as_decoded, copy_pixels

# A lazily opened image has one file position, however many threads hold it.
_CALLERS_FILE = threading.Lock()


def probe(data: bytes) -> Header:
    """A file's upright size, from its header."""
    file = inspect(data)
    with _reading(file):
        return _upright(*measure(file))


def decode(data: bytes) -> Decoded:
    """A file's first frame."""
    file = inspect(data)
    if not file.complete:
        raise HostFailure("incomplete")
    with _reading(file):
        expected, picture = _upright(*measure(file)), DECODERS[file.format](file)
        height, width, _ = picture["pixels"].shape
        if _upright((width, height), picture["orientation"]) != expected:
            raise ValueError("its header gives another size than its pixels")
    return picture


def pil_header(image: Image.Image) -> Header:
    """A caller's image's upright size, with nothing decoded."""
    if data := unread_file(image):
        return probe(data)
    with _reading(None):
        return _upright(image.size, _pil_orientation(image))


def from_pil(image: Image.Image) -> Decoded:
    """A caller's image, at the frame that it is on."""
    if data := unread_file(image):
        return decode(data)
    with _reading(None):
        turn = _pil_orientation(image)
        with _CALLERS_FILE:
            if image.format in ("EPS", "WMF") and image._im is None:
                raise HostFailure("unsupported", image.format)  # loading it would run another program
            image.load()
        return as_decoded(copy_pixels(image, _lost_depth(image)), image.has_transparency_data, turn)


@contextmanager
def _reading(file: Container | None) -> Iterator[None]:
    """Pillow's plugins raise almost any exception for a bad file."""
    try:
        yield
    except (HostFailure, MemoryError):
        raise
    except Exception as error:
        cut_short = "truncated" in str(error).lower() if file is None else not file.complete
        if cut_short:
            raise HostFailure("incomplete") from error
        raise HostFailure("damaged", str(error) or "the decoder gave no reason") from error


def _upright(size: tuple[int, int], turn: int) -> Header:
    if min(size) < 1:
        raise ValueError("it has no pixels")
    width, height = size[::-1] if turn > 4 else size
    return {"width": width, "height": height}


def unread_file(image: Any) -> bytes | None:
    """The file behind an image that is just as `Image.open` left it. Decoding that leaves the image untouched."""
    with _CALLERS_FILE, _reading(None):
        if (
            image.format not in (*DECODERS, "MPO")
            or getattr(image, "fp", None) is None
            or image._im is not None
            or image.tell() > 0
            or image.decoderconfig  # `draft` has asked for another size or mode
        ):
            return None
        position = image.fp.tell()
        image.fp.seek(0)
        data: bytes = image.fp.read()
        image.fp.seek(position)
        return data


def _pil_orientation(image: Image.Image) -> int:
    """A TIFF has no `exif` entry, and needs none: Pillow turns it while loading, and reports the turned size."""
    exif = image.info.get("exif")
    return orientation(exif if isinstance(exif, bytes) else None)


def _lost_depth(image: Image.Image) -> int:
    """The depth of a keyed grey PNG. Once loaded it shows only in the levels, which Pillow has spread out."""
    key = image.info.get("transparency")
    if image.format == "PNG" and image.mode == "L" and isinstance(key, int):
        levels = np.flatnonzero(image.histogram())
        for bits in (2, 4):
            if key < 2**bits and not (levels % (255 // (2**bits - 1))).any():
                return bits
    return 8
