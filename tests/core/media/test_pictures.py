"""A picture is what a person sees, in every runtime and by every route."""

import base64
import io
import struct

import numpy as np
import pytest
from PIL import Image

from inlaid import InputError
from support import picture_files
from support.conversations import image, noise, png, refusal
from support.hdr import TRANSFERS, hdr_signal, light_of
from support.paths import ROOT
from support.picture_files import chunk, planar_tiff, save, tiff
from support.pictures import IMAGES, cases, damaged_copies
from support.site import Site

CODES = {
    "unknown": ("not_an_image", "not an image"),
    "incomplete": ("incomplete_file", "the file is incomplete"),
    "damaged": ("damaged_file", "damaged"),
    "unsupported": ("unsupported_format", "convert it"),
    "pixels": ("limit", "above the limit of 250,000,000"),
}
SHIPPED = [case for case in cases() if (IMAGES / case.name).is_file()]


@pytest.fixture(scope="module")
def site():
    with Site({"Access-Control-Allow-Origin": "*"}) as started:
        yield started


def check(case, runtime, read):
    if failure := case.failure_in(runtime.name):
        code, words = CODES[failure] if case.data else ("empty_file", "the file is empty")
        error = refusal(code, read)
        assert words in error.message and "messages[0].content[0]" in error.message, case
        assert failure != "unsupported" or case.format in error.message
    else:
        got = read()
        assert got.shape == case.expected.shape, case
        assert np.abs(got - case.expected).max() <= case.levels, case


def test_every_kind_of_file(runtime, levels):
    for case in cases():
        check(case, runtime, lambda case=case: levels(image(case.data)))


def test_every_route_that_all_runtimes_have(runtime, levels, site):
    assert len(SHIPPED) >= 34
    for case in SHIPPED:
        path, encoded = IMAGES / case.name, base64.b64encode(case.data).decode()
        parts = [
            image(path),
            {"type": "image", "url": site.mount(path)},
            {"type": "image", "base64": encoded},
            image(f"data:image/png;base64,{encoded}"),
            {"type": "image_url", "image_url": {"url": f"data:application/octet-stream;base64,{encoded}"}},
        ]
        if runtime.name != "chromium":
            parts += [image(str(path)), image(path.as_uri()), {"type": "image", "path": str(path)}]
        for part in parts:
            check(case, runtime, lambda part=part: levels(part))


@pytest.mark.parametrize("runtime", ["python"], indirect=True)
def test_open_files_and_pil_images(runtime, levels):
    for case in SHIPPED:
        with (IMAGES / case.name).open("rb") as file:
            file.read(5)
            for source in (file, file, io.BytesIO(case.data), bytearray(case.data), memoryview(case.data)):
                check(case, runtime, lambda source=source: levels(image(source)))
        if not case.failure:
            lazy, loaded = Image.open(io.BytesIO(case.data)), Image.open(io.BytesIO(case.data))
            loaded.load()
            for source in (lazy, loaded):
                check(case, runtime, lambda source=source: levels(image(source)))


@pytest.fixture(scope="module")
def made_in_javascript(javascript, recipe_folder):
    """The levels of the picture that a JavaScript expression makes from `bytes`."""
    processor = javascript.processor(recipe_folder, families=[ROOT / "tests/support/recipe_family.py"])

    def read(expression, data):
        source = f"""async (processor, bytes) => {{
            const image = await ({expression});
            const messages = [{{ role: "user", content: [{{ type: "image", image }}] }}];
            return (await processor.process(messages)).tensors.levels_0;
        }}"""
        return javascript.run(source, processor, data).transpose(1, 2, 0).astype(int)

    return read


@pytest.mark.parametrize(
    "expression", ["new Blob([bytes])", "new File([bytes], 'wrong.gif')", "bytes.buffer", "new Response(bytes)"]
)
def test_javascripts_files(javascript, made_in_javascript, expression):
    for case in SHIPPED:
        check(case, javascript, lambda case=case: made_in_javascript(expression, case.data))


@pytest.mark.parametrize("runtime", ["python", "node"], indirect=True)
def test_a_tiff_that_the_decoder_lacks_is_refused_by_its_feature(runtime, levels):
    pixels = noise(16, 16)
    files = {f"{bits}-BIT TIFF": tiff(pixels.repeat(2, axis=1), 8, 2, {256: 16, 258: bits}) for bits in (10, 12, 14)}
    files["JPEG 2000 TIFF"] = tiff(pixels, 8, 2, {259: 34712})
    tiles = tiff(pixels, 8, 2, {259: 50000, 322: 16, 323: 16, 324: 8, 325: pixels.size})
    files["TILED ZSTANDARD TIFF"] = tiles  # whose tile no decoder can read, and none may leave black
    planar = planar_tiff(pixels, 8, tiled=True)
    if runtime.name == "node":
        files["TILED PLANAR TIFF"] = planar
    else:
        assert np.array_equal(levels(image(planar)), pixels)
    for name, data in files.items():
        assert name in refusal("unsupported_format", levels, image(data)).message
    private_tag = tiff(pixels, 8, 2, {322: 16, 323: 16, 324: 8, 325: pixels.size, 65000: 1})
    assert np.array_equal(levels(image(private_tag)), pixels)


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_an_hdr_picture_is_tone_mapped(levels, transfer):
    """Decoders give 8 bits, and at this brightness one step of PQ is about 3 levels."""
    picture = noise(30, 20) // 4 + 110
    signal, code = hdr_signal(light_of(picture), transfer), TRANSFERS[transfer]
    stored = np.round(signal * 255).astype(np.uint8)
    avif = bytearray(save(stored, "AVIF", quality=100, subsampling="4:4:4"))
    struct.pack_into(">2H", avif, avif.index(b"nclx") + 4, 9, code)
    for data in (bytes(avif), picture_files.png(stored, 8, 2, chunk(b"cICP", bytes([9, code, 0, 1])))):
        assert np.abs(levels(image(data)) - picture).mean() < 3 < 10 < np.abs(stored.astype(int) - picture).mean()


