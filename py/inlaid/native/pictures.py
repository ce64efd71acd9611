"""Picture files and PIL images in CPython.

Files go straight to the Pillow plugin for their format. `Image.open` would try every plugin that the program has
registered and apply Pillow's pixel limit, and both are process-wide settings that are not ours to change.
"""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from inlaid.core.host import Array, Decoded, Header, HostFailure
from inlaid.native import pillow_pixels
from inlaid.native.containers import Container, inspect, orientation

_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "GIF": "Gif", "BMP": "Bmp", "TIFF": "Tiff", "AVIF": "Avif"}
_HEADER_BYTES = 1 << 18  # more than any JPEG or PNG header, once its metadata is gone
_PNG_DEPTH = 24  # the offset of the bit depth
# A lazily opened image has one file position, however many threads hold it.
_CALLERS_FILE = threading.Lock()


def probe(data: bytes) -> Header:
    """A file's upright size, from its header."""
    file = inspect(data)
    with _reading(file):
        if file.format == "HEIC":
            return _header(_open_heic(data).size, 1)
        if file.size:
            return _header(file.size, orientation(file.exif))
        image = _open(file, _HEADER_BYTES if file.format in ("JPEG", "PNG") else None)
        return _header(_stored_size(image), _orientation(file, image))


def decode(data: bytes) -> Decoded:
    """A file's first frame."""
    file = inspect(data)
    with _reading(file):
        if not file.complete:
            raise HostFailure("incomplete")
        return _DECODERS.get(file.format, _decode)(file)


def pil_header(image: Image.Image) -> Header:
    """A caller's image's upright size, with nothing decoded."""
    if data := _unread_file(image):
        return probe(data)
    return _header(image.size, _pil_orientation(image))


def from_pil(image: Image.Image) -> Decoded:
    """A caller's image, at the frame that it is on."""
    if data := _unread_file(image):
        return decode(data)
    with _reading(None):
        turn = _pil_orientation(image)
        with _CALLERS_FILE:
            if image.format in ("EPS", "WMF") and getattr(image, "_im", None) is None:
                raise HostFailure("unsupported", image.format)  # loading it would run another program
            image.load()
        pixels = pillow_pixels.copy(image, _lost_depth(image))
        return pillow_pixels.decoded(pixels, pillow_pixels.has_alpha(image), turn)


@contextmanager
def _reading(file: Container | None) -> Iterator[None]:
    """Pillow's plugins raise almost any exception for a bad file."""
    try:
        yield
    except (HostFailure, MemoryError):
        raise
    except Exception as error:
        if not file.complete if file else "truncated" in str(error).lower():
            raise HostFailure("incomplete") from error
        raise HostFailure("damaged", str(error) or type(error).__name__) from error


def _header(size: tuple[int, int], turn: int) -> Header:
    if min(size) < 1:
        raise HostFailure("damaged", "it has no pixels")
    width, height = size[::-1] if turn > 4 else size
    return {"width": width, "height": height}


def _open(file: Container, limit: int | None = None) -> ImageFile.ImageFile:
    name = _PLUGINS[file.format]
    plugin = import_module(f"PIL.{name}ImagePlugin")
    if not getattr(plugin, "SUPPORTED", True):
        raise HostFailure("unsupported", file.format)
    image: ImageFile.ImageFile = getattr(plugin, f"{name}ImageFile")(io.BytesIO(file.stripped(limit)))
    return image


def _stored_size(image: Any) -> tuple[int, int]:
    """Pillow reports a TIFF's size as it will be after turning."""
    width, height = (image.tag_v2[256], image.tag_v2[257]) if image.format == "TIFF" else image.size
    return width, height


def _orientation(file: Container, image: Image.Image) -> int:
    # An AVIF is turned by its own properties, never by EXIF. Pillow hands them over as EXIF.
    return orientation(image.info.get("exif") if file.format == "AVIF" else file.exif)


