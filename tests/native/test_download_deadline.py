"""`download_seconds` bounds a picture's whole download, however its bytes are spread out."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.conversations import image, png, refusal, user
from support.site import Site

PICTURE = png(8, 8)
HEAD = f"HTTP/1.1 200 OK\r\naccess-control-allow-origin: *\r\ncontent-length: {len(PICTURE)}\r\n\r\n".encode()


@pytest.fixture(scope="module")
def impatient(runtime, tiny_checkpoint):
    return runtime.processor(tiny_checkpoint, limits={"download_seconds": 0.5})


@pytest.mark.parametrize("slow", ["headers", "body"])
def test_bytes_that_trickle_in_count_against_the_limit(impatient, slow):
    finished = []

    def trickle(request):
        request.wfile.write(b"" if slow == "headers" else HEAD)
        for byte in HEAD.replace(b"\r\n", b"\r\nfiller: " + b"x" * 200 + b"\r\n", 1) if slow == "headers" else PICTURE:
            request.wfile.write(bytes([byte]))
            time.sleep(0.1)
        finished.append(True)

    with Site() as site:
        site.routes["/"] = trickle
        error = refusal("limit", impatient, [user(image(f"{site.url}/a.png"))])
    assert error.details["limit"] == "download_seconds" and not finished


def test_a_download_works_on_a_thread_that_has_an_event_loop(python, tiny_checkpoint):
    processor = python.processor(tiny_checkpoint)

    async def count(url):
        return processor.count([user(image(url))])

    with Site() as site, ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running on this one.
        site.routes["/"] = lambda request: request.answer(200, PICTURE)
        assert thread.submit(asyncio.run, count(f"{site.url}/a.png")).result() == processor.count([user(PICTURE)])
