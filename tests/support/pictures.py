"""Picture files as people have them, each with what a person sees in it or the reason to refuse it.

Lossless files are expected to give back the samples that they were written from. Lossy ones are expected to give what
plain Pillow reads from them.
"""

import io
import json
import struct
import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageCms

from support.paths import ROOT
from support.picture_files import (
    bmp,
    chunk,
    cropped_avif,
    exif,
    heic,
    packed_rows,
    planar_tiff,
    png,
    save,
    tiff,
    with_segment,
)

IMAGES = ROOT / "tests/data/images"
EVERYWHERE = frozenset({"python", "node", "chromium"})
NO_BROWSER = frozenset({"python", "node"})
WIDTH, HEIGHT = 37, 22  # odd, so that rows need padding and chroma does not divide evenly


@dataclass(frozen=True, repr=False)
class Case:
    name: str
    data: bytes
    expected: np.ndarray | None = None  # upright uint8 RGB, over white
    failure: str | None = None  # the `HostFailure` kind, or "pixels" for a good header that is over any pixel limit
    levels: int = 0  # how far a value may be from `expected`
    runtimes: frozenset[str] = EVERYWHERE  # the others refuse it as `unsupported`
    format: str | None = None  # the name that an `unsupported` refusal gives

    def __repr__(self):
        return self.name

    def failure_in(self, runtime):
        return self.failure if runtime in self.runtimes or self.failure == "pixels" else "unsupported"


@cache
def cases():
    groups = (_shipped, _orientations, _exif_oddities, _pngs, _jpegs, _animations, _webps, _bmps, _tiffs, _heifs)
    return tuple(case for group in (*groups, _cut_files, _refusals) for case in group())


def damaged_copies(count, seed=0):
    """Names and bytes of readable files with a few bytes changed, dropped or added, mostly near the header."""
    random = np.random.default_rng(seed)
    by_suffix = {}
    for case in cases():
        if case.failure is None:
            by_suffix.setdefault(case.name.rpartition(".")[2].lower(), []).append(case)
    groups = list(by_suffix.values())
    for number in range(count):
        group = groups[number % len(groups)]
        case = group[random.integers(len(group))]
        data = bytearray(case.data)
        for _ in range(random.integers(1, 4)):
            at = random.integers(min(len(data), random.choice([64, 400, len(data)])))
            data[at : at + random.choice([1, 1, 1, 0, 4])] = random.bytes(random.choice([1, 1, 1, 0, 4]))
        yield f"{number}-{case.name}", bytes(data)


def over_white(colour, alpha):
    colour, alpha = np.atleast_3d(colour).astype(int), np.atleast_3d(alpha).astype(int)
    return _rgb((colour * alpha + 127) // 255 + 255 - alpha)


def finish(decoded):
    """What a person sees in a decoder's result."""
    pixels = np.asarray(decoded["pixels"])
    if "crop" in decoded:
        left, top, width, height = decoded["crop"]
        pixels = pixels[top : top + height, left : left + width]
    colour = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    return _upright(over_white(colour, pixels[..., -1] if decoded["alpha"] else 255), decoded["orientation"])


def _upright(pixels, orientation):
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _rgb(pixels):
    pixels = np.atleast_3d(pixels)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8)


def _noise(channels, bits=8):
    return np.random.default_rng([channels, bits]).integers(2**bits, size=(HEIGHT, WIDTH, channels))


def _bytes(channels):
    return _noise(channels).astype(np.uint8)


def _photo():
    """Smooth, as lossy codecs expect, and different under every turn and mirror."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    return np.stack([60 + 3 * x, 70 + 4 * y, 170 - x - y], axis=2).astype(np.uint8)


def _read(data):
    """Plain Pillow's reading, over white, with no orientation applied."""
    with Image.open(io.BytesIO(data)) as image:
        pixels = np.asarray(image.convert("RGBA"))
    return over_white(pixels[..., :3], pixels[..., 3])


def _lossy(name, data, orientation=1, **options):
    return Case(name, data, _upright(_read(data), orientation), **options)


def _tiff_case(name, data, expected, **options):
    return Case(f"{name}.tif", data, expected, runtimes=NO_BROWSER, format="TIFF", **options)


def _heic_case(name, data, expected):
    return Case(f"{name}.heic", data, expected, levels=3, runtimes=frozenset({"python"}), format="HEIC")


