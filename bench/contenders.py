"""Each contender has a process or a page to itself, and waits while another is timed."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from support import runtimes
from support.paths import ROOT

TORCH_PYTHON = ROOT / ".cache/torch/bin/python"
PEER_MODULES = ROOT / ".cache/transformers.js/node_modules"
SIDE = ROOT / "bench/javascript-side.mjs"
PEERS = {"Python": ("pil", "torchvision"), "Node": ("transformers.js",), "Chromium": ("transformers.js",)}


class InPython:
    def __init__(self, name):
        command = [sys.executable if name == "inlaid" else TORCH_PYTHON, "-m", "bench.python_side", name]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests"))),
            "TRANSFORMERS_VERBOSITY": "error",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, env=environment, **pipes)

    def __call__(self, *command):
        print(json.dumps(command, default=str), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def close(self):
        self.process.communicate()


class InJavaScript:
    def __init__(self, runtime, name):
        self.runtime, self.close = runtime, runtime.close
        kind = "Inlaid" if name == "inlaid" else "Transformers"
        url = SIDE.as_uri() if runtime.name == "node" else runtime.locate(SIDE)
        runtime.run("async (url, kind) => { globalThis.contender = new (await import(url))[kind](inlaid); }", url, kind)

    def __call__(self, method, *given):
        return self.runtime.run("(method, given) => contender[method](...given)", method, given)


@contextmanager
def chromium(*flags):
    """Gives a function that opens a page in a browser of its own, with a profile on disk."""
    with sync_playwright() as playwright, ExitStack() as stack:

        def open_page():
            profile = stack.enter_context(TemporaryDirectory())
            options = runtimes.chromium_options(playwright, *flags)
            context = playwright.chromium.launch_persistent_context(profile, **options)
            page = runtimes.Browser(stack.enter_context(closing(context)))
            page.site.mounts["/peer"] = PEER_MODULES
            return page

        yield open_page


@contextmanager
def line_up(runtime, peers=None):
    """Inlaid and its peers in one runtime, by name."""
    with ExitStack() as stack:
        start = stack.enter_context(chromium()) if runtime == "Chromium" else runtimes.Node
        names = ("inlaid", *(PEERS[runtime] if peers is None else peers))
        yield {
            n: stack.enter_context(closing(InPython(n) if runtime == "Python" else InJavaScript(start(), n)))
            for n in names
        }


def alternate(contenders, rounds, measure, warm_up=True):
    """The median of each figure that `measure(name, contender, round)` gives. Who goes first changes every round."""
    samples = {name: [] for name in contenders}
    for number in range(-warm_up, rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            figures = measure(name, contenders[name], number)
            samples[name] += [figures] * (number >= 0)
    return {name: {key: median(run[key] for run in runs) for key in runs[0]} for name, runs in samples.items()}
