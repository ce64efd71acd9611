"""What a picture file's structure says: its format, its orientation and whether all of it is there.

Decoders disagree on each of these, and some refuse a good picture over its metadata. So every host settles them
before its decoder sees the file, by the same rules: `js/worker/containers.ts` is this module's twin.
"""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from inlaid.core.host import HostFailure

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
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_TIFF_INTEGERS = {1: "B", 3: "H", 4: "I", 16: "Q"}
_ORIENTATION = 274


@dataclass
class Container:
    data: bytes
    format: str
    complete: bool = False
    exif: bytes | None = None
    size: tuple[int, int] = (0, 0)  # for the formats that Pillow cannot open without allocating or warning
    metadata: list[tuple[int, int]] = field(default_factory=list)  # byte ranges that a decoder must not see

    def unsupported(self) -> HostFailure:
        """The refusal when the decoder is missing. A cut file is called that first, as it is on every host."""
        return HostFailure("unsupported", self.format) if self.complete else HostFailure("incomplete")

    def stripped(self, limit: int | None = None) -> bytes:
        """The file without its metadata, or the first `limit` bytes of that."""
        if not self.metadata:
            return self.data[:limit]
        view, parts, start = memoryview(self.data), [], 0
        room = len(view) if limit is None else limit
        for end, resume in [*self.metadata, (len(view), 0)]:
            parts.append(view[start:end][:room])
            start, room = resume, room - len(parts[-1])
        return b"".join(parts)


def inspect(data: bytes) -> Container:
    """Walk a file's structure, whatever its name says it is."""
    name = next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, data[:1024], re.DOTALL)), None)
    if name is None:
        raise HostFailure("unknown")
    if name not in _WALKS:
        raise HostFailure("unsupported", name)
    file = Container(data, name)
    with suppress(struct.error, IndexError, OverflowError):  # the walk ran off the end of the file
        file.complete = _WALKS[name](file)
    return file


def orientation(exif: bytes | None) -> int:
    """The orientation in an EXIF block. A block too damaged to give one leaves the picture as it is stored."""
    with suppress(struct.error, IndexError, OverflowError):
        value = _tiff_tag((exif or b"").removeprefix(b"Exif\0\0"), _ORIENTATION)[0]
        if 1 <= value <= 8:
            return value
    return 1


def _tiff_tag(data: bytes, tag: int) -> tuple[int, ...]:
    """A tag's integers in the first directory of a TIFF file or an EXIF block. Empty if it has no such tag."""
    order = {b"II": "<", b"MM": ">"}.get(data[:2])
    if order is None:
        return ()
    big = b"+" in data[2:4]
    word, counter = (struct.Struct(order + code) for code in ("QQ" if big else "IH"))
    (directory,) = word.unpack_from(data, word.size)
    for index in range(min(counter.unpack_from(data, directory)[0], 0xFFFF)):
        entry = directory + counter.size + index * (4 + 2 * word.size)
        found, kind = struct.unpack_from(order + "HH", data, entry)
        if found == tag and kind in _TIFF_INTEGERS:
            values = struct.Struct(f"{order}{word.unpack_from(data, entry + 4)[0]}{_TIFF_INTEGERS[kind]}")
            at = entry + 4 + word.size
            return values.unpack_from(data, at if values.size <= word.size else word.unpack_from(data, at)[0])
    return ()


def _jpeg(file: Container) -> bool:
    data, at = file.data, 2
    while found := _JPEG_MARKER.search(data, at):
        start, marker = found.start(), found[0][1]
        if marker in (0xD9, 0xDA):
            # Compressed data cannot spell the end marker. Other pictures or a video may follow it.
            return data.rfind(b"\xff\xd9", start) >= 0
        at = start + 2 + struct.unpack_from(">H", data, start + 2)[0]
        if marker in _JPEG_METADATA:
            file.metadata.append((start, at))
        if marker == 0xE1 and file.exif is None and data.startswith(b"Exif\0\0", start + 4):
            file.exif = data[start + 4 : at]
    return False


def png_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's kind and byte range, with its length and checksum."""
    at, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        yield kind, at, (at := at + length + 12)


