import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageFile

from inlaid.core.host.values import HostFailure
from support.decoding import decode, probe
from support.picture_files import save
from support.pictures import cases, damaged_copies, finish

pytestmark = pytest.mark.filterwarnings("error")

READABLE = [case for case in cases() if case.failure is None]
REFUSED = [case for case in cases() if case.failure not in (None, "pixels")]
NAMED = {case.name: case for case in cases()}


def kind_of_failure(data):
    with pytest.raises(HostFailure) as caught:
        probe(data)
        decode(data)
    return caught.value.kind, caught.value.detail


@pytest.mark.parametrize("case", READABLE, ids=repr)
def test_a_file_gives_what_a_person_sees(case):
    decoded, header = decode(case.data), probe(case.data)
    assert decoded["pixels"].dtype == np.uint8 and decoded["pixels"].flags.c_contiguous
    assert finish(decoded).shape == case.expected.shape == (header["height"], header["width"], 3)
    assert np.abs(finish(decoded).astype(int) - case.expected).max() <= case.levels


@pytest.mark.parametrize("case", REFUSED, ids=repr)
def test_a_bad_file_is_refused_for_its_reason(case):
    kind, detail = kind_of_failure(case.data)
    assert kind == case.failure
    assert kind != "unsupported" or detail == case.format


@pytest.mark.parametrize("case", [case for case in cases() if case.failure == "pixels"], ids=repr)
def test_a_header_of_any_size_can_be_read(case):
    assert probe(case.data) == {"width": 60000, "height": 60000}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic"])
def test_a_file_cut_anywhere_is_incomplete(suffix):
    data = NAMED[f"turned-6.{suffix}"].data
    assert {kind_of_failure(data[:length])[0] for length in range(12, len(data), 3)} == {"incomplete"}


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow warns of damaged TIFF tags
def test_damage_ends_in_a_picture_of_the_probed_size_or_a_failure():
    outcomes = set()
    for name, data in damaged_copies(2000):
        try:
            header = probe(data)
            if header["width"] * header["height"] < 1_000_000:
                assert finish(decode(data)).shape == (header["height"], header["width"], 3), name
                outcomes.add("picture")
        except HostFailure as failure:
            outcomes.add(failure.kind)
    assert outcomes - {"unsupported"} == {"picture", "unknown", "incomplete", "damaged"}


def test_200_megapixels_decode_with_no_warning_and_no_setting_changed():
    data = save(Image.new("L", (16320, 12240), 90), "JPEG")
    settings = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, list(warnings.filters)
    pixels = decode(data)["pixels"]
    assert pixels.shape == (12240, 16320, 1) and pixels.min() == pixels.max() == 90
    assert settings == (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, warnings.filters)


@pytest.mark.parametrize("name", ["turned-6.jpg", "turned-6.png", "turned-6.webp", "turned-6.tif", "fax.tif"])
def test_pillows_pixel_limit_does_not_apply(name, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(finish(decode(NAMED[name].data)), NAMED[name].expected)


def test_a_program_that_accepts_cut_files_does_not_make_us_accept_them(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert kind_of_failure(NAMED["refuse-cut-short.jpg"].data)[0] == "incomplete"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF"])
def test_pillow_decodes_into_the_array_that_is_returned(format, monkeypatch):
    data = save(Image.new("RGB", (64, 64), "red"), format)
    monkeypatch.setattr("inlaid.native.pillow_pixels.copy_pixels", lambda *_: pytest.fail("the pixels were copied"))
    assert decode(data)["pixels"][0, 0, 0] > 250


def test_an_opaque_alpha_channel_is_not_reported():
    pixels = np.full((300, 300, 4), 255, np.uint8)
    assert not decode(save(pixels, "PNG"))["alpha"]
    pixels[-1, -1, 3] = 254
    assert decode(save(pixels, "PNG"))["alpha"]


def test_heic_needs_its_extra_and_registers_no_opener(monkeypatch):
    decode(NAMED["turned-1.heic"].data)
    assert "HEIF" not in Image.OPEN
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert kind_of_failure(NAMED["turned-1.heic"].data) == ("unsupported", "HEIC")


def test_threads_get_the_same_pixels():
    def seen(case):
        return finish(decode(case.data)).tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(seen, READABLE)) == [seen(case) for case in READABLE]
