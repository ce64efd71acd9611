"""Each picture format's decoder, with what it takes to make Pillow give what a person sees.

Files go straight to the Pillow plugin for their format. `Image.open` would try every plugin that the program has
registered and apply Pillow's pixel limit, and both are process-wide settings that are not ours to change.
"""

import io
import struct
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from inlaid.core.host import Array, Decoded
from inlaid.native.containers import Container, orientation, png_chunks
from inlaid.native.pillow_pixels import as_decoded, copy_pixels, load_pixels

_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "GIF": "Gif", "BMP": "Bmp", "TIFF": "Tiff", "AVIF": "Avif"}
_HEADER_BYTES = 1 << 18  # more than any JPEG or PNG header, once its metadata is gone
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PNG_PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def measure(file: Container) -> tuple[tuple[int, int], int]:
    """The size that a file's decoder will give, and the orientation that it will leave to apply."""
    if file.format == "HEIC":
        return _open_heic(file).size, 1
    if file.format == "AVIF":
        image = _open(file)
        return image.size, orientation(image.info.get("exif"))
    if file.format in ("GIF", "WEBP", "TIFF"):
        return file.size, orientation(file.exif)
    return _open(file, _HEADER_BYTES).size, orientation(file.exif)


def _open(file: Container, limit: int | None = None) -> ImageFile.ImageFile:
    name = _PLUGINS[file.format]
    plugin = import_module(f"PIL.{name}ImagePlugin")
    if not getattr(plugin, "SUPPORTED", True):
        raise file.unsupported()
    image: ImageFile.ImageFile = getattr(plugin, f"{name}ImageFile")(io.BytesIO(file.stripped(limit)))
    return image


def _jpeg(file: Container) -> Decoded:
    return as_decoded(load_pixels(_open(file)), False, orientation(file.exif))


def _avif(file: Container) -> Decoded:
    image = _open(file)
    # An AVIF is turned by its own properties, never by its EXIF. Pillow hands them over in place of that.
    return as_decoded(load_pixels(image), image.has_transparency_data, orientation(image.info.get("exif")))


def _bmp(file: Container) -> Decoded:
    image = _open(file)
    pixels = load_pixels(image)
    # Some programs declare an alpha channel and leave it at zero.
    return as_decoded(pixels, image.mode == "RGBA" and bool(pixels[..., 3].any()), 1)


def _png(file: Container) -> Decoded:
    image, compressed = _open(file), _png_stream(file)
    alpha, bits = image.has_transparency_data, file.data[24]
    if alpha and bits == 16 and image.mode == "RGB":
        pixels = _deep_colour_key(image, _open(file))
    else:
        pixels = load_pixels(image, bits)
    # Where the data ends early Pillow leaves rows at zero and says nothing. Counting costs a second inflation.
    last_rows = (image.crop((0, y, image.width, y + 1)) for y in range(image.height)[-2:])
    if not all(row.getbbox(alpha_only=False) for row in last_rows):
        _count_png_rows(file, compressed)
    return as_decoded(pixels, alpha, orientation(file.exif))


def _png_stream(file: Container) -> list[memoryview]:
    """The compressed pixels. Pillow skips their checksums, which the other hosts' decoders check."""
    view = memoryview(file.data)
    chunks = [view[start + 4 : end] for kind, start, end in png_chunks(file.data) if kind == b"IDAT"]
    if any(zlib.crc32(chunk[:-4]) != int.from_bytes(chunk[-4:]) for chunk in chunks):
        raise ValueError("its pixels do not match their checksum")
    return [chunk[4:-4] for chunk in chunks]


def _count_png_rows(file: Container, compressed: list[memoryview]) -> None:
    width, height, bits, colour_type, _, _, interlaced = struct.unpack_from(">II5B", file.data, 16)
    missing = 0
    for x, y, step_x, step_y in _PNG_PASSES if interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(x, width, step_x)):
            missing += len(range(y, height, step_y)) * (1 + (columns * bits * _PNG_CHANNELS[colour_type] + 7) // 8)
    inflater = zlib.decompressobj()
    for piece in (chunk[at : at + 4096] for chunk in compressed for at in range(0, len(chunk), 4096)):
        missing -= len(inflater.decompress(piece))
        if missing <= 0:
            return
    raise ValueError("it has fewer rows than its header says")


def _deep_colour_key(high: ImageFile.ImageFile, low: ImageFile.ImageFile) -> Array:
    """The key must match all 16 bits, and Pillow keeps the top 8. Read as little-endian, it keeps the others."""
    key = np.array(high.info.pop("transparency"))
    del low.info["transparency"]
    low.tile = [tile._replace(args="RGB;16L") for tile in low.tile]
    pixels, rest = load_pixels(high), load_pixels(low)
    pixels[..., 3] = ((pixels[..., :3] != key >> 8) | (rest[..., :3] != key & 255)).any(axis=2) * np.uint8(255)
    return pixels


def _gif(file: Container) -> Decoded:
    image = _open(file)
    left, top, right, bottom = image.tile[0].extents or (0, 0, *image.size)
    pixels = copy_pixels(image)
    if (right - left, bottom - top) != image.size:
        # Viewers show nothing around a first frame that is smaller than the canvas; Pillow shows a palette colour.
        frame = pixels[top:bottom, left:right]
        pixels = np.full_like(pixels, 255)
        pixels[top:bottom, left:right] = frame
    return as_decoded(pixels, image.has_transparency_data, 1)


def _tiff(file: Container) -> Decoded:
    image: Any = _open(file)
    # Pillow would turn the picture as it loads, into a second copy. It already reports the turned size.
    image.getexif, image._size = Image.Exif, file.size
    pixels = load_pixels(image, image.tag_v2.get(258, (1,))[0])
    if image.mode.startswith("I;16") and image.tag_v2.get(262) == 0:
        pixels = ~pixels  # white is zero, which Pillow allows for only up to 8 bits
    return as_decoded(pixels, image.has_transparency_data, orientation(file.exif))


def _webp(file: Container) -> Decoded:
    # The plugin around this decoder adds Pillow's pixel limit and a copy.
    decoder = import_module("PIL._webp").WebPAnimDecoder(file.data)
    width, height = file.size
    pixels = np.frombuffer(decoder.get_next()[0], np.uint8).reshape(height, width, 4)
    return as_decoded(pixels, True, orientation(file.exif))


def _open_heic(file: Container) -> Any:
    try:
        import pillow_heif
    except ImportError:
        raise file.unsupported() from None
    return pillow_heif.open_heif(io.BytesIO(file.data), convert_hdr_to_8bit=True)


def _heic(file: Container) -> Decoded:
    heic = _open_heic(file)  # libheif turns the picture itself
    # A copy, because in some versions of pillow-heif a view does not keep libheif's memory alive.
    pixels = copy_pixels(heic.to_pillow()) if heic.premultiplied_alpha else np.array(heic, order="C")
    return as_decoded(np.atleast_3d(pixels), heic.has_alpha, 1)


DECODERS: dict[str, Callable[[Container], Decoded]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "GIF": _gif,
    "WEBP": _webp,
    "BMP": _bmp,
    "TIFF": _tiff,
    "AVIF": _avif,
    "HEIC": _heic,
}
