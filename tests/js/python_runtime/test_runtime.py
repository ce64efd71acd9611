"""The Python that the npm package carries starts in Node and in Chromium, and has what the core needs."""

import gzip
import io
import json
import runpy
import subprocess
import zipfile
from pathlib import Path

import pytest

from support.consumers import STRICT
from support.paths import ROOT
from support.site import Site

HERE = Path(__file__).parent
# Bundlers rename assets, so the tests do too.
ASSETS = {"interpreter": "a/1.wasm", "libraries": "b/2.bin", "core": "3.bin"}
BUILT = {"interpreter": "python.wasm", "libraries": "python-libraries.bin", "core": "python-core.bin"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    subprocess.run(["node", HERE / "build.mjs", folder], check=True)
    for name, path in ASSETS.items():
        (folder / path).parent.mkdir(exist_ok=True)
        whole = (folder / BUILT[name]).rename(folder / path).read_bytes()
        (folder / f"{path}.cut").write_bytes(whole[: len(whole) // 2])
    (folder / "index.html").write_text('<!doctype html><link rel="icon" href="index.html">')
    return folder


@pytest.fixture(scope="module")
def node(site):
    def run(script, **assets):
        job = json.dumps({"assets": ASSETS | assets, "script": script})
        # The process must end by itself, and print nothing but the answer.
        done = subprocess.run(["node", "node.mjs", job], cwd=site, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return run


ASK_WORKER = """job => new Promise((resolve, reject) => {
    const worker = new Worker("browser.mjs", { type: "module" });
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = (event) => reject(new Error(event.message));
    setTimeout(() => reject(new Error("no answer")), 120_000);
    worker.postMessage(job);
})"""


@pytest.fixture(scope="module")
def server(site):
    with Site(STRICT) as running:
        running.mounts[""] = site
        yield f"{running.url}/"


@pytest.fixture(scope="module")
def chromium(server, browser):
    def run(script, **assets):
        page = browser.new_page()
        page.goto(server)
        printed, requested = [], set()
        page.on("console", lambda message: printed.append(message.text))
        page.context.on("request", lambda request: requested.add(request.url.removeprefix(server)))
        answer = page.evaluate(ASK_WORKER, {"assets": ASSETS | assets, "script": script})
        page.close()
        assert [line for line in printed if "404" not in line] == []
        assert requested <= {"index.html", "browser.mjs", *(ASSETS | assets).values()}
        return answer

    return run


@pytest.fixture(params=["node", "chromium"])
def host(request):
    return request.getfixturevalue(request.param)


def test_libraries_behave_as_in_cpython(host):
    answer = host((HERE / "uses.py").read_text() + "\nreport()")
    assert "error" not in answer, answer["error"]
    assert json.loads(answer["result"]) == json.loads(runpy.run_path(str(HERE / "uses.py"))["report"]())


def test_buffers_cross_both_ways(host):
    script = """
import numpy as np
from pyodide.ffi import to_js
print("not shown")
array = np.zeros(3, np.uint8)
given.assign_to(array)
to_js([(array * 2).tolist(), list(given.to_bytes()), to_js(array).byteLength])
"""
    assert host(script) == {"result": [[2, 4, 6], [1, 2, 3], 3]}


@pytest.mark.parametrize("name", ASSETS)
@pytest.mark.parametrize("bad", ["missing.bin", "index.html", "{}.cut"])
def test_a_bad_asset_is_named(host, name, bad):
    url = bad.format(ASSETS[name])
    assert url in host("1", **{name: url})["error"]


def archived(site, name):
    return zipfile.ZipFile(io.BytesIO(gzip.decompress((site / ASSETS[name]).read_bytes()))).namelist()


def test_every_module_imports(site, node):
    files = archived(site, "libraries") + archived(site, "core")
    shipped = [
        name.removesuffix(".pyc").removesuffix("/__init__").replace("/", ".") for name in files if ".pyc" in name
    ]
    modules = [*runpy.run_path(str(ROOT / "build/shipped.py"))["IMPORTABLE"], *shipped]
    graphs = [name.removeprefix("inlaid/") for name in files if name.endswith(".onnx")]
    script = f"""
import importlib, pkgutil
for module in {modules}: importlib.import_module(module)
sum(len(pkgutil.get_data("inlaid", name)) for name in {graphs})
"""
    assert node(script) == {"result": sum(path.stat().st_size for path in (ROOT / "py/inlaid/core").rglob("*.onnx"))}


def test_deferred_names_import_in_any_order(node):
    script = """
import sys, jinja2, numpy, numpy.lib
start, missing = set(sys.modules), set()
for package in (jinja2, numpy, numpy.lib):
    for name in package._DEFERRED:
        try:
            getattr(package, name)
        except ModuleNotFoundError as error:
            missing.add(error.name)
        for module in set(sys.modules) - start:
            parent, _, child = module.rpartition(".")
            if parent.startswith("numpy"):
                del sys.modules[module]
                vars(sys.modules.get(parent, sys)).pop(child, None)
" ".join(sorted(missing))
"""
    answer = node(script)
    assert "error" not in answer, answer["error"]
    assert set(answer["result"].split()) <= set(runpy.run_path(str(ROOT / "build/shipped.py"))["LEFT_OUT"])


def test_starts_with_few_modules(node):
    # Pyodide as published has about 300 once numpy is imported.
    assert node("import sys, numpy, jinja2.sandbox, jinja2.ext; len(sys.modules)")["result"] < 180


def test_is_under_eight_megabytes_gzipped(site):
    assert sum(len(gzip.compress((site / path).read_bytes(), 6)) for path in [*ASSETS.values(), "browser.mjs"]) < 8e6


def test_ships_licences(site):
    text = (site / "python-licenses.txt").read_text()
    owners = ["Mozilla Public License", "Python Software Foundation", "NumPy Developers", "Pallets", "Emscripten"]
    assert [owner for owner in owners if owner not in text] == []
