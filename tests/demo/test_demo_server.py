"""`build/demo.py`, and the page's switch between this device and the server."""

import contextlib
import json
import math
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from support.paths import PHOTOS, ROOT
from support.site import Site

COMMAND = [sys.executable, ROOT / "build/demo.py"]


@contextlib.contextmanager
def demo(folder):
    with subprocess.Popen([*COMMAND, folder, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


def test_nothing_reaches_the_server_until_the_switch_says_so(visit, tiny_with):
    with demo(tiny_with()) as (process, address), Site() as stranger:
        server = urlsplit(httpx.get(f"{address}settings.json").json()["models"][0]["server"]).netloc
        query = "&".join(f"{name}={stranger.url}" for name in ("server", "model", "url"))
        visitor = visit(f"{address}?{query}&place=server#{query}").ready()
        assert visitor.page.evaluate("crossOriginIsolated")
        visitor.attach(PHOTOS / "coffee.png")
        expect(visitor.ask("What is this?")).to_contain_text("on this device")
        assert visitor.hosts() == {urlsplit(address).netloc}

        visitor.page.get_by_role("radio", name="Server").check()
        expect(visitor.ask("And now?")).to_contain_text("CPU on the server")
        assert visitor.hosts() == {urlsplit(address).netloc, server}

        visitor.page.get_by_role("radio", name="This device").check()
        visitor.urls.clear()
        visitor.attach(PHOTOS / "text.png")
        expect(visitor.ask("And this?")).to_contain_text("on this device")
        assert server not in visitor.hosts()
        assert stranger.requests == []

        visitor.page.get_by_role("radio", name="Server").check()
        expect(visitor.status).to_have_text(f"Using {server}")
        psutil.Process(process.pid).children()[0].kill()
        expect(visitor.status).to_have_text("The server is not available")


def test_a_failed_load_offers_the_server_and_its_reply_is_text(host, visit):
    site = host()
    site.routes["/apps/inlaid/model/onnx/"] = lambda request: request.answer(404)
    site.settings["server"] = "/api"
    visitor = visit(site.address)
    markup, page = "<img src=x onerror=alert(1)><b>bold</b>", visitor.page
    expect(page.get_by_role("status")).to_have_text("Not loaded")
    expect(visitor.detail).to_be_visible()
    assert not any("/api" in url for url in visitor.urls)

    visitor.audit("not-loaded")

    page.route("**/api/**", lambda route: route.abort())
    visitor.button("Use the server").click()
    expect(page.get_by_role("alert")).to_contain_text("The server did not answer")
    visitor.taken_back("Hello", "The server did not answer")

    usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 0}}
    events = [
        {"choices": [{"delta": {"content": markup}, "token_ids": [1], "finish_reason": "stop"}]},
        {"usage": usage, "inlaid": {"token_ids": [1], "dropped": [], "timings": {}, "device": "cpu"}},
    ]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    page.route("**/api/v1/models", lambda route: route.fulfill(json={"data": [{}]}))
    page.route("**/api/ready", lambda route: route.fulfill(json={}))
    page.route("**/api/v1/features", lambda route: route.fulfill(status=429, json={"error": {"code": "busy"}}))
    page.route("**/api/v1/chat/completions", lambda route: route.fulfill(body=stream))
    visitor.button("Send").click()
    expect(visitor.answer(0).locator(".text")).to_have_text(markup)
    expect(page.locator("img[src='x']")).to_have_count(0)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_files_have_validators_and_a_signal_stops_both_servers(tiny_folder, stop):
    with demo(tiny_folder) as (process, address):
        settings = httpx.get(f"{address}settings.json", timeout=60).json()
        config = httpx.URL(address).join(settings["models"][0]["model"] + "config.json")
        assert httpx.get(config, headers={"If-None-Match": httpx.head(config).headers["ETag"]}).status_code == 304
        downloaded = [*tiny_folder.glob("*.json"), *tiny_folder.glob("onnx/*_int8*.onnx")]
        assert settings["models"][0]["megabytes"] == math.ceil(sum(path.stat().st_size for path in downloaded) / 1e6)
        assert httpx.get(address, headers={"Host": "rebound.example"}).status_code == 400
        (server,) = psutil.Process(process.pid).children()
        process.send_signal(stop)
        assert process.wait(60) == 0
        assert not server.is_running()


def test_a_taken_port_and_a_wrong_folder_are_explained(tiny_folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for folder, words in [(tiny_folder, f"Port {port} is taken"), (tmp_path, "is not a model folder")]:
            ended = subprocess.run([*COMMAND, folder, "--port", str(port)], capture_output=True, text=True, timeout=60)
            assert ended.returncode == 1
            assert words in ended.stderr