def _shipped():
    refusals = {"cut-short": "incomplete", "empty": "unknown", "web-page": "unknown", "60000x60000": "pixels"}
    for entry in json.loads((IMAGES / "cases.json").read_text()):
        path = IMAGES / entry["file"]
        if "expected" in entry:
            expected = _read((IMAGES / entry["expected"]).read_bytes())
            yield Case(path.name, path.read_bytes(), expected, levels=entry["levels"])
        else:
            yield Case(path.name, path.read_bytes(), failure=refusals[path.stem.removeprefix("refuse-")])


def _orientations():
    noise, photo = _bytes(3), _photo()
    for turn in range(1, 9):
        name, tag, seen = f"turned-{turn}", exif(turn, "<>"[turn % 2]), _upright(noise, turn)
        yield _lossy(f"{name}.jpg", save(photo, "JPEG", exif=tag), turn)
        yield Case(f"{name}.png", save(noise, "PNG", exif=tag), seen)
        yield Case(f"{name}.webp", save(noise, "WEBP", lossless=True, exif=tag), seen)
        yield _lossy(f"{name}.avif", save(photo, "AVIF", exif=tag), turn, levels=4)
        yield _tiff_case(name, tiff(noise, 8, 2, {274: turn}), seen)
        yield _tiff_case(f"{name}-lzw", save(noise, "TIFF", compression="tiff_lzw", tiffinfo={274: turn}), seen)
        yield _heic_case(name, heic(photo, exif=tag, quality=-1, chroma=444), _upright(photo, turn))


def _exif_oddities():
    noise, jpeg = _bytes(3), save(_photo(), "JPEG")
    blocks = {
        "late-directory": (exif(6, gap=10), 6),
        "cut-after-the-tag": (exif(6)[:-4], 6),
        "too-many-entries": (exif(6)[:14] + b"\xff\xff" + exif(6)[16:], 6),
        "cut-before-the-tag": (exif(6)[:18], 1),
        "wild-offset": (exif(6)[:10] + b"\x7f\xff\xff\xff" + exif(6)[14:], 1),
        "garbage": (b"Exif\0\0" + bytes(range(200, 240)), 1),
        "orientation-0": (exif(0), 1),
        "orientation-9": (exif(9), 1),
    }
    for name, (block, turn) in blocks.items():
        yield Case(f"exif-{name}.jpg", with_segment(jpeg, 0xE1, block), _upright(_read(jpeg), turn))
        yield Case(f"exif-{name}.png", png(noise, 8, 2, chunk(b"eXIf", block[6:])), _upright(noise, turn))
        yield Case(f"exif-{name}.webp", save(noise, "WEBP", lossless=True, exif=block), _upright(noise, turn))
    yield Case("exif-after-pixels.png", png(noise, 8, 2, after=chunk(b"eXIf", exif(6)[6:])), _upright(noise, 6))
    xmp = b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="8"/>'
    turned = with_segment(jpeg, 0xE1, exif(6))
    yield Case("xmp-before-exif.jpg", with_segment(turned, 0xE1, xmp), _upright(_read(jpeg), 6))
    yield Case("xmp-is-not-applied.jpg", with_segment(jpeg, 0xE1, xmp), _read(jpeg))


