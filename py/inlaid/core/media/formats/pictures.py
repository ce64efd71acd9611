"""Picture files. Each format's walk fills in a `Container`, and says whether all of the file is there."""

import re
import struct
from collections.abc import Awaitable, Callable

from inlaid.core.host.pictures import Colour, Container, Header
from inlaid.core.host.values import HostFailure
from inlaid.core.media.formats import heif, tiff
from inlaid.core.media.formats.reading import EndsEarly, Reader

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"\0\0\0.ftyp(....){0,8}avi[fs]",
    "HEIC": rb"\0\0\0.ftyp(....){0,8}he[iv][cxms]",
    # The rest are known only so that the refusal can name them.
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG 2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "ICO": rb"\0\0\x01\0[^\0]\0",
    "PSD": rb"8BPS",
    "PDF": rb"%PDF-",
    "EPS": rb"%!PS|\xc5\xd0\xd3\xc6",
    "SVG": rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg",
}
_PNG_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}
# Comments, and application segments other than JFIF's and Adobe's, which say how colour is stored.
_JPEG_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}
_JPEG_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_JPEG_MARKER = rb"\xff[^\x00\x01\xd0-\xd8\xff]"
_COMPRESSIONS = {1, 2, 3, 4, 5, 7, 8, 32773, 32946}  # of TIFF, which every decoder has
_RARE_COMPRESSIONS = {6: "OLD JPEG", 34712: "JPEG 2000", 34925: "LZMA", 50000: "ZSTANDARD", 50001: "WEBP"}
_STRIDE = 1 << 14  # bytes that a search takes at a time
_MOST_EXIF = 1 << 20


async def inspect(file: Reader) -> Container:
    """Walk a file's structure, whatever its name says it is."""
    name = await file.recognise(_SIGNATURES)
    if name not in _WALKS:
        raise HostFailure("unsupported", name)
    found = Container(format=name, complete=False, width=0, height=0, orientation=None, edits=[])
    try:
        found["complete"] = await _WALKS[name](file, found)
    except EndsEarly:
        found["complete"] = False
    if not (found["width"] and found["height"]):
        raise HostFailure("damaged", "it has no pixels") if found["complete"] else HostFailure("incomplete")
    return found


def upright(width: int, height: int, orientation: int | None) -> Header:
    return {"width": height, "height": width} if (orientation or 1) > 4 else {"width": width, "height": height}


def _edit(found: Container, start: int, end: int, filler: bytes = b"") -> None:
    if (edits := found["edits"]) and edits[-1][1] == start:
        start, _, before = edits.pop()
        filler = before + filler
    edits.append((start, end, filler))


async def _take_exif(file: Reader, found: Container, start: int, end: int) -> None:
    if found["orientation"] is None:
        found["orientation"] = await tiff.exif_orientation(await file.some(start, min(end - start, _MOST_EXIF)))


async def _jpeg(file: Reader, found: Container) -> bool:
    at = 2
    while len(window := await file.some(at, _STRIDE)) > 1:
        if not (match := re.search(_JPEG_MARKER, window)):
            at += len(window) - 1
            continue
        start, marker = at + match.start(), match[0][1]
        if marker in (0xD9, 0xDA):
            # Compressed data cannot spell the end marker. Other pictures or a video may follow it.
            for end in range(file.size, start, -_STRIDE):
                if b"\xff\xd9" in await file.some(first := max(end - _STRIDE - 1, start), end - first):
                    return True
            return False
        at = start + 2 + await file.number(">H", start + 2)
        if marker in _JPEG_METADATA:
            _edit(found, start, at)
        if marker == 0xE1 and await file.some(start + 4, 6) == b"Exif\0\0":
            await _take_exif(file, found, start + 4, at)
        if marker in _JPEG_FRAMES and not found["width"]:
            found["height"], found["width"] = await file.fields(">2H", start + 5)
    return False


async def _png(file: Reader, found: Container) -> bool:
    at, kind = 8, b""
    while kind != b"IEND":
        start, (length, kind) = at, await file.fields(">I4s", at)
        at += length + 12
        if kind == b"IHDR" and start == 8:
            found["width"], found["height"] = await file.fields(">2I", start + 8)
        elif kind not in _PNG_PIXEL_CHUNKS:
            _edit(found, start, at)
        if kind == b"cICP" and length == 4:
            primaries, transfer = await file.fields("2B", start + 8)
            found["colour"] = Colour(primaries=primaries, transfer=transfer, matrix=0, full_range=True)
        if kind == b"eXIf":
            await _take_exif(file, found, start + 8, at - 4)
    return at <= file.size


async def _gif(file: Reader, found: Container) -> bool:
    def after_palette(at: int, flags: int) -> int:
        return at + (6 << (flags & 7) if flags & 0x80 else 0)

    async def after_blocks(at: int) -> int:
        while window := await file.some(at, _STRIDE):
            inside = 0
            while inside < len(window):
                if not window[inside]:
                    return at + inside + 1
                inside += window[inside] + 1
            at += inside
        raise EndsEarly

    screen_width, screen_height, flags = await file.fields("<2HB", 6)
    at = after_palette(13, flags)
    while (kind := await file.number("B", at)) != ord(","):
        if kind not in b"!\0":
            raise HostFailure("damaged", "it has stray bytes before its first frame")
        at = await after_blocks(at + 2) if kind else at + 1
    left, top, width, height, flags = await file.fields("<4HB", at + 1)
    found["frame"] = left, top, width, height
    found["width"], found["height"] = size = max(screen_width, left + width), max(screen_height, top + height)
    if max(size) > 0xFFFF:
        raise HostFailure("damaged", "its first frame lies outside any canvas")
    # Decoders resize the canvas by rules of their own if the frame overflows it or the version is 87a.
    _edit(found, 3, 10, b"89a" + struct.pack("<2H", *size))
    _edit(found, await after_blocks(after_palette(at + 10, flags) + 1), file.size, b";")
    return True