def _png(file: Container) -> bool:
    for kind, start, end in png_chunks(file.data):
        if kind not in _PNG_PIXEL_CHUNKS:
            file.metadata.append((start, end))
        if kind == b"eXIf" and file.exif is None:
            file.exif = file.data[start + 8 : end - 4]
    return end <= len(file.data)


def _gif(file: Container) -> bool:
    data = file.data

    def after_palette(at: int, flags: int) -> int:
        return at + (6 << (flags & 7) if flags & 0x80 else 0)

    def after_blocks(at: int) -> int:
        while data[at]:
            at += data[at] + 1
        return at + 1

    screen_width, screen_height = struct.unpack_from("<HH", data, 6)
    at = after_palette(13, data[10])
    while data[at] != ord(","):
        if data[at] not in b"!\0":
            raise HostFailure("damaged", "it has stray bytes before its first frame")
        at = after_blocks(at + 2) if data[at] == ord("!") else at + 1
    left, top, width, height, flags = struct.unpack_from("<4HB", data, at + 1)
    file.size = max(screen_width, left + width), max(screen_height, top + height)
    return after_blocks(after_palette(at + 10, flags) + 1) <= len(data)


def _webp(file: Container) -> bool:
    data, at = file.data, 12
    end = 8 + int.from_bytes(data[4:8], "little")
    if data[12:16] == b"VP8X":
        width, height = (int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", data, 24))
    elif data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    file.size = width, height
    while at + 8 <= min(end, len(data)):
        kind, length = struct.unpack_from("<4sI", data, at)
        if kind == b"EXIF" and file.exif is None:
            file.exif = data[at + 8 : at + 8 + length]
        at += 8 + length + length % 2
    return end <= len(data)


def _bmp(file: Container) -> bool:
    start, header = struct.unpack_from("<II", file.data, 10)
    if header == 12:
        width, height, _, bits, compression, length = *struct.unpack_from("<4H", file.data, 18), 0, 0
    else:
        width, height, _, bits, compression, length = struct.unpack_from("<IiHHII", file.data, 18)
    if compression in (0, 3):
        # Some writers leave out the last row's padding.
        length = (width * bits + 31) // 32 * 4 * (abs(height) - 1) + (width * bits + 7) // 8
    return bool(start + length <= len(file.data))


def _tiff(file: Container) -> bool:
    def tag(number: int) -> tuple[int, ...]:
        return _tiff_tag(file.data, number)

    file.exif = file.data
    # A camera's raw file is a TIFF whose first picture is a thumbnail: it has a DNG version, or is marked reduced.
    if tag(50706) or tag(254) == (1,):
        raise HostFailure("unsupported", "CAMERA RAW")
    # No rule says which of these samples are black and white.
    if any(bits > 16 for bits in tag(258)) or any(kind in (2, 3) for kind in tag(339)):
        raise HostFailure("unsupported", "32-BIT OR SIGNED TIFF")
    if tag(262) in ((8,), (9,), (10,)):
        raise HostFailure("unsupported", "LAB TIFF")
    file.size = (tag(256) or (0,))[0], (tag(257) or (0,))[0]
    strips = zip(tag(273) or tag(324), tag(279) or tag(325), strict=False)
    return all(start + length <= len(file.data) for start, length in strips)


def boxes_are_whole(data: bytes) -> bool:
    """Whether an AVIF, HEIC or MP4 file has both its index and its media, in full."""
    at, seen = 0, set()
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if length == 1:
            length = int.from_bytes(data[at + 8 : at + 16])
        at += max(length, 8) if length else len(data) - at
        if kind in (b"meta", b"moov", b"moof", b"mdat"):
            if at > len(data):
                return False
            seen.add(kind)
    return b"mdat" in seen and len(seen) > 1


def _heif(file: Container) -> bool:
    return boxes_are_whole(file.data)


_WALKS: dict[str, Callable[[Container], bool]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "GIF": _gif,
    "WEBP": _webp,
    "BMP": _bmp,
    "TIFF": _tiff,
    "AVIF": _heif,
    "HEIC": _heif,
}
