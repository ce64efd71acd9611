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

from inlaid.core.host.pictures import Container, Decoded
from inlaid.core.host.values import Array, HostFailure
from inlaid.native.pillow_pixels import as_decoded, copy_pixels, load_pixels

_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PNG_PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def _open(data: bytes, file: Container) -> ImageFile.ImageFile:
    name = file["format"].capitalize()
    plugin = import_module(f"PIL.{name}ImagePlugin")
    if not getattr(plugin, "SUPPORTED", True):
        raise HostFailure("unsupported", file["format"])
    image: ImageFile.ImageFile = getattr(plugin, f"{name}ImageFile")(io.BytesIO(data))
    _check_size(image.size, file)
    return image


def _check_size(size: tuple[int, int], file: Container) -> None:
    """The core's limits were applied to the size that it read, so no larger one may be decoded."""
    if size[0] * size[1] > file["width"] * file["height"]:
        raise ValueError("its header gives another size than its pixels")


def _jpeg(data: bytes, file: Container) -> Decoded:
    return as_decoded(load_pixels(_open(data, file)), False)


def _avif(data: bytes, file: Container) -> Decoded:
    image = _open(data, file)
    return as_decoded(load_pixels(image), image.has_transparency_data)


def _bmp(data: bytes, file: Container) -> Decoded:
    image = _open(data, file)
    pixels = load_pixels(image)
    # Some programs declare an alpha channel and leave it at zero.
    return as_decoded(pixels, image.mode == "RGBA" and bool(pixels[..., 3].any()))


def _png(data: bytes, file: Container) -> Decoded:
    image, compressed = _open(data, file), _png_stream(data)
    alpha, bits = image.has_transparency_data, data[24]
    if alpha and bits == 16 and image.mode == "RGB":
        pixels = _deep_colour_key(image, _open(data, file))
    else:
        pixels = load_pixels(image, bits)
    # Where the data ends early Pillow leaves rows at zero and says nothing. Counting costs a second inflation.
    last_rows = (image.crop((0, y, image.width, y + 1)) for y in range(image.height)[-2:])
    if not all(row.getbbox(alpha_only=False) for row in last_rows):
        _count_png_rows(data, compressed)
    return as_decoded(pixels, alpha)


def _png_stream(data: bytes) -> list[memoryview]:
    """The compressed pixels. Pillow skips their checksums, which the other hosts' decoders check."""
    view, pieces, at, kind = memoryview(data), [], 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        chunk, at = view[at + 4 : at + length + 12], at + length + 12
        if kind == b"IDAT":
            if zlib.crc32(chunk[:-4]) != int.from_bytes(chunk[-4:]):
                raise ValueError("its pixels do not match their checksum")
            pieces.append(chunk[4:-4])
    return pieces


def _count_png_rows(data: bytes, compressed: list[memoryview]) -> None:
    width, height, bits, colour_type, _, _, interlaced = struct.unpack_from(">II5B", data, 16)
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


def _gif(data: bytes, file: Container) -> Decoded:
    image, (left, top, width, height) = _open(data, file), file["frame"]
    pixels = copy_pixels(image)
    if (width, height) != image.size:
        # Viewers show nothing around a first frame that is smaller than the canvas; Pillow shows a palette colour.
        inside = np.s_[top : top + height, left : left + width]
        frame, pixels = pixels[inside], np.full_like(pixels, 255)
        pixels[inside] = frame
    return as_decoded(pixels, image.has_transparency_data)


def _tiff(data: bytes, file: Container) -> Decoded:
    try:
        image: Any = _open(data, file)
    except SyntaxError as error:
        if "pixel mode" in str(error):
            raise HostFailure("unsupported", file.get("rare", "THIS KIND OF TIFF")) from error
        raise
    bits = image.tag_v2.get(258, (1,))[0]
    if has_misread_planes(image):
        depth = ";16B" if data.startswith(b"MM") else ";16L"
        image.tile = [tile._replace(args=(tile.args[0] + depth, *tile.args[1:])) for tile in image.tile]
    # Pillow would turn the picture as it loads, into a second copy. It already reports the turned size.
    image.getexif, image._size = Image.Exif, (file["width"], file["height"])
    # libtiff's decoder counts the planes by the bands of the memory that it is given.
    pixels = load_pixels(image, bits, in_place=image.tag_v2.get(284) != 2)
    return as_decoded(~pixels if is_misread_negative(image) else pixels, image.has_transparency_data)


def has_misread_planes(tiff: Any) -> bool:
    """Pillow takes each uncompressed plane of a TIFF for 8-bit."""
    deep = tiff.tag_v2.get(258, (1,))[0] == 16
    return deep and tiff.tag_v2.get(284) == 2 and not (tiff.use_load_libtiff or tiff.mode.startswith("I"))


def is_misread_negative(tiff: Any) -> bool:
    """Pillow allows for a TIFF in which white is zero only up to 8 bits."""
    return bool(tiff.mode.startswith("I;16") and tiff.tag_v2.get(262) == 0)


def _webp(data: bytes, file: Container) -> Decoded:
    # The plugin around this decoder adds Pillow's pixel limit and a copy.
    decoder = import_module("PIL._webp").WebPAnimDecoder(data)
    return as_decoded(np.frombuffer(decoder.get_next()[0], np.uint8).reshape(file["height"], file["width"], 4), True)


def _heic(data: bytes, file: Container) -> Decoded:
    try:
        import pillow_heif
    except ImportError:
        raise HostFailure("unsupported", "HEIC") from None
    heic = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=True)
    _check_size(heic.size, file)
    # A copy, because in some versions of pillow-heif a view does not keep libheif's memory alive.
    pixels = copy_pixels(heic.to_pillow()) if heic.premultiplied_alpha else np.array(heic, order="C")
    return as_decoded(np.atleast_3d(pixels), heic.has_alpha)


DECODERS: dict[str, Callable[[bytes, Container], Decoded]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "GIF": _gif,
    "WEBP": _webp,
    "BMP": _bmp,
    "TIFF": _tiff,
    "AVIF": _avif,
    "HEIC": _heic,
}