async def _webp(file: Reader, found: Container) -> bool:
    length, first = await file.fields("<I4x4s", 4)
    if first == b"VP8X":
        width, height = (int.from_bytes(side, "little") + 1 for side in await file.fields("3s3s", 24))
    elif first == b"VP8L":
        bits = await file.number("<I", 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    else:
        width, height = (side & 0x3FFF for side in await file.fields("<2H", 26))
    found["width"], found["height"] = width, height
    at, end = 12, 8 + int(length)
    while at + 8 <= min(end, file.size):
        kind, length = await file.fields("<4sI", at)
        if kind == b"EXIF":
            await _take_exif(file, found, at + 8, at + 8 + length)
            _edit(found, at, at + 4, b"JUNK")  # renamed, so that the file's length holds
        at += 8 + length + length % 2
    return end <= file.size


async def _bmp(file: Reader, found: Container) -> bool:
    start, header = await file.fields("<2I", 10)
    if header == 12:
        width, height, _, bits, compression, length = *await file.fields("<4H", 18), 0, 0
    else:
        width, height, _, bits, compression, length = await file.fields("<IiHHII", 18)
    found["width"], found["height"] = width, abs(height)
    if compression == 0 and bits == 32 and header >= 56:
        # The colour masks mean nothing in this kind of file, but some decoders apply them.
        _edit(found, 54, 70, struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0))
    if compression == 3 and not _has_plain_masks(bits, await file.fields("<4I" if header >= 56 else "<3I", 54)):
        raise HostFailure("unsupported", "BMP WITH UNUSUAL COLOUR MASKS")  # each decoder reads these its own way
    if compression in (0, 3):
        # Some writers leave out the last row's padding.
        length = (width * bits + 31) // 32 * 4 * (abs(height) - 1) + (width * bits + 7) // 8
    return bool(start + length <= file.size)


def _has_plain_masks(bits: int, masks: tuple[int, ...]) -> bool:
    if bits == 16:
        return masks[:3] in ((0x7C00, 0x3E0, 0x1F), (0xF800, 0x7E0, 0x1F)) and not any(masks[3:])
    return set(masks) <= {0, 0xFF, 0xFF00, 0xFF0000, 0xFF000000}


async def _tiff(file: Reader, found: Container) -> bool:
    async def tag(*numbers: int) -> tuple[int, ...]:
        """The first of these that the file has."""
        for number in numbers:
            if values := await tiff.tag(file, number):
                return values
        return ()

    # A camera's raw file is a TIFF whose first picture is a thumbnail: it has a DNG version, or is marked reduced.
    if await tag(50706) or await tag(254) == (1,):
        raise HostFailure("unsupported", "CAMERA RAW")
    # No rule says which of these samples are black and white.
    if max(await tag(258), default=0) > 16 or {2, 3} & set(await tag(339)):
        raise HostFailure("unsupported", "32-BIT OR SIGNED TIFF")
    if await tag(262) in ((8,), (9,), (10,)):
        raise HostFailure("unsupported", "LAB TIFF")
    if await tag(262) == (6,) and await tag(259) not in ((6,), (7,)):  # libvips converts it only inside JPEG
        raise HostFailure("unsupported", "YCBCR TIFF")
    planar, (bits, *_) = await tag(284) == (2,) and await tag(277) > (1,), await tag(258) or (1,)
    if planar and await tag(277) == (2,):  # decoders take the alpha for a colour
        raise HostFailure("unsupported", "PLANAR GREY TIFF WITH ALPHA")
    (compression, *_) = await tag(259) or (1,)
    features = {
        "TILED": await tag(322),
        "PLANAR": planar,
        f"{bits}-BIT": bits not in (1, 8),
        "ALPHA": await tag(338) and await tag(262) != (2,),
        _RARE_COMPRESSIONS.get(compression, f"COMPRESSION {compression}"): compression not in _COMPRESSIONS,
    }
    if rare := [name for name, present in features.items() if present]:
        found["rare"] = " ".join([*rare, "TIFF"])
    found["width"], found["height"] = (*await tag(256), 0)[0], (*await tag(257), 0)[0]
    found["orientation"], found["spare_channel"] = await tiff.orientation(file), (await tag(338))[:1] == (0,)
    strips = zip(await tag(273, 324), await tag(279, 325), strict=False)
    return all(start + length <= file.size for start, length in strips)


_WALKS: dict[str, Callable[[Reader, Container], Awaitable[bool]]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "GIF": _gif,
    "WEBP": _webp,
    "BMP": _bmp,
    "TIFF": _tiff,
    "AVIF": heif.walk,
    "HEIC": heif.walk,
}