def _pngs():
    def eight_bits(samples, bits):
        return samples >> 8 if bits == 16 else samples * 255 // (2**bits - 1)

    def both(name, samples, bits, colour_type, expected, before=b""):
        yield Case(f"{name}-{bits}.png", png(samples, bits, colour_type, before), expected)
        yield Case(f"{name}-{bits}-interlaced.png", png(samples, bits, colour_type, before, interlaced=True), expected)

    for name, colour_type, channels, depths in [("grey", 0, 1, (1, 2, 4, 8, 16)), ("rgb", 2, 3, (8, 16))]:
        for bits in depths:
            samples = _noise(channels, bits)
            yield from both(name, samples, bits, colour_type, _rgb(eight_bits(samples, bits)))
            key = np.full(channels, {1: 0, 2: 1, 4: 5, 8: 77, 16: 0x4D21}[bits])
            samples[:4], samples[4:8] = key, key ^ 1  # the last bit of the key matters too
            expected = over_white(eight_bits(samples, bits), (samples != key).any(axis=2) * 255)
            yield from both(
                f"{name}-key", samples, bits, colour_type, expected, chunk(b"tRNS", key.astype(">u2").tobytes())
            )
    for name, colour_type, channels in [("grey-alpha", 4, 2), ("rgba", 6, 4)]:
        for bits in (8, 16):
            samples = _noise(channels, bits)
            levels = eight_bits(samples, bits)
            yield from both(name, samples, bits, colour_type, over_white(levels[..., :-1], levels[..., -1]))
    for bits in (1, 2, 4, 8):
        indices, colours = _noise(1, bits)[..., 0], _bytes(4).reshape(-1, 4)[: 2**bits]
        palette = chunk(b"PLTE", colours[:, :3].tobytes())
        yield from both("palette", indices, bits, 3, colours[indices, :3], palette)
        colours[-1, 3] = 255  # and left out of the chunk
        expected = over_white(colours[indices, :3], colours[indices, 3])
        yield from both(
            "palette-alpha", indices, bits, 3, expected, palette + chunk(b"tRNS", colours[:-1, 3].tobytes())
        )

    alpha, level = np.mgrid[:256, :256]
    every = np.stack([level, 255 - level, level, alpha], axis=2)
    yield Case("every-level-under-every-alpha.png", png(every, 8, 6), over_white(every[..., :3], alpha))
    noise = _bytes(3)
    yield Case("opaque-rgba.png", png(np.dstack([noise, np.full((HEIGHT, WIDTH), 255)]), 8, 6), noise)
    extras = {
        "gamma": chunk(b"gAMA", struct.pack(">I", 100_000)),
        "p3-label": chunk(b"cICP", bytes([12, 13, 0, 1])),
        "significant-bits": chunk(b"sBIT", bytes([5, 6, 5])),
        "broken-profile": chunk(b"iCCP", b"p\0\0not zlib"),
        "huge-text": chunk(b"zTXt", b"history\0\0" + zlib.compress(bytes(3_000_000))),
        "bad-text-checksum": chunk(b"tEXt", b"a\0b")[:-4] + bytes(4),
    }
    for name, extra in extras.items():
        yield Case(f"{name}.png", png(noise, 8, 2, extra), noise)
    yield Case("trailer.png", png(noise, 8, 2) + b"bytes after the end", noise)


def _jpegs():
    noise = _bytes(3)
    plain = save(noise, "JPEG")
    for sampling in ("4:4:4", "4:2:2", "4:2:0"):
        yield _lossy(f"sampling-{sampling.replace(':', '')}.jpg", save(noise, "JPEG", subsampling=sampling))
    yield _lossy("stored-as-rgb.jpg", save(noise, "JPEG", keep_rgb=True))
    yield _lossy("restart-markers.jpg", save(noise, "JPEG", restart_marker_blocks=2))
    yield _lossy("heavy-inks.jpg", save(Image.frombytes("CMYK", (WIDTH, HEIGHT), _bytes(4)), "JPEG"), levels=2)
    yield _lossy("profile.jpg", save(noise, "JPEG", icc_profile=_swapped_profile()))
    second = [Image.new("RGB", (16, 16), "blue")]
    yield _lossy("multi-picture.jpg", save(noise, "MPO", save_all=True, append_images=second, exif=exif(6)), 6)
    yield Case("thumbnail.jpg", with_segment(plain, 0xE1, exif(1) + save(second[0], "JPEG")), _read(plain))
    yield Case("stray-bytes.jpg", plain.replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1), _read(plain))
    yield Case("no-jfif.jpg", plain[:2] + plain[20:], _read(plain))


