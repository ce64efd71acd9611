"""Apps outside the checkout that install the packed package, and the pages that run them."""

import json
import os
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from support.paths import ROOT
from support.runtimes import chromium_options

STRICT = {"Content-Security-Policy": "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'"}
PAGE = '<!doctype html><link rel="icon" href="{0}"><body><script type="module" src="{0}"></script>'

# The README's five lines.
FIVE_LINES = """\
import { Model } from "%(package)s";
const model = await Model.fromPretrained("%(model)s");
const content = [{ type: "image", image: "%(photo)s" }, { type: "text", text: "What is this?" }];
const reply = await model.generate([{ role: "user", content }], { maxNewTokens: 6 });
console.log(JSON.stringify({ tokens: reply.tokenIds, device: model.device, notes: model.deviceNotes }));
"""


def run(*command, cwd, check=True, timeout=600, **environment):
    """onnxruntime-node's install would download CUDA libraries, so by default it is told not to."""
    quiet = {"ONNXRUNTIME_NODE_INSTALL": "skip", "npm_config_update_notifier": "false"}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | quiet | environment,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def install(folder, *packages, **environment):
    assert ROOT not in folder.parents
    folder.mkdir(exist_ok=True)
    (folder / "package.json").write_text(json.dumps({"private": True, "type": "module"}))
    run("npm", "install", "--no-audit", "--no-fund", "--prefer-offline", *packages, cwd=folder, **environment)
    return folder


def node(app, source, check=True, **environment):
    """Run a script to its end, which it must reach by itself."""
    (app / "script.js").write_text(source)
    return run("node", "script.js", cwd=app, check=check, timeout=300, **environment)


def locked(package):
    """A package at the version that the checkout has."""
    return f"{package}@{json.loads((ROOT / 'node_modules' / package / 'package.json').read_text())['version']}"


def launch(playwright, *flags):
    """A Chromium that can reach loopback alone, where `plain.test` is an origin that is not a secure context."""
    rules = "--host-resolver-rules=MAP plain.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    return playwright.chromium.launch(**chromium_options(playwright, rules, "--no-proxy-server", *flags))


@contextmanager
def watched(browser, *origins):
    """A page whose requests, and whose workers' requests, must all go to these origins."""
    context, urls = browser.new_context(), []
    context.on("request", lambda request: urls.append(request.url))
    try:
        yield context.new_page()
    finally:
        context.close()
    hosts = {urlsplit(url).netloc for url in urls if url.startswith("http")}
    assert hosts <= {urlsplit(origin).netloc for origin in origins}


def printed(page, url):
    """The JSON that the page logs. An uncaught error fails the test."""
    results, errors = [], []
    page.on("console", lambda message: message.text.startswith("{") and results.append(json.loads(message.text)))
    page.on("pageerror", errors.append)
    page.goto(url, wait_until="commit")
    for _ in range(3000):
        assert not errors, errors[0].stack or errors[0].message
        if results:
            return results[0]
        page.wait_for_timeout(100)
    raise AssertionError("the page printed nothing")
