"""The built site, served from a sub-path under a strict CSP, and a visitor to it."""

import json
import os
import shutil
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from support.paths import ROOT
from support.runtimes import chromium_options
from support.site import ISOLATED, Site

STRICT = {"Content-Security-Policy": "script-src 'self' 'wasm-unsafe-eval'"}
PATIENCE_MS = int(os.environ.get("DEMO_PATIENCE_MS", 120_000))
SCREENSHOTS = os.environ.get("DEMO_SCREENSHOTS")  # a folder, for pictures of each state that is audited
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 667}}
# Colours are measured at rest: the inspector is dimmed for as long as it is out of date.
AUDIT = """async () => {
    const resting = document.createElement("style");
    resting.textContent = "* { transition: none !important } #inspection { opacity: 1 !important }";
    document.head.append(resting);
    const { violations } = await axe.run({ resultTypes: ["violations"] }).finally(() => resting.remove());
    return violations
        .filter(({ impact }) => ["serious", "critical"].includes(impact))
        .map(({ id, nodes }) => [id, nodes.map((node) => `${node.html} ${node.failureSummary}`)]);
}"""

# Notes each call to Inlaid's worker and each cancellation. A call to the method `stalled` is never delivered.
WATCH_CALLS = """
    window.calls = [];
    const post = Worker.prototype.postMessage;
    Worker.prototype.postMessage = function (message, ...rest) {
        const { task, call, abort } = message;
        const summary = ({ content }) => typeof content === "string" ? [content, 0] : [
            content.map((part) => part.text ?? "").join(""),
            content.filter((part) => part.image ?? part.video).length,
        ];
        const messages = call?.method === "generate" ? call.arguments[0].map(summary) : undefined;
        if (call) calls.push({ task, method: call.method, options: call.options, messages, cancelled: false });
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
        self.questions = page.get_by_role("article", name="Question")
        self.status = page.get_by_role("status")
        self.alerts = page.get_by_role("region", name="Chat").get_by_role("alert")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def ready(self):
        expect(self.status).to_have_text("Ready on WebAssembly")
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

    def taken_back(self, text, *words):
        """Sends a message that gets no answer, and so returns to the composer with an alert."""
        number = self.answers.count()
        self.send(text)
        for some in words:
            expect(self.alerts.first).to_contain_text(some)
        expect(self.message).to_have_value(text)
        expect(self.answers).to_have_count(number)

    def start_over(self):
        """Empties a page that several tests share, as a visitor would."""
        for name in ("Stop", "Cancel", "New chat"):
            if self.button(name).is_visible():
                self.button(name).click()
        while self.attached.count():
            self.attached.first.get_by_role("button").click()
        self.message.fill("")
        self.detail.press("Home")
        self.page.evaluate("calls.forEach((call) => (call.old = true))")
        return self

    def audit(self, state):
        """axe finds no serious fault in what is on screen, in light or in dark."""
        page, size = self.page, self.page.viewport_size
        if not page.evaluate("'axe' in window"):
            page.evaluate((ROOT / "node_modules/axe-core/axe.min.js").read_text(encoding="utf-8"))
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            faults = page.evaluate(AUDIT)
            assert not faults, faults
            if SCREENSHOTS:
                for name, screen in (SCREENS if size == SCREENS["desktop"] else {"own": size}).items():
                    page.set_viewport_size(screen)
                    page.screenshot(path=f"{SCREENSHOTS}/{state}-{name}-{scheme}.png", animations="disabled")
                page.set_viewport_size(size)

    def prompt(self):
        """The last prompt that the model on this device was given: each message's text and number of files."""
        return [tuple(message) for message in self.calls("generate")[-1]["messages"]]

    def calls(self, method):
        return [call for call in self.page.evaluate("calls") if call["method"] == method and "old" not in call]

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


@pytest.fixture(autouse=True, scope="module")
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


def hosting(tiny_with):
    sites = []

    def start(folder=None, isolated=True):
        sites.append(Hosted(folder or tiny_with(), STRICT | (ISOLATED if isolated else {})))
        return sites[-1]

    yield start
    for site in sites:
        site.release.set()
        site.close()


def visiting(playwright, tmp_path_factory):
    """Opens an address in a new profile. It is on disk, because a private window has no room for a real model."""
    opened = []

    def start(address, *flags, script=None, **options):
        profile, launch = tmp_path_factory.mktemp("profile"), chromium_options(playwright, *flags)
        options = {"reduced_motion": "reduce", "viewport": SCREENS["desktop"]} | options
        context = playwright.chromium.launch_persistent_context(profile, **launch, **options)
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


host, visit = pytest.fixture(hosting, name="host"), pytest.fixture(visiting, name="visit")
# Starting Python in a page takes seconds, so the tests of one file may share a page.
host_for_all = pytest.fixture(hosting, name="host_for_all", scope="module")
visit_for_all = pytest.fixture(visiting, name="visit_for_all", scope="module")