@pytest.mark.parametrize("javascript", ["node"], indirect=True)
def test_nodes_file_handles_and_urls(made_in_javascript):
    case = next(case for case in SHIPPED if case.name == "orientation-6.jpg")
    handle = "import('node:fs/promises').then(async (fs) => globalThis.handle = await fs.open(bytes))"
    assert np.array_equal(made_in_javascript(handle, IMAGES / case.name), case.expected)
    assert np.array_equal(made_in_javascript("handle", None), case.expected)
    assert np.array_equal(made_in_javascript("new URL(bytes)", (IMAGES / case.name).as_uri()), case.expected)


@pytest.mark.parametrize("javascript", ["node"], indirect=True)
@pytest.mark.parametrize("wrapped", ["blob", "new File([blob], 'a.jpg')", "blob.slice()"])
def test_nodes_blob_of_a_file_on_disk(made_in_javascript, wrapped):
    case = next(case for case in SHIPPED if case.name == "orientation-6.jpg")
    expression = f"import('node:fs').then((fs) => fs.openAsBlob(bytes)).then((blob) => {wrapped})"
    assert np.array_equal(made_in_javascript(expression, IMAGES / case.name), case.expected)


@pytest.mark.parametrize("javascript", ["node"], indirect=True)
def test_a_blob_whose_file_has_changed_is_refused(made_in_javascript, tmp_path):
    (path := tmp_path / "a.png").write_bytes(png())
    expression = """import("node:fs").then(async (fs) => {
        const blob = await fs.openAsBlob(bytes);
        fs.appendFileSync(bytes, "more");
        return blob;
    })"""
    refusal("file_denied", made_in_javascript, expression, path)


@pytest.mark.parametrize("image", ["bytes", "bytes.buffer", "{ data: bytes, width: 1, height: 9, channels: 1 }"])
def test_a_caller_may_refill_its_buffer_as_soon_as_a_call_is_made(javascript, tiny_folder, image):
    source = f"""async (processor, bytes) => {{
        const messages = [{{ role: "user", content: [{{ type: "image", image: {image} }}] }}];
        const ask = async () => (await processor.process(messages)).hashes;
        const [before, pending] = [await ask(), ask()];
        bytes.fill(0);
        return [before, await pending, bytes.length];
    }}"""
    data = bytes(range(9)) if "width" in image else png()
    before, after, length = javascript.run(source, javascript.processor(tiny_folder), data)
    assert (after, length) == (before, len(data))


FRAME = "(document.body.appendChild(document.createElement('iframe')).contentWindow)"
CANVAS = """createImageBitmap(new Blob([bytes])).then((bitmap) => {
    const canvas = Object.assign(%s, { width: bitmap.width, height: bitmap.height });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    return %s;
})"""


@pytest.mark.parametrize("javascript", ["chromium"], indirect=True)
@pytest.mark.parametrize(
    "expression",
    [
        "createImageBitmap(new Blob([bytes]))",
        "URL.createObjectURL(new Blob([bytes]))",
        f"new {FRAME}.File([bytes], 'a.png')",
        f"new {FRAME}.Uint8Array(bytes).buffer",
        "Object.assign(new Image(), { src: URL.createObjectURL(new Blob([bytes])) })",
        CANVAS % ("document.createElement('canvas')", "canvas"),
        CANVAS % ("new OffscreenCanvas(1, 1)", "canvas"),
        CANVAS % ("new OffscreenCanvas(1, 1)", "canvas.getContext('2d').getImageData(0, 0, 31, 3)"),
    ],
)
def test_a_pages_pictures(made_in_javascript, expression):
    assert np.array_equal(made_in_javascript(expression, png(31, 3)), noise(31, 3))


@pytest.mark.parametrize("height", [1, 3, 4])
def test_an_arrays_layout_is_stated_and_never_guessed(levels, height):
    pixels = noise(300, height)
    assert np.array_equal(levels(image(pixels)), pixels)
    assert np.array_equal(levels(image(pixels[::-1, ::2])), pixels[::-1, ::2])
    assert np.array_equal(levels(image(pixels.transpose(2, 0, 1), layout="CHW")), pixels)
    assert np.array_equal(levels(image(pixels[:, :, 0])), pixels[:, :, :1].repeat(3, axis=2))
    assert "CHW" in refusal("invalid_source", levels, image(pixels.transpose(2, 0, 1))).message
    assert "uint8" in refusal("invalid_source", levels, image(pixels.astype(np.float32))).message


def test_a_damaged_file_gives_a_picture_or_an_input_error(levels):
    outcomes = set()
    for _, data in damaged_copies(250, seed=3):
        try:
            outcomes.add(levels(image(data), ["resize", 8, 8, 2]).shape)
        except InputError as error:
            outcomes.add(error.code)
    assert {(8, 8, 3), "damaged_file"} <= outcomes
