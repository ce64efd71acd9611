"""The pixel graphs give Pillow's levels, in every runtime."""

import random
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from inlaid.core.pixels.resample import kernel
from support import reference
from support.conversations import image, noise
from support.paths import ROOT
from support.picture_files import save


def pillow(pixels, width, height, resample):
    return np.asarray(reference.resize(Image.fromarray(pixels), (width, height), resample))


def side(draw, most):
    return round(most ** draw.random())


def test_random_sizes_filters_and_noise(runtime, levels):
    draw = random.Random(1)
    for case in range(400 if runtime.name == "python" else 100):
        pixels = noise(side(draw, 700), side(draw, 700), case)
        if case % 3 == 0:  # black and white overshoot most, and land on ties
            pixels = (pixels > 127).astype(np.uint8) * 255
        size = [old if draw.random() < 0.15 else side(draw, 500) for old in pixels.shape[1::-1]]
        resample = draw.choice([1, 2, 3])
        got = levels(image(pixels), ["resize", *size, resample])
        assert np.array_equal(got, pillow(pixels, *size, resample)), (pixels.shape, size, resample)


@pytest.mark.parametrize("resample", [1, 2, 3])
@pytest.mark.parametrize(("source", "target"), [(3000, 30), (5003, 17), (20000, 9), (60000, 1), (4100, 100)])
def test_great_reductions(levels, source, target, resample):
    wide = noise(source, 5)
    assert np.array_equal(levels(image(wide), ["resize", target, 3, resample]), pillow(wide, target, 3, resample))
    tall = noise(5, source)
    assert np.array_equal(levels(image(tall), ["resize", 3, target, resample]), pillow(tall, 3, target, resample))


@pytest.mark.parametrize(
    ("source", "variant"), [(126, "split"), (128, "digits"), (900, "digits"), (3400, "digits"), (3420, "wide")]
)
def test_pixels_chosen_to_make_the_largest_sums(levels, source, variant):
    """White wherever one part of one output's weights has one sign, on both sides of each change of graph."""
    weights = kernel(source, 40, 1, 0, 40)
    assert weights.variant == variant
    parts = weights.weights[2, :: weights.block, : weights.window.shape[1]].astype(float) - (
        128 if variant == "digits" else 0
    )
    pixels = np.zeros((2 * len(parts), source, 3), np.uint8)
    for row, chosen in zip(pixels, [*(parts > 0), *(parts < 0)], strict=True):
        row[weights.window[2, chosen]] = 255
    rows = len(pixels)
    assert np.array_equal(levels(image(pixels), ["resize", 40, rows, 1]), pillow(pixels, 40, rows, 1))
    turned = pixels.transpose(1, 0, 2).copy()
    assert np.array_equal(levels(image(turned), ["resize", rows, 40, 1]), pillow(turned, rows, 40, 1))


@pytest.mark.parametrize("fold", [2, 16, 512])
def test_every_tie_rounds_up(levels, fold):
    """The triangle's weights are exact here, and halfway between stripes of n and n + 1 lies n + ½."""
    pixels = (np.arange(255)[:, None] + np.arange(4 * fold) % 2).astype(np.uint8)[..., None].repeat(3, axis=2)
    got = levels(image(pixels), ["resize", 4, 255, 2])
    assert got[:, 1, 0].tolist() == list(range(1, 256))
    assert np.array_equal(got, pillow(pixels, 4, 255, 2))


def test_a_picture_of_many_bands(levels):
    pixels = noise(2900, 2100)
    assert np.array_equal(levels(image(pixels), ["resize", 811, 1303, 3]), pillow(pixels, 811, 1303, 3))


def test_random_chains_of_steps_on_turned_pictures(levels):
    draw = random.Random(2)
    for case in range(80):
        exif = Image.Exif()
        exif[0x0112] = case % 8 + 1
        pixels = noise(side(draw, 400), side(draw, 400), case)
        expected = Image.fromarray(pixels[:, :, 0] if case % 5 == 0 else pixels)
        data = save(np.asarray(expected), "PNG", exif=exif)
        expected.getexif().update(exif)
        expected, steps = ImageOps.exif_transpose(expected).convert("RGB"), []
        for name in draw.choices(["resize", "crop", "pad"], k=draw.randint(1, 4)):
            width, height = expected.size
            if name == "resize":
                steps.append([name, side(draw, 200), side(draw, 200), draw.choice([1, 2, 3])])
                expected = reference.resize(expected, steps[-1][1:3], steps[-1][3])
            elif name == "crop":
                left, top = draw.randrange(width), draw.randrange(height)
                right, bottom = draw.randint(left + 1, width), draw.randint(top + 1, height)
                steps.append([name, left, top, right - left, bottom - top])
                expected = expected.crop((left, top, right, bottom))
            else:
                size = width + draw.randrange(40), height + draw.randrange(40)
                steps.append([name, *size, [9, 130, 250]])
                canvas = Image.new("RGB", size, (9, 130, 250))
                canvas.paste(expected, ((size[0] - width) // 2, (size[1] - height) // 2))
                expected = canvas
        assert np.array_equal(levels(image(data), *steps), np.asarray(expected)), (case, steps)


def test_every_colour_and_alpha_goes_over_white_as_in_the_reference(levels):
    colour, alpha = np.mgrid[:256, :256]
    pixels = np.stack([colour, colour, 255 - colour, alpha], axis=2)
    expected = (pixels[..., :3] * alpha[..., None] + 255 * (255 - alpha[..., None]) + 127) // 255
    assert np.array_equal(levels(image(pixels.astype(np.uint8))), expected)


def test_the_committed_graphs_are_what_their_source_makes(tmp_path):
    subprocess.run([sys.executable, ROOT / "build/graphs.py", tmp_path], check=True)
    committed = {path.name: path.read_bytes() for path in (ROOT / "py/inlaid/core/graphs").iterdir()}
    assert committed == {path.name: path.read_bytes() for path in tmp_path.iterdir()}, "run `make graphs`"
