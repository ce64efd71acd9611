"""Limits, and the rules for sources that come from strangers."""

import threading
from unittest import mock

import pytest

from inlaid import Processor
from inlaid.native import pictures
from support.conversations import assert_same, image, noise, png, refusal, user
from support.site import Site

PICTURE = png(90, 60)


@pytest.fixture
def site():
    with Site({"Access-Control-Allow-Origin": "*"}) as started:
        started.routes["/picture"] = lambda request: request.answer(200, PICTURE)
        yield started


@pytest.mark.parametrize(
    ("limit", "allowed", "parts"),
    [
        ("image_pixels", 200 * 200, [png(200, 200)]),
        ("image_side", 300, [noise(300, 1)]),
        ("request_pixels", 2 * 90 * 60, [PICTURE, png(seed=1)]),
        ("output_bytes", 5 * 3 * 64 * 64 * 4, [PICTURE]),
        ("file_bytes", 2 * len(PICTURE), [PICTURE, png(seed=1)]),
        ("items", 3, [PICTURE] * 3),
        ("prompt_characters", 10, ["12345", "67890"]),
    ],
)
def test_a_limit_lets_its_own_figure_through_and_no_more(runtime, tiny_folder, limit, allowed, parts):
    assert runtime.processor(tiny_folder, limits={limit: allowed})([user(*parts)])["input_ids"].size
    error = refusal("limit", runtime.processor(tiny_folder, limits={limit: allowed - 1}), [user(*parts)])
    assert error.details["limit"] == limit and f"limits.{limit}" in error.message


def test_a_refusal_decodes_nothing(tiny_folder):
    processor = Processor.from_pretrained(tiny_folder, limits={"request_pixels": 10_000})
    with mock.patch.object(pictures, "decode") as decode:
        refusal("limit", processor, [user(PICTURE, png(seed=1))])
        refusal("too_long", processor, [user(PICTURE)], max_length=5)
    decode.assert_not_called()


def test_a_download_is_limited_in_size_and_in_time(runtime, tiny_folder, site):
    over = threading.Event()

    def without_a_length(request, chunk, pause):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nAccess-Control-Allow-Origin: *\r\nConnection: close\r\n\r\n")
        for _ in range(400):
            request.wfile.write(chunk)
            if over.wait(pause):
                break
        request.close_connection = True

    site.routes["/endless"] = lambda request: without_a_length(request, bytes(50_000), 0)
    site.routes["/trickle"] = lambda request: without_a_length(request, b"x", 0.05)
    site.routes["/cut"] = lambda request: request.answer(200, PICTURE[:99], length=len(PICTURE))
    processor = runtime.processor(tiny_folder, limits={"file_bytes": 100_000})
    assert refusal("limit", processor, [user(image(f"{site.url}/endless"))]).details["limit"] == "file_bytes"
    assert "404" in refusal("download_failed", processor, [user(image(f"{site.url}/absent"))]).message
    refusal("download_failed", processor, [user(image(f"{site.url}/cut"))])
    hurried = runtime.processor(tiny_folder, limits={"download_seconds": 0.3})
    assert refusal("limit", hurried, [user(image(f"{site.url}/trickle"))]).details["limit"] == "download_seconds"
    if runtime.name == "chromium":  # where a path is a URL too
        runtime.site.routes["/trickle"] = site.routes["/trickle"]
        assert refusal("limit", hurried, [user(image("/trickle"))]).details["limit"] == "download_seconds"
    over.set()


def wire(url):
    return [user({"type": "image_url", "image_url": {"url": url}})]


def test_a_strangers_part_reaches_no_file_and_no_host(tiny, site, tmp_path):
    (path := tmp_path / "private.png").write_bytes(PICTURE)
    for source in (str(path), path.as_uri(), f"{site.url}/picture", f" {site.url}/picture".upper()):
        refusal("source_refused", tiny, wire(source))
        for key in ("image", "url", "path"):
            refusal("source_refused", tiny, [user({"type": "image", key: source})], trusted=False)
        refusal("source_refused", tiny, [{"role": "user", "content": "", "images": [source]}], trusted=False)
    refusal("source_refused", tiny, [user(path)], trusted=False)
    assert site.requests == []
    assert_same(tiny([user(PICTURE)], trusted=False), tiny(wire(f"{site.url}/picture"), allowed_hosts=[site.host]))


def test_every_redirect_is_checked(runtime, tiny, site):
    with Site() as other:
        site.routes["/away"] = lambda request: request.answer(302, b"", {"Location": f"{other.url}/picture"})
        site.routes["/near"] = lambda request: request.answer(302, b"", {"Location": "/picture"})
        site.routes["/loop"] = lambda request: request.answer(302, b"", {"Location": "/loop"})
        allowed = {"allowed_hosts": [site.host]}
        # A page is not told where a redirect leads, so it follows none.
        in_page = runtime.name == "chromium"
        refusal("download_failed" if in_page else "source_refused", tiny, wire(f"{site.url}/away"), **allowed)
        refusal("download_failed", tiny, wire(f"{site.url}/loop"), **allowed)
        for url in (f"http://{site.host}@{other.host}/", f"http://{other.host}\\@{site.host}/", other.url):
            refusal("source_refused", tiny, wire(url), **allowed)
        refusal("source_refused", tiny, wire(other.url), allowed_hosts=["127.0.0.1"])
        assert other.requests == []
        if not in_page:
            assert_same(tiny(wire(f"{site.url}/near"), **allowed), tiny([user(PICTURE)]))
