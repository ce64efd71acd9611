"""Picture files and PIL images in CPython. Every function here may be called from any thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from inlaid.core.host.pictures import Container, Decoded, Header
from inlaid.core.host.values import HostFailure
from inlaid.core.media.formats.pictures import upright
from inlaid.core.media.formats.tiff import exif_orientation
from inlaid.native.decoders import DECODERS, has_misread_planes, is_misread_negative
from inlaid.native.pillow_pixels import as_decoded, copy_pixels
from inlaid.native.sync import run_sync

# A lazily opened image has one file position, however many threads hold it.
_CALLERS_FILE = threading.Lock()


def decode(data: bytes, container: Container) -> Decoded:
    """A whole file's first frame."""
    with _reading(callers=False):
        return DECODERS[container["format"]](_edited(data, container), container)


def _edited(data: bytes, container: Container) -> bytes:
    if not container["edits"]:
        return data
    view, pieces, at = memoryview(data), list[bytes | memoryview](), 0
    for start, end, filler in container["edits"]:
        pieces += view[at:start], filler
        at = end
    return b"".join([*pieces, view[at:]])


def pil_header(image: Image.Image) -> Header:
    """A caller's image's upright size, with nothing decoded."""
    if min(image.size) < 1:
        raise HostFailure("damaged", "it has no pixels")
    return upright(*image.size, _pil_orientation(image))


def from_pil(image: Image.Image) -> Decoded:
    """A caller's image, at the frame that it is on."""
    with _reading():
        turn = _pil_orientation(image)
        with _CALLERS_FILE:
            if image.format in ("EPS", "WMF") and image._im is None:
                raise HostFailure("unsupported", image.format)  # loading it would run another program
            if getattr(image, "tile", None) and getattr(image, "fp", True) is None:
                raise HostFailure("denied", "a PIL image whose file was closed before its `load()`")
            image.load()
        is_tiff = hasattr(image, "tag_v2")
        if is_tiff and (has_misread_planes(image) or (image.mode == "LA" and _planar(image))):
            raise HostFailure("unavailable", "Pillow has misread this planar TIFF; pass its file in place of the image")
        _check_levels(image)
        pixels = copy_pixels(image, _lost_depth(image))
        return as_decoded(
            ~pixels if is_tiff and is_misread_negative(image) else pixels, image.has_transparency_data, turn
        )


def _planar(tiff: Any) -> bool:
    return bool(tiff.tag_v2.get(284) == 2)


def _check_levels(image: Image.Image) -> None:
    """Floats and integers have no range of their own. Resizing may overshoot theirs by a little."""
    if image.mode in ("F", "I"):
        values = np.asarray(image)
        low, high, top = values.min(), values.max(), 255 if image.mode == "F" else 65535
        if not -max(high, 1) / 4 <= low <= high <= 1.25 * top or (image.mode == "F" and 0 < high < 2):
            raise HostFailure("levels", f"a PIL image of mode {image.mode} holds values from {low:g} to {high:g}")


@contextmanager
def _reading(callers: bool = True) -> Iterator[None]:
    """Pillow's plugins raise almost any exception for a bad file. Only a caller's image can be cut short here."""
    try:
        yield
    except (HostFailure, MemoryError):
        raise
    except Exception as error:
        if callers and "truncated" in str(error).lower():
            raise HostFailure("incomplete") from error
        raise HostFailure("damaged", str(error) or "the decoder gave no reason") from error


def unread_file(image: Any) -> bytes | None:
    """The file behind an image that is just as `Image.open` left it. Decoding that leaves the image untouched."""
    with _CALLERS_FILE, _reading():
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
    return run_sync(exif_orientation(exif)) if isinstance(exif, bytes) else 1


def _lost_depth(image: Image.Image) -> int:
    """The depth of a keyed grey PNG. Once loaded it shows only in the levels, which Pillow has spread out."""
    key = image.info.get("transparency")
    if image.format == "PNG" and image.mode == "L" and isinstance(key, int):
        levels = np.flatnonzero(image.histogram())
        for bits in (2, 4):
            if key < 2**bits and not (levels % (255 // (2**bits - 1))).any():
                return bits
    return 8
