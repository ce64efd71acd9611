import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

from inlaid.core.host.values import HostFailure
from support.decoding import decode, probe
from support.picture_files import save
from support.pictures import cases, finish

NAMED = {case.name: case for case in cases()}
# Pillow itself cannot open these.
UNOPENED = ("huge-text.png", "bad-text-checksum.png", "cropped-alpha.avif")
OPENED = [case for case in cases() if case.failure is None and case.format != "HEIC" and case.name not in UNOPENED]
# Loading discards what these need: the low byte of a sample, a frame's place, an unused alpha, a crop.
LOST_BY_LOADING = ("rgb-key-16", "small-first-frame", "alpha-left-at-zero", "cropped")
LOST_BY_LOADING += ("rgb-16-planes",)  # which Pillow misreads, and which is then refused

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # `Image.open` warns of damaged EXIF


def opened(name):
    return Image.open(io.BytesIO(NAMED[name].data))


@pytest.mark.parametrize("case", OPENED, ids=repr)
def test_an_opened_image_equals_its_file_and_is_left_as_it_was(case):
    image = opened(case.name)
    before = image.fp.tell(), list(image.tile), dict(image.info), image.mode, image.size
    assert probe(image) == probe(case.data)
    assert np.array_equal(finish(decode(image)), finish(decode(case.data)))
    assert (image.fp.tell(), image.tile, image.info, image.mode, image.size) == before


@pytest.mark.parametrize("case", [case for case in OPENED if not case.name.startswith(LOST_BY_LOADING)], ids=repr)
def test_a_loaded_image_equals_its_file_and_is_left_as_it_was(case):
    image = opened(case.name)
    image.load()
    before = image.tobytes(), dict(image.info), image.mode
    assert probe(image) == probe(case.data)
    assert np.array_equal(finish(decode(image)), finish(decode(case.data)))
    assert (image.tobytes(), image.info, image.mode) == before


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode_gives_its_levels(mode):
    levels = np.arange(0, 256, 51, np.uint8).reshape(2, 3)
    if mode == "1":
        levels = np.where(levels > 127, 255, 0).astype(np.uint8)
    if mode.startswith("I;16"):
        image = Image.frombytes(mode, (3, 2), (levels.astype(np.uint16) * 257).tobytes())
    else:
        route = {"La": "LA", "RGBa": "RGBA", "PA": "P", "LAB": "RGB", "HSV": "RGB"}.get(mode, "L")
        image = Image.fromarray(levels).convert(route).convert(mode)
    assert np.abs(finish(decode(image)).astype(int) - levels[..., None]).max() <= (1 if mode == "LAB" else 0)


@pytest.mark.parametrize(
    "values",
    [np.float32([0, 0.5, 1]), np.float32([-90, 90]), np.float32([0, 4000]), np.float32([np.nan]), [0, 1 << 20]],
)
def test_numbers_that_are_no_levels_are_refused(values):
    with pytest.raises(HostFailure, match=r"levels.*mode [FI] holds values from"):
        decode(Image.fromarray(np.array([values], getattr(values, "dtype", np.int32))))


def test_a_planar_tiff_that_pillow_has_garbled_is_refused():
    image = opened("rgb-16-planes.tif")
    image.load()
    with pytest.raises(HostFailure, match="planar TIFF; pass its file"):
        decode(image)


def test_integers_above_255_are_16_bit():
    image = Image.fromarray(np.array([[0, 0x4000, 0xFFFF]], np.int32))
    assert finish(decode(image))[0, :, 0].tolist() == [0, 0x40, 0xFF]


@pytest.mark.parametrize("name", ["turned-6.jpg", "turned-6.png", "turned-6.webp", "turned-6.tif"])
def test_an_image_that_the_caller_has_turned_is_not_turned_again(name):
    assert np.array_equal(finish(decode(ImageOps.exif_transpose(opened(name)))), NAMED[name].expected)


def test_the_callers_edits_frame_and_draft_are_kept():
    edited = opened("rgb-8.png")
    edited.paste("red", (0, 0, 1, 1))
    assert finish(decode(edited))[0, 0].tolist() == [255, 0, 0]

    animation = opened("animated.webp")
    animation.seek(1)
    assert np.array_equal(finish(decode(animation)), 255 - NAMED["animated.webp"].expected)

    draft = opened("orientation-1.jpg")
    draft.draft("RGB", (48, 32))
    assert probe(draft) == {"width": 48, "height": 32}
    assert finish(decode(draft)).shape == (32, 48, 3)


def test_the_result_does_not_follow_later_edits():
    image = Image.new("RGB", (4, 4), "blue")
    decoded = decode(image)
    image.paste("red", (0, 0, 4, 4))
    assert finish(decoded)[0, 0].tolist() == [0, 0, 255]


def test_a_format_that_only_the_caller_opens_is_read():
    pixels = NAMED["rgb-8.png"].expected
    assert np.array_equal(finish(decode(Image.open(io.BytesIO(save(pixels, "PPM"))))), pixels)


def test_threads_may_share_an_unread_image():
    image = opened("turned-6.png")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(decode, [image] * 64))
    assert all(np.array_equal(finish(result), NAMED["turned-6.png"].expected) for result in results)


def closed():
    with opened("rgb-8.png") as image:
        return image


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: opened("refuse-cut-short.jpg"), "incomplete"),
        (lambda: opened("page.eps"), "unsupported"),
        (closed, "denied"),
    ],
)
def test_an_image_that_cannot_be_loaded_is_refused(make, kind):
    with pytest.raises(HostFailure) as caught:
        decode(make())
    assert caught.value.kind == kind
