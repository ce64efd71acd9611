"""Firefox gives Chromium's tensors. Playwright cannot drive a stock Firefox, so the page posts its results."""

import json
import shutil
import subprocess
import time

import pytest

from support.consumers import PAGE, printed, watched
from support.paths import PHOTOS, ROOT
from support.site import ISOLATED, Site

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FIREFOX, reason="Firefox is not installed")]

SCRIPT = """
import { Model } from "/dist/browser.js";
const results = {};
try {
    const model = await Model.fromPretrained("/public/model", { device: "wasm" });
    const ask = (image) => [{ role: "user", content: [{ type: "image", image }, "What is this?"] }];
    const digest = async (data) => new Uint8Array(await crypto.subtle.digest("SHA-256", data)).join();
    for (const name of await (await fetch("/app/names.json")).json()) {
        try {
            const { tensors, hashes } = await model.processor.process(ask(`/app/${name}`));
            results[name] = { hashes };
            for (const key in tensors) results[name][key] = [tensors[key].dims, await digest(tensors[key].data)];
        } catch (error) {
            results[name] = { error: error.code };
        }
    }
    results.tokens = (await model.generate(ask("/public/cup.png"), { maxNewTokens: 6 })).tokenIds;
} catch (error) {
    results.failure = String(error);
}
console.log(JSON.stringify(results));
await fetch("/blobs", { method: "POST", body: JSON.stringify(results) });
"""


def in_firefox(site, profile):
    # With a proxy that answers nothing, Firefox's own services cannot reach the network. Loopback is exempt.
    with Site() as proxy:
        host, port = proxy.host.split(":")
        settings = {"type": 1, "http": host, "http_port": int(port), "ssl": host, "ssl_port": int(port)}
        settings |= {"failover_direct": False, "allow_bypass": False}
        lines = [f'user_pref("network.proxy.{name}", {json.dumps(value)});' for name, value in settings.items()]
        profile.mkdir()
        (profile / "user.js").write_text("\n".join([*lines, 'user_pref("network.dns.disabled", true);']))
        command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, f"{site.url}/app/"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                for _ in range(3000):
                    if site.blobs:
                        return json.loads(site.blobs.popitem()[1])
                    time.sleep(0.1)
            finally:
                process.terminate()
    raise AssertionError("Firefox posted nothing")


@pytest.fixture(scope="module")
def results(offline_browser, public, tmp_path_factory):
    app = tmp_path_factory.mktemp("firefox")
    for path in [*PHOTOS.glob("*.png"), *(ROOT / "tests/data/images").iterdir()]:
        if path.suffix in (".png", ".jpg", ".gif", ".webp", ".bmp"):
            shutil.copy(path, app)
    (app / "names.json").write_text(json.dumps(sorted(path.name for path in app.iterdir())))
    (app / "index.html").write_text(PAGE.format("main.js"))
    (app / "main.js").write_text(SCRIPT)
    with Site(ISOLATED) as site:
        site.mounts |= {"/app": app, "/public": public, "/dist": ROOT / "dist"}
        firefox = in_firefox(site, app / "profile")
        with watched(offline_browser, site.url) as page:
            return firefox, printed(page, f"{site.url}/app/")


def test_it_answers_as_python_does(results, tokens):
    assert results[0].get("failure") is None
    assert results[0]["tokens"] == tokens


def test_its_tensors_are_those_of_chromium(results):
    firefox, chromium = results
    assert "pixel_values" in chromium["coffee.png"]
    assert [name for name in chromium if firefox[name] != chromium[name]] == []