def _swapped_profile():
    """sRGB with red and blue exchanged, so that applying it would show."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")


def _animations():
    noise = _bytes(3)
    later = {"save_all": True, "append_images": [Image.fromarray(255 - noise), Image.fromarray(noise // 2)]}
    yield Case("animated.png", save(noise, "PNG", **later), noise)
    yield Case("animated-with-a-still.png", save(noise, "PNG", default_image=True, **later), noise)
    yield Case("animated.webp", save(noise, "WEBP", lossless=True, **later), noise)
    yield _lossy("animated.avif", save(_photo(), "AVIF", subsampling="4:4:4", **later), levels=4)
    indexed = Image.fromarray(noise).quantize(16)
    yield _lossy("clear-index.gif", save(indexed, "GIF", transparency=3, disposal=2))
    yield _lossy("grey.gif", save(noise[..., 0], "GIF", optimize=False))
    gif = save(indexed, "GIF", interlace=True)
    yield _lossy("interlaced.gif", gif)
    yield Case("no-trailer.gif", gif[:-1], _read(gif))
    yield Case("frame-past-the-canvas.gif", gif[:6] + struct.pack("<HH", 10, 10) + gif[10:], _read(gif))
    on_white = np.pad(_read(gif), ((0, 4), (0, 3), (0, 0)), constant_values=255)
    yield Case("small-first-frame.gif", gif[:6] + struct.pack("<HH", WIDTH + 3, HEIGHT + 4) + gif[10:], on_white)


def _webps():
    rgba = _bytes(4)
    yield Case("alpha.webp", save(rgba, "WEBP", lossless=True, exact=True), over_white(rgba[..., :3], rgba[..., 3]))
    yield _lossy("lossy-alpha.webp", save(rgba, "WEBP"))
    yield Case("profile.webp", save(_bytes(3), "WEBP", lossless=True, icc_profile=_swapped_profile()), _bytes(3))


def _bmps():
    rgba = _bytes(4)
    rgb, bgra = rgba[..., :3], rgba[..., [2, 1, 0, 3]]
    rows24, rows32, masks = packed_rows(bgra[..., :3], 8), packed_rows(bgra, 8), (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    yield Case("top-down.bmp", bmp(rows24, WIDTH, 24, top_down=True), rgb)
    yield Case("version-5.bmp", bmp(rows24, WIDTH, 24, header=124), rgb)
    yield Case("os2.bmp", bmp(rows24, WIDTH, 24, header=12), rgb)
    yield Case("padded.bmp", bmp(rows32, WIDTH, 32), rgb)
    yield Case("padded-version-5.bmp", bmp(rows32, WIDTH, 32, header=124), rgb)
    yield Case("unused-masks.bmp", bmp(rows32, WIDTH, 32, header=124, masks=masks), rgb)
    yield Case("masks.bmp", bmp(rows32, WIDTH, 32, masks=masks[:3], compression=3), rgb)
    with_alpha = {"header": 124, "masks": masks, "compression": 3}
    yield Case("alpha.bmp", bmp(rows32, WIDTH, 32, **with_alpha), over_white(rgb, rgba[..., 3]))
    yield Case("alpha-left-at-zero.bmp", bmp(packed_rows(bgra * [1, 1, 1, 0], 8), WIDTH, 32, **with_alpha), rgb)
    rows16 = [row.astype("<u2").tobytes() for row in _noise(1, 16)]
    yield _lossy("16-bit-555.bmp", bmp(rows16, WIDTH, 16), levels=1)
    yield _lossy("16-bit-565.bmp", bmp(rows16, WIDTH, 16, masks=(0xF800, 0x7E0, 0x1F), compression=3), levels=1)
    for bits in (1, 4, 8):
        indices, palette = _noise(1, bits)[..., 0], rgb.reshape(-1, 3)[: 2**bits]
        yield Case(
            f"palette-{bits}.bmp", bmp(packed_rows(indices, bits), WIDTH, bits, palette=palette), palette[indices]
        )
    yield Case("os2-palette.bmp", bmp(packed_rows(indices, 8), WIDTH, 8, header=12, palette=palette), palette[indices])
    runs = [bytes(byte for index in row for byte in (1, index)) + b"\0\0" for row in indices]
    yield Case("run-lengths.bmp", bmp(runs, WIDTH, 8, palette=palette, compression=1), palette[indices])


def _tiffs():
    rgb, rgba, grey = _bytes(3), _bytes(4), _noise(1, 16)
    yield _tiff_case("grey-16", tiff(grey, 16, 1), _rgb(grey >> 8))
    yield _tiff_case("grey-16-little-endian", save(grey[..., 0].astype("<u2"), "TIFF"), _rgb(grey >> 8))
    white_is_zero = save(grey[..., 0].astype("<u2"), "TIFF", tiffinfo={262: 0})
    yield _tiff_case("grey-16-white-is-zero", white_is_zero, _rgb(255 - (grey >> 8)))
    yield _tiff_case("rgb-16", tiff(_noise(3, 16), 16, 2), _rgb(_noise(3, 16) >> 8))
    yield _tiff_case("rgb-16-planes", planar_tiff(_noise(3, 16)), _rgb(_noise(3, 16) >> 8))
    for bits, samples in [(8, rgb[:4, :4]), (16, _noise(3, 16))]:
        deflated = planar_tiff(samples, bits, deflate=True)
        yield _tiff_case(f"deflated-planes-{bits}", deflated, _rgb(samples >> bits - 8))
    yield _tiff_case("cmyk-16", tiff(_noise(4, 16), 16, 5), _read(tiff(_noise(4, 16) >> 8, 8, 5)))
    yield _tiff_case("white-is-zero", tiff(rgb[..., 0], 8, 0), _rgb(255 - rgb[..., 0]))
    yield _tiff_case("alpha", save(rgba, "TIFF"), over_white(rgba[..., :3], rgba[..., 3]))
    yield _tiff_case("grey-alpha", save(_bytes(2), "TIFF"), over_white(_bytes(2)[..., 0], _bytes(2)[..., 1]))
    yield _tiff_case("spare-channel", tiff(rgba, 8, 2, {338: 0}), rgba[..., :3])
    yield _tiff_case("big", save(rgb, "TIFF", big_tiff=True), rgb)
    yield _tiff_case("profile", save(rgb, "TIFF", icc_profile=_swapped_profile()), rgb)
    yield _tiff_case("pages", save(rgb, "TIFF", save_all=True, append_images=[Image.new("L", (5, 5))]), rgb)
    files = {
        "fax": save(Image.fromarray(rgb).convert("1"), "TIFF", compression="group4"),
        "palette": save(Image.fromarray(rgb).quantize(64), "TIFF", compression="packbits"),
        "cmyk": save(Image.frombytes("CMYK", (WIDTH, HEIGHT), rgba), "TIFF", compression="tiff_adobe_deflate"),
        "jpeg": save(rgb, "TIFF", compression="jpeg"),
    }
    for name, data in files.items():
        yield _tiff_case(name, data, _read(data))


def _heifs():
    photo = _photo()
    rgba = np.dstack([photo, photo[..., 1]])
    cut_out = np.dstack([photo, np.where(np.arange(HEIGHT)[:, None] < 8, 0, np.full_like(photo[..., 0], 255))])
    yield _lossy("alpha.avif", save(cut_out, "AVIF", subsampling="4:4:4", quality=100), levels=4)
    half_clear = np.dstack([photo, np.full_like(photo[..., 0], 128)])  # where Chromium's reading of alpha is right
    multiplied = save(half_clear, "AVIF", subsampling="4:4:4", quality=100, alpha_premultiplied=True)
    yield Case("premultiplied.avif", multiplied, over_white(photo, half_clear[..., 3]), levels=4)
    yield _lossy("grey.avif", save(photo[..., 0], "AVIF"), levels=4)
    yield _lossy("profile.avif", save(photo, "AVIF", icc_profile=_swapped_profile()), levels=4)
    yield Case("cropped.avif", cropped_avif(photo, 0, 0, 30, 16), photo[:16, :30], levels=4)
    yield Case("cropped-small.avif", cropped_avif(photo, 20, 9, 7, 5), photo[9:14, 20:27], levels=4)
    seen = over_white(photo, cut_out[..., 3])
    yield Case(
        "cropped-alpha.avif", cropped_avif(cut_out, 3, 4, 30, 16, exif=exif(6)), _upright(seen[4:20, 3:33], 6), levels=4
    )
    turned = save(cut_out, "AVIF", subsampling="4:4:4", quality=100, exif=exif(7))
    yield Case("turned-alpha.avif", turned, _upright(seen, 7), levels=4)
    ramp = np.linspace(0, 255, WIDTH).astype(np.uint8)[None].repeat(HEIGHT, axis=0)
    yield Case("limited-grey.avif", save(ramp, "AVIF", range="limited", quality=100), _rgb(ramp), levels=2)
    yield _lossy("sampling-422.avif", save(photo, "AVIF", subsampling="4:2:2"), levels=4)
    yield _heic_case("alpha", heic(rgba, quality=-1, chroma=444), over_white(photo, rgba[..., 3]))
    yield _heic_case("grey", heic(photo[..., 0], quality=-1), _rgb(photo[..., 0]))


def _cut_files():
    noise = _bytes(3)
    thumbnail = exif(1) + save(noise[:8, :8], "JPEG")  # has an end marker of its own
    files = {
        "baseline.jpg": save(noise, "JPEG"),
        "progressive.jpg": save(noise, "JPEG", progressive=True),
        "thumbnail.jpg": save(noise, "JPEG", exif=thumbnail),
        "rgb.png": save(noise, "PNG"),
        "still.gif": save(noise, "GIF"),
        "lossy.webp": save(noise, "WEBP"),
        "lossless.webp": save(noise, "WEBP", lossless=True),
        "rgb.bmp": save(noise, "BMP"),
        "photo.avif": save(noise, "AVIF"),
        "directory-first.tif": save(noise, "TIFF"),
        "directory-last.tif": tiff(noise, 8, 2),
        "photo.heic": heic(noise),
    }
    for name, data in files.items():
        for place, length in [("header", 24), ("middle", len(data) // 2), ("end", len(data) - 10)]:
            yield Case(f"cut-at-{place}-{name}", data[:length], failure="incomplete")


def _refusals():
    noise = _bytes(3)
    others = {
        "drawing.svg": (
            "SVG",
            b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg" width="4" height="4"/>',
        ),
        "page.pdf": ("PDF", save(noise, "PDF")),
        "page.eps": ("EPS", save(noise, "EPS")),
        "icon.ico": ("ICO", save(noise, "ICO")),
        "photo.jp2": ("JPEG 2000", save(noise, "JPEG2000")),
        "photo.jxl": ("JPEG XL", b"\xff\x0a" + bytes(30)),
        "camera.dng": ("CAMERA RAW", tiff(noise, 8, 2, {254: 1, 50706: 1})),
        "lab.tif": ("LAB TIFF", tiff(noise, 8, 8)),
        "grey-alpha-planes.tif": ("PLANAR GREY TIFF WITH ALPHA", planar_tiff(noise[..., :2], 8)),
        "ycbcr.tif": ("YCBCR TIFF", tiff(noise, 8, 6)),
        "4444.bmp": ("BMP WITH UNUSUAL COLOUR MASKS", bmp([bytes(2)], 1, 16, masks=(0xF00, 0xF0, 0xF), compression=3)),
        "1555.bmp": (
            "BMP WITH UNUSUAL COLOUR MASKS",
            bmp([bytes(2)], 1, 16, header=124, masks=(0x7C00, 0x3E0, 0x1F, 0x8000), compression=3),
        ),
        "depth-map.tif": ("32-BIT OR SIGNED TIFF", save(noise[..., 0].astype(np.float32), "TIFF")),
    }
    for name, (format, data) in others.items():
        yield Case(name, data, failure="unsupported", format=format)
    yield Case("text-starting-like-a.bmp", b"BMW and other makes of car, listed by year", failure="unknown")
    good, jpeg, gif = png(noise, 8, 2), save(noise, "JPEG"), save(noise, "GIF", disposal=2)
    yield Case("bad-compression.png", good[:33] + chunk(b"IDAT", bytes(range(99))) + good[-12:], failure="damaged")
    yield Case("too-few-rows.png", good[:33] + png(noise[:5], 8, 2)[33:], failure="damaged")
    yield Case("bad-checksum.png", good[:-16] + bytes(4) + good[-12:], failure="damaged")
    yield Case("no-width.png", png(noise[:, :0], 8, 2), failure="damaged")
    yield Case("no-picture.jpg", jpeg[:20] + b"\xff\xd9", failure="damaged")
    size = struct.pack(">HH", HEIGHT, WIDTH)
    yield Case("60000x60000.jpg", jpeg.replace(size, struct.pack(">HH", 60000, 60000), 1), failure="pixels")
    yield Case("60000x60000.gif", gif.replace(struct.pack("<HH", WIDTH, HEIGHT), b"\x60\xea" * 2, 2), failure="pixels")
    yield Case("60000x60000.bmp", bmp([b""] * 60000, 60000, 24), failure="pixels")
    yield _tiff_case("60000x60000", tiff(noise, 8, 2, {256: 60000, 257: 60000}), None, failure="pixels")
