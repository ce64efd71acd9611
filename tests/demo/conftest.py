"""The built site, served from a sub-path under a strict CSP, and a visitor to it."""

import json
import shutil
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from support.paths import ROOT
from support.runtimes import chromium_options
from support.site import ISOLATED, Site

STRICT = {"Content-Security-Policy": "script-src 'self' 'wasm-unsafe-eval'"}
PATIENCE_MS = 120_000

# Notes each call to Inlaid's worker and each cancellation. A call to the method `stalled` is never delivered.
WATCH_CALLS = """
    window.calls = [];
    const post = Worker.prototype.postMessage;
    Worker.prototype.postMessage = function (message, ...rest) {
        const { task, call, abort } = message;
        if (call) calls.push({ task, method: call.method, options: call.options, cancelled: false });
        if (abort) calls.find((known) => known.task === task).cancelled = true;
        if (!call || call.method !== window.stalled) post.call(this, message, ...rest);
    };
"""


class Visitor:
    def __init__(self, page):
        self.page, self.urls, self.errors = page, [], []
        page.set_default_timeout(PATIENCE_MS)
        page.add_init_script(WATCH_CALLS)
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(error))
        self.message = page.get_by_role("textbox", name="Message")
        self.attached = page.get_by_role("list", name="Attached pictures").get_by_role("listitem")
        self.answers = page.get_by_role("article", name="Answer")
        self.detail = page.get_by_role("slider", name="Detail")
        self.inspector = page.get_by_role("region", name="What the model sees")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def ready(self):
        expect(self.page.get_by_role("status")).to_have_text("Ready on WebAssembly")
        return self

    def attach(self, *files):
        self.page.get_by_label("Picture files").set_input_files(files)

    def send(self, text):
        self.message.fill(text)
        self.message.press("Enter")

    def ask(self, text, ending="done"):
        number = self.answers.count()
        self.send(text)
        return self.answer(number, ending)

    def answer(self, number, ending="done"):
        answer = self.answers.nth(number)
        expect(answer).to_have_attribute("aria-busy", "false")
        assert answer.get_attribute("data-state") == ending, answer.inner_text()
        return answer

    def calls(self, method):
        return [call for call in self.page.evaluate("calls") if call["method"] == method]

    def hosts(self):
        return {urlsplit(url.removeprefix("blob:")).netloc for url in self.urls}


class Hosted(Site):
    def __init__(self, folder, headers):
        super().__init__(headers)
        self.settings = {"model": "./model/"}
        self.mounts |= {"/apps/inlaid": ROOT / "web/dist", "/apps/inlaid/model": folder}
        self.routes["/apps/inlaid/settings.json"] = lambda request: request.answer(
            body=json.dumps(self.settings).encode()
        )
        self.address = f"{self.url}/apps/inlaid/"
        self.release = threading.Event()

    def hold_weights(self):
        """Send half of the encoder, and the rest once `release` is set."""
        data = (self.mounts["/apps/inlaid/model"] / "onnx/vision_encoder_int8.onnx").read_bytes()

        def in_halves(request):
            request.answer(body=data[: len(data) // 2], length=len(data))
            if request.command == "GET":
                self.release.wait()
                request.wfile.write(data[len(data) // 2 :])

        self.routes["/apps/inlaid/model/onnx/vision_encoder_int8.onnx"] = in_halves


@pytest.fixture(autouse=True)
def patient():
    expect.set_options(timeout=PATIENCE_MS)
    yield
    expect.set_options(timeout=None)


@pytest.fixture(scope="session")
def tiny_with(tiny_folder, tmp_path_factory):
    """The tiny model with answers of a known length, and perhaps a short context."""

    def copy(tokens=12, context=4096):
        folder = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("demo") / "tiny")
        (folder / "generation_config.json").write_text(json.dumps({"min_new_tokens": tokens, "max_new_tokens": tokens}))
        config = json.loads((folder / "config.json").read_text())
        config["text_config"]["max_position_embeddings"] = context
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return copy


@pytest.fixture
def host(tiny_with):
    sites = []

    def start(folder=None, isolated=True):
        sites.append(Hosted(folder or tiny_with(), STRICT | (ISOLATED if isolated else {})))
        return sites[-1]

    yield start
    for site in sites:
        site.release.set()
        site.close()


@pytest.fixture
def visit(playwright, tmp_path):
    """Opens an address in a new profile. It is on disk, because a private window has no room for a real model."""
    opened = []

    def start(address, *flags, script=None, **options):
        profile = tmp_path / f"profile-{len(opened)}"
        launch = chromium_options(playwright, *flags)
        context = playwright.chromium.launch_persistent_context(profile, reduced_motion="reduce", **launch, **options)
        opened.append((visitor := Visitor(context.new_page()), profile))
        if script:
            visitor.page.add_init_script(script)
        visitor.page.goto(address)
        return visitor

    yield start
    for visitor, profile in opened:
        visitor.page.context.close()
        shutil.rmtree(profile, ignore_errors=True)
    assert [error for visitor, _ in opened for error in visitor.errors] == []
