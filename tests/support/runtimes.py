"""The three runtimes behind one face: Python's API, with Python's names, values and errors."""

import json
import math
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import inlaid
from inlaid.core.outputs.inputs import Inputs
from inlaid.prompt import PlaceholderRange
from support.paths import ROOT
from support.site import ISOLATED, Site

NAMES = ("python", "node", "chromium")


class Python:
    name = "python"

    def _load(self, kind, folder, families=(), **options):
        for path in families:
            runpy.run_path(str(path), run_name=f"family_{Path(path).stem}")
        return getattr(inlaid, kind).from_pretrained(folder, **options)

    def processor(self, folder, **options):
        return self._load("Processor", folder, **options)

    def encoder(self, folder, **options):
        return self._load("Encoder", folder, **options)

    def model(self, folder, **options):
        return self._load("Model", folder, **options)


class JavaScript(Python):
    def _load(self, kind, folder, **options):
        return self.run(
            "(kind, name, options) => inlaid[kind].fromPretrained(name, options)", kind, folder, _camel(options)
        )

    def run(self, source, *given):
        """Call a JavaScript function, which sees the package as `inlaid`."""
        answer = json.loads(self._send(json.dumps({"source": source, "given": self._describe(given)})))
        if error := answer.get("error"):
            if error["name"] not in ("InlaidError", "InputError"):
                raise AssertionError(error.get("stack") or error)
            raise getattr(inlaid, error["name"])(error["code"], error["message"], error["details"])
        return self._revive(answer["value"])

    def _describe(self, value):
        if isinstance(value, Remote):
            return {"$object": value.number}
        if isinstance(value, Path):
            return self.locate(value)
        if isinstance(value, bytes):
            return {"$blob": self.site.blob(value)}
        if isinstance(value, np.ndarray):
            return {"$blob": self.site.blob(value.tobytes()), "type": value.dtype.name, "dims": value.shape}
        if isinstance(value, float) and not math.isfinite(value):
            return {"$number": json.dumps(value)}
        if isinstance(value, dict):
            return {key: self._describe(member) for key, member in value.items()}
        return [self._describe(member) for member in value] if isinstance(value, list | tuple) else value

    def _revive(self, value):
        if isinstance(value, list):
            return [self._revive(member) for member in value]
        if not isinstance(value, dict):
            return value
        if "$object" in value:
            return Remote(self, value["$object"])
        if "$blob" in value:
            data = self.site.blobs.pop(value["$blob"])
            return np.frombuffer(bytearray(data), value["type"]).reshape(value["dims"]) if "type" in value else data
        return {key: self._revive(member) for key, member in value.items()}


class Node(JavaScript):
    name = "node"

    def __init__(self, environment=None, package=None, flags=()):
        self.site = Site()
        driver = ROOT / "tests/support/node-driver.mjs"
        self.process = subprocess.Popen(
            ["node", *flags, driver, self.site.url, *([package] if package else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | (environment or {}),
        )

    def locate(self, path):
        return str(path)

    def _send(self, command):
        print(command, file=self.process.stdin, flush=True)
        return self.process.stdout.readline()

    def close(self):
        self.process.communicate(timeout=60)  # it must exit by itself
        self.site.close()


class Browser(JavaScript):
    """A page of its own, in a Playwright context."""

    name = "chromium"

    def __init__(self, context, headers=ISOLATED):
        self.site = Site(headers)
        self.site.mounts |= {"/dist": ROOT / "dist", "/driver.mjs": ROOT / "tests/support/driver.mjs"}
        self.site.routes["/blank"] = lambda request: request.answer(
            200, b"<!doctype html>", {"Content-Type": "text/html"}
        )
        self.page = context.new_page()
        self.open()

    def open(self):
        self.page.goto(f"{self.site.url}/blank")
        self.page.evaluate(
            """async () => {
                const { driver } = await import("/driver.mjs");
                globalThis.run = driver(await import("/dist/browser.js"), location.origin);
            }"""
        )

    def locate(self, path):
        return self.site.mount(path)

    def _send(self, command):
        return self.page.evaluate("(command) => run(command)", command)

    def close(self):
        self.page.close()
        self.site.close()


def chromium_options(playwright, *flags):
    """Launch options for the Chromium on PATH, or else for Playwright's own, which is fetched if need be."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path and not Path(playwright.chromium.executable_path).exists():
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    return {"executable_path": path, "args": ["--disable-quic", *flags]}


class Remote:
    """A JavaScript `Processor`, `Encoder` or `Model`."""

    _PROPERTIES = ("device", "dtypes", "device_notes", "processor")
    # Arguments that Python lets a caller leave out before the options.
    _POSITIONAL = {"apply": 2, "dummy_inputs": 1}

    def __init__(self, runtime, number):
        self.runtime, self.number = runtime, number

    def __call__(self, messages, **options):
        return self.process(messages, **options)

    @property
    def cache_size(self):
        return self.runtime.run("(object) => object.cacheSize()", self)

    def __getattr__(self, name):
        (spelled,) = _camel({name: None})
        if name in self._PROPERTIES:
            return self.runtime.run("(object, name) => object[name]", self, spelled)

        def call(*given, **options):
            given += (None,) * (self._POSITIONAL.get(name, 0) - len(given))
            known = {key: value for key, value in options.items() if key in _OURS}
            options = {key: value for key, value in options.items() if key not in _OURS} | _camel(known)
            source = "(object, name, given, options) => object[name](...given, options)"
            return _result(self.runtime.run(source, self, spelled, given, options))

        return call


_OURS = {"max_image_tokens", "max_length", "max_new_tokens", "cache_salt", "allowed_hosts", "run_on", "top_k", "top_p"}


def _camel(fields):
    return {re.sub("_(.)", lambda match: match[1].upper(), name): value for name, value in fields.items()}


def _snake(fields):
    return {re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name): value for name, value in fields.items()}


class RemoteReply:
    def __init__(self, fields):
        vars(self).update(_snake(fields), timings=_snake(fields["timings"]))


def _result(value):
    if isinstance(value, list) and value and isinstance(value[0], dict) and "finishReason" in value[0]:
        return list(map(RemoteReply, value))
    if isinstance(value, dict) and "finishReason" in value:
        return RemoteReply(value)
    if not (isinstance(value, dict) and "perItem" in value):
        return value
    inputs, fields = Inputs(), _snake(value)
    inputs.parts = fields.pop("per_item")
    vars(inputs).update(fields)
    inputs.placeholders = {
        modality: [PlaceholderRange(span["offset"], span["length"], span["isEmbed"]) for span in spans]
        for modality, spans in value["placeholders"].items()
    }
    return inputs
