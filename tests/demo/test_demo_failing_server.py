"""The page's status is true, whatever the server does. The tests share one page."""

import asyncio
import re
import socket
import threading

import numpy as np
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect

import inlaid
from inlaid.server import Settings, create_app
from support.paths import PHOTOS
from support.picture_files import save

COFFEE = PHOTOS / "coffee.png"
BODY_BYTES = 1 << 20
PATIENCE_SECONDS = 3


class StandIn:
    """A real server behind a layer that fails when a test sets `fault`.

    "freeze" answers nothing, and "die" drops every connection. "hang" answers only health checks. "stall" and "crash"
    let a reply begin, and then fall silent or die.
    """

    def __init__(self, folder, origin):
        self.folder, self.origin, self.fault, self.bodies = folder, origin, None, []
        self.restart()
        listener = socket.create_server(("127.0.0.1", 0))
        self.host = f"127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(self, lifespan="off", log_level="critical", ws="none", timeout_graceful_shutdown=1)
        self.server = uvicorn.Server(config)
        self.thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)
        self.thread.start()

    def restart(self, **settings):
        """With empty caches."""
        settings = Settings(allowed_origins=[self.origin], body_bytes=BODY_BYTES, **settings)
        self.app = create_app(inlaid.Model.from_pretrained(self.folder), settings)

    def uploads(self):
        return sum(body.count(b"base64,") for body in self.bodies)

    def close(self):
        self.server.should_exit = True
        self.thread.join()

    async def __call__(self, scope, receive, send):
        body, chunks = bytearray(), 0
        self.bodies.append(body)

        async def listen():
            message = await receive()
            body.extend(message.get("body", b""))
            return message

        async def speak(message):
            nonlocal chunks
            chunks += message.get("more_body", False)
            if chunks > 8 and self.fault == "crash":
                await asyncio.sleep(0.2)  # for what was written to arrive
                self._die()
            while chunks > 8 and self.fault == "stall":
                await asyncio.sleep(0.05)
            await send(message)

        if self.fault == "die":
            self._die()
        elif self.fault == "freeze" or (self.fault == "hang" and scope["method"] == "POST"):
            while (await receive())["type"] != "http.disconnect":
                pass
        else:
            await self.app(scope, listen, speak)

    def _die(self):
        self.fault = "die"
        for connection in list(self.server.server_state.connections):
            connection.transport.abort()


def noise(name, side, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
    return {"name": name, "mimeType": "image/png", "buffer": save(Image.fromarray(pixels), "PNG")}


def switch(visitor, place):
    visitor.page.get_by_role("radio", name=place).check()


@pytest.fixture(scope="module")
def pair(host_for_all, visit_for_all, tiny_with):
    site = host_for_all(folder := tiny_with())
    server = StandIn(folder, site.url)
    site.settings |= {"server": f"http://{server.host}", "patienceSeconds": PATIENCE_SECONDS}
    yield visit_for_all(site.address).ready(), server
    server.close()


@pytest.fixture
def server(pair):
    return pair[1]


@pytest.fixture
def visitor(pair, server):
    visitor, server.fault = pair[0].start_over(), None
    switch(visitor, "This device")
    switch(visitor, "Server")
    expect(visitor.status).to_have_text(f"Using {server.host}")
    visitor.ask("Ready?")  # by now the server's pace has been timed, with a picture
    server.bodies.clear()
    return visitor.start_over()


def test_pictures_go_to_the_server_once_and_again_only_if_it_has_lost_them(visitor, server):
    photos = [noise(f"photo-{n}.png", 300, n) for n in range(6)]
    assert sum(len(photo["buffer"]) for photo in photos) > BODY_BYTES
    visitor.attach(*photos)
    expect(visitor.ask("What are these?")).to_contain_text("on the server")
    visitor.ask("And now?")
    assert server.uploads() == 6

    server.restart()
    visitor.ask("Still there?")
    assert server.uploads() == 12
    expect(visitor.inspector).to_contain_text("The last prompt that you sent.")
    expect(visitor.inspector).not_to_contain_text("differed")


def test_a_picture_that_the_server_refuses_is_named_and_works_on_this_device(visitor):
    switch(visitor, "This device")
    visitor.attach(noise("small.png", 60), noise("large.png", 600))
    switch(visitor, "Server")
    visitor.taken_back("What are these?", "large.png is too large for the server")
    expect(visitor.button("Send")).to_be_disabled()
    switch(visitor, "This device")
    visitor.ask("What are these?")
    assert visitor.prompt() == [("What are these?", 2)]

    switch(visitor, "Server")
    visitor.taken_back("And now?", "large.png is too large for the server", "in an earlier turn")


def test_a_frozen_server_is_reported_and_found_again(visitor, server):
    server.fault = "freeze"
    visitor.taken_back("Hello", "The server did not answer")
    expect(visitor.status).to_have_text("The server is not available")
    visitor.audit("server-down")
    server.fault = None
    expect(visitor.status).to_have_text(f"Using {server.host}")
    visitor.ask("Hello")


def test_a_request_that_hangs_is_reported_and_holds_no_later_one_up(visitor, server):
    server.fault = "hang"
    visitor.attach(COFFEE)
    visitor.send("Hello")
    expect(visitor.status).to_have_text("Waiting for the server")
    expect(visitor.alerts).to_contain_text(f"sent nothing for {PATIENCE_SECONDS} seconds")
    server.fault = None
    visitor.button("Try again").click()
    expect(visitor.answer(0)).to_contain_text("on the server")
    expect(visitor.alerts).to_have_count(0)


def test_a_reply_that_stalls_can_go_on_on_this_device(visitor, server):
    server.fault = "stall"
    visitor.send("Hello")
    expect(visitor.answers).to_have_attribute("data-state", "writing")
    expect(visitor.status).to_have_text("Waiting for the server")
    visitor.audit("server-stalled")
    visitor.button("Use this device").click()
    expect(visitor.answer(0)).to_contain_text("on this device")


def test_a_server_that_dies_erases_no_answer(visitor, server):
    text = visitor.ask("Hello").locator(".text").text_content()
    server.fault = "die"
    expect(visitor.status).to_have_text("The server is not available")
    visitor.button("Retry").click()
    expect(visitor.alerts).to_contain_text("The earlier answer is kept")
    assert visitor.answer(0).locator(".text").text_content() == text

    server.fault = "crash"
    broken = visitor.ask("Go on", "failed")
    expect(broken.locator(".text")).not_to_be_empty()
    expect(broken).to_contain_text("The answer broke off")
    expect(visitor.button("Use this device")).to_be_visible()
    visitor.audit("broke-off")


def test_a_server_that_refuses_the_page_says_so(visitor, server):
    server.restart(api_keys=["unknown-to-the-page"])
    visitor.taken_back("Hello", "does not take questions from this page")
    server.restart()


def test_detail_and_the_inspector_keep_to_the_servers_limit(visitor, server):
    server.restart(max_image_tokens=4)
    switch(visitor, "This device")
    visitor.detail.press("End")
    switch(visitor, "Server")
    expect(visitor.detail).to_have_attribute("aria-valuetext", re.compile("^4 tokens"))
    visitor.attach(COFFEE)
    visitor.ask("What is this?")
    expect(visitor.inspector).to_contain_text(re.compile("The last prompt that you sent.*1 tile, 4 tokens", re.S))
    length = re.search(r"of (\d+) tokens", visitor.inspector.get_by_text("KV cache hits").inner_text())[1]
    expect(visitor.inspector.get_by_role("heading", name="The prompt")).to_contain_text(f"{length} tokens")
    server.restart()
    switch(visitor, "This device")
