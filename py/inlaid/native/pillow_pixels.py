"""A Pillow image's pixels as an 8-bit numpy array, with as few copies as Pillow allows.

`np.asarray(image)` packs the pixels into pieces and then joins them. Here Pillow writes straight into numpy's memory,
in its own layout of one or four bytes a pixel.
"""

import numpy as np
from PIL import Image, ImageFile

from inlaid.core.host.pictures import Decoded
from inlaid.core.host.values import Array

# Modes that the core takes as Pillow stores them, each with the buffer mode of the same layout.
_LAYOUTS = {"L": "L", "RGB": "RGBX", "RGBX": "RGBX", "RGBA": "RGBA"}
_OPAQUE_BLOCK = 1 << 16


def load_pixels(image: ImageFile.ImageFile, bits: int = 8, in_place: bool = True) -> Array:
    """Decode an image that nobody else holds. Given memory to decode into, Pillow applies no pixel limit."""
    if not in_place or image.mode not in _LAYOUTS or "transparency" in image.info:
        image.im = Image.new(image.mode, image.size, None).im
        return copy_pixels(image, bits)
    pixels, view = _allocate(image.mode, image.size)
    image.im = view.im
    image.load()
    return pixels if image.im is view.im else copy_pixels(image, bits)


def copy_pixels(image: Image.Image, bits: int = 8) -> Array:
    """The pixels of an image in any mode, with alpha last if it has transparency. `bits` is its file's depth."""
    image.load()
    key = image.info.get("transparency")
    if image.mode.startswith("I"):
        return _deep_grey(image, key, bits)
    if image.mode in ("1", "L") and isinstance(key, int):
        grey = _copy(image.convert("L"))
        # Pillow scales 2- and 4-bit samples to 8 bits, but not the key.
        return _keyed(grey, grey == (key * 255 // (2**bits - 1) if bits in (2, 4) and key < 2**bits else key))
    if image.mode == "La":
        image = image.convert("LA")
    if image.has_transparency_data:
        return _copy(image if image.mode == "RGBA" else image.convert("RGBA"))
    if image.mode in _LAYOUTS:
        return _copy(image)
    return _copy(image.convert("L" if image.mode in ("1", "F") else "RGB"))


def as_decoded(pixels: Array, alpha: bool, orientation: int = 1) -> Decoded:
    """Most screenshots have an alpha channel that is opaque throughout, and the core need not flatten those."""
    if alpha and pixels.shape[2] == 4:
        alpha = not _is_opaque(pixels)
    return {"pixels": pixels, "alpha": alpha and pixels.shape[2] in (2, 4), "orientation": orientation}


def _is_opaque(pixels: Array) -> bool:
    # Read as little-endian words, alpha is the top byte. Blocks let a transparent picture stop early.
    words = pixels.reshape(-1).view("<u4")
    return all(words[at : at + _OPAQUE_BLOCK].min() >= 0xFF000000 for at in range(0, len(words), _OPAQUE_BLOCK))


def _allocate(mode: str, size: tuple[int, int]) -> tuple[Array, Image.Image]:
    """A zeroed array, so that a decoder that stops early exposes no old memory, and an image that shares it."""
    layout = _LAYOUTS[mode]
    pixels = np.zeros((size[1], size[0], len(layout)), np.uint8)
    return pixels, Image.frombuffer(layout, size, pixels.reshape(-1), "raw", layout, 0, 1)


def _copy(image: Image.Image) -> Array:
    pixels, view = _allocate(image.mode, image.im.size)
    # `Image.paste` would first move the view to memory of its own.
    view.im.paste(image.im, (0, 0, *view.size))
    return pixels


def _deep_grey(image: Image.Image, key: object, bits: int) -> Array:
    samples = np.asarray(image)[..., None]
    if image.mode != "I":
        shift = 4 if bits == 12 else 8
    else:
        # This mode has no range of its own. Pillow uses it for 16-bit files and for integer arrays of 8-bit levels.
        shift = 8 if image.format in ("PNG", "PPM") or samples.max() > 255 else 0
    grey = (samples >> shift).clip(0, 255).astype(np.uint8)
    return _keyed(grey, samples == key) if isinstance(key, int) else grey


def _keyed(grey: Array, clear: Array) -> Array:
    return np.concatenate([grey, np.where(clear, np.uint8(0), np.uint8(255))], axis=2)
