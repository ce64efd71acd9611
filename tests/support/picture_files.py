"""Writers for the variants of picture files that Pillow reads but does not write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def save(image, format, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def exif(orientation, order=">", gap=0):
    """An EXIF block with one tag. Its directory starts `gap` bytes later than usual."""
    header = (b"MM" if order == ">" else b"II") + struct.pack(order + "HI", 42, 8 + gap)
    return b"Exif\0\0" + header + bytes(gap) + struct.pack(order + "HHHIHHI", 1, 274, 3, 1, orientation, 0, 0)


def with_segment(jpeg, marker, payload):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload + jpeg[2:]


def packed_rows(samples, bits):
    """Each row's samples as big-endian bytes."""
    samples = samples.reshape(len(samples), -1)
    if bits >= 8:
        return [row.astype(f">u{bits // 8}").tobytes() for row in samples]
    digits = np.unpackbits(samples.astype(np.uint8)[..., None], axis=2)[..., -bits:]
    return [np.packbits(row).tobytes() for row in digits]


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(samples, bits, colour_type, before=b"", after=b"", interlaced=False):
    """`before` and `after` are chunks to put around the pixel data."""
    height, width = samples.shape[:2]
    passes = [samples[y::dy, x::dx] for x, y, dx, dy in ADAM7] if interlaced else [samples]
    rows = b"".join(b"\0" + row for part in passes if part.size for row in packed_rows(part, bits))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + before + chunk(b"IDAT", zlib.compress(rows)) + after + chunk(b"IEND", b"")


def bmp(rows, width, bits, *, header=40, masks=(), palette=None, compression=0, top_down=False):
    """`rows` run from the top. With `compression` 1 they are already run-length coded."""
    rows = rows if compression == 1 else [row + bytes(-len(row) % 4) for row in rows]
    pixels = b"".join(rows if top_down else rows[::-1]) + (b"\0\1" if compression == 1 else b"")
    colours = [] if palette is None else palette.tolist()
    if header == 12:
        info = struct.pack("<I4H", 12, width, len(rows), 1, bits)
    else:
        height = -len(rows) if top_down else len(rows)
        info = struct.pack(
            "<IiiHHIIiiII", header, width, height, 1, bits, compression, len(pixels), 0, 0, len(colours), 0
        )
        info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0")
    info += b"".join(bytes(colour[::-1]) + bytes(header != 12) for colour in colours)
    return b"BM" + struct.pack("<III", 14 + len(info) + len(pixels), 0, 14 + len(info)) + info + pixels


def planar_tiff(samples, bits=16, deflate=False, tiled=False, tags=None):
    """A plane for each channel, as Photoshop's "per channel" order is. Each is one strip, or one tile."""
    height, width, channels = samples.shape
    planes = [plane.astype(f">u{bits // 8}").tobytes() for plane in samples.transpose(2, 0, 1)]
    planes = [zlib.compress(plane) for plane in planes] if deflate else planes
    starts = np.cumsum([8 + 8 * channels, *map(len, planes)])
    lists = struct.pack(f">{2 * channels}I", *starts[:-1], *map(len, planes))
    own = {256: width, 257: height, 258: bits, 259: 8 if deflate else 1, 262: 1 + (channels > 2), 277: channels, 284: 2}
    own |= {322: width, 323: height} if tiled else {278: height}
    entries = {tag: struct.pack(">HHIHH", tag, 3, 1, value, 0) for tag, value in (own | (tags or {})).items()}
    listed = zip((324, 325) if tiled else (273, 279), (8, 8 + 4 * channels), strict=True)
    entries |= {tag: struct.pack(">HHII", tag, 4, channels, at) for tag, at in listed}
    directory = struct.pack(">H", len(entries)) + b"".join(entries[tag] for tag in sorted(entries)) + bytes(4)
    return b"MM\0*" + struct.pack(">I", starts[-1]) + lists + b"".join(planes) + directory


def tiff(samples, bits, photometric, tags=None):
    """An uncompressed big-endian TIFF whose tags each hold one short."""
    height, width, channels = np.atleast_3d(samples).shape
    pixels = b"".join(packed_rows(samples, bits))
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: photometric, 273: 8, 277: channels} | (tags or {})
    tags |= {278: height, 279: len(pixels)}
    entries = b"".join(struct.pack(">HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(tags.items()))
    return b"MM\0*" + struct.pack(">I", 8 + len(pixels)) + pixels + struct.pack(">H", len(tags)) + entries + bytes(4)


def heic(pixels, **options):
    import pillow_heif

    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(file, **options)
    return file.getvalue()


def cropped_avif(pixels, left, top, width, height, **options):
    """An AVIF that shows only a part. The crop takes the place of a colour profile of the same length."""
    data = bytearray(save(pixels, "AVIF", icc_profile=bytes(28), quality=100, subsampling="4:4:4", **options))
    at, offsets = (
        data.index(b"colrprof"),
        (2 * left + width - pixels.shape[1], 2, 2 * top + height - pixels.shape[0], 2),
    )
    data[at : at + 36] = b"clap" + struct.pack(">4IiIiI", width, 1, height, 1, *offsets)
    number, box = 1, data.index(b"ipco") + 4
    while box != at - 4:
        number, box = number + 1, box + int.from_bytes(data[box : box + 4])
    # A crop must follow the properties that describe an item, and be marked essential as its turns are.
    first = data.index(b"ipma") + 15
    listed = slice(first, first + data[first - 1])
    others = [index for index in data[listed] if index & 127 != number]
    turns = data.count(b"irot", 0, first) + data.count(b"imir", 0, first)
    others.insert(len(others) - turns, 128 | number)
    data[listed] = bytes(others)
    return bytes(data)