def _decode(file: Container) -> Decoded:
    image = _open(file)
    return pillow_pixels.decoded(
        pillow_pixels.load(image, image.size), pillow_pixels.has_alpha(image), _orientation(file, image)
    )


def _decode_png(file: Container) -> Decoded:
    image, bits = _open(file), file.data[_PNG_DEPTH]
    alpha = pillow_pixels.has_alpha(image)
    if alpha and bits == 16 and image.mode == "RGB":
        pixels = _deep_colour_key(image, _open(file))
    else:
        pixels = pillow_pixels.load(image, image.size, bits)
    return pillow_pixels.decoded(pixels, alpha, orientation(file.exif))


def _deep_colour_key(high: ImageFile.ImageFile, low: ImageFile.ImageFile) -> Array:
    """The key must match all 16 bits, and Pillow keeps the top 8. Read as little-endian, it keeps the others."""
    key = np.array(high.info.pop("transparency"))
    del low.info["transparency"]
    low.tile = [tile._replace(args="RGB;16L") for tile in low.tile]
    pixels, rest = pillow_pixels.load(high, high.size), pillow_pixels.load(low, low.size)
    pixels[..., 3] = ((pixels[..., :3] != key >> 8) | (rest[..., :3] != key & 255)).any(axis=2) * np.uint8(255)
    return pixels


def _decode_gif(file: Container) -> Decoded:
    image = _open(file)
    left, top, right, bottom = image.tile[0].extents or (0, 0, *image.size)
    pixels = pillow_pixels.load(image, image.size)
    if (right - left, bottom - top) != image.size:
        # Viewers show nothing around a first frame that is smaller than the canvas; Pillow shows a palette colour.
        frame = pixels[top:bottom, left:right]
        pixels = np.full_like(pixels, 255)
        pixels[top:bottom, left:right] = frame
    return pillow_pixels.decoded(pixels, pillow_pixels.has_alpha(image), 1)


def _decode_tiff(file: Container) -> Decoded:
    image: Any = _open(file)
    image.getexif = Image.Exif  # or Pillow would turn the picture as it loads, into a second copy
    pixels = pillow_pixels.load(image, _stored_size(image), image.tag_v2.get(258, (1,))[0])
    if image.mode.startswith("I;16") and image.tag_v2.get(262) == 0:
        pixels = ~pixels  # white is zero, which Pillow allows for only up to 8 bits
    return pillow_pixels.decoded(pixels, pillow_pixels.has_alpha(image), orientation(file.exif))


def _decode_webp(file: Container) -> Decoded:
    # The plugin around this decoder adds Pillow's pixel limit and two copies.
    decoder = import_module("PIL._webp").WebPAnimDecoder(file.data)
    (width, height), *_ = decoder.get_info()
    pixels = np.frombuffer(decoder.get_next()[0], np.uint8).reshape(height, width, 4)
    return pillow_pixels.decoded(pixels, True, orientation(file.exif))


def _open_heic(data: bytes) -> Any:
    try:
        import pillow_heif
    except ImportError:
        raise HostFailure("unsupported", "HEIC") from None
    return pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=True)


def _decode_heic(file: Container) -> Decoded:
    heic = _open_heic(file.data)  # libheif turns the picture itself
    if heic.premultiplied_alpha:
        pixels = pillow_pixels.copy(heic.to_pillow())
    else:
        pixels = np.ascontiguousarray(np.atleast_3d(np.asarray(heic)))
    return pillow_pixels.decoded(pixels, heic.has_alpha, 1)


_DECODERS = {"PNG": _decode_png, "GIF": _decode_gif, "TIFF": _decode_tiff, "WEBP": _decode_webp, "HEIC": _decode_heic}


def _unread_file(image: Any) -> bytes | None:
    """The file behind an image that is just as `Image.open` left it. Decoding that leaves the image untouched."""
    with _CALLERS_FILE, _reading(None):
        if (
            image.format not in (*_PLUGINS, "MPO", "WEBP")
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
