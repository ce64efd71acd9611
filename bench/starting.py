"""Start-up time and size, and peak memory, each from a fresh process or browser."""

import gzip
from contextlib import closing
from time import perf_counter

from bench.contenders import InPython, alternate, chromium
from bench.workloads import family_folder
from support import runtimes
from support.paths import ROOT

PYODIDE = ROOT / "node_modules/pyodide"
OURS = """async (folder) => {
    const start = performance.now();
    await inlaid.Processor.fromPretrained(folder);
    return (performance.now() - start) / 1000;
}"""
STOCK = """async (folder, wheel) => {
    const start = performance.now();
    const fetching = wheel.startsWith("http")
        ? fetch(wheel).then((response) => response.arrayBuffer())
        : import("node:fs/promises").then((fs) => fs.readFile(wheel));
    const python = await (await import(`${folder}/pyodide.mjs`)).loadPyodide();
    python.unpackArchive(new Uint8Array(await fetching), "wheel");
    python.pyimport("numpy");
    return (performance.now() - start) / 1000;
}"""


def python_start(run):
    folder = family_folder("SmolVLM", run.home)

    def cold(name, _, __):
        start = perf_counter()
        with closing(InPython(name)) as contender:
            contender("open", folder, "SmolVLM", False)
            contender("process", run.workloads.cases["small photo"], {})
            seconds = perf_counter() - start
        with closing(InPython(name)) as contender:
            contender("open", folder, "SmolVLM", False)
            loaded = contender("peak_memory")
            contender("process", run.workloads.cases["12 MP"], {})
            peak = contender("peak_memory")
        return {"seconds": seconds, "peak": peak, "added": peak - loaded}

    return run.show(
        "import and first result", alternate(dict.fromkeys(("inlaid", "torchvision")), min(run.rounds, 3), cold)
    )


def javascript_start(run):
    folder, wheel = family_folder("SmolVLM", run.home), max(ROOT.glob(".cache/runtime/wheels-*/numpy-*.whl"))

    def time(runtime, name):
        return runtime.run(OURS, folder) if name == "inlaid" else runtime.run(STOCK, PYODIDE, wheel)

    def in_node(name, _, __):
        with closing(runtimes.Node()) as node:
            return {"first": time(node, name)}

    def in_chromium(name, _, __):
        with chromium() as open_page, closing(open_page()) as page:
            first = time(page, name)
            page.open()
            return {"first": first, "second": time(page, name)}

    both = dict.fromkeys(("inlaid", "stock"))
    ours = [
        ROOT / "dist/assets" / name for name in ("python.wasm", "python-libraries.bin", "python-core.bin", "worker.js")
    ]
    stock = [
        wheel,
        *(PYODIDE / name for name in ("pyodide.asm.wasm", "pyodide.asm.mjs", "pyodide.mjs", "python_stdlib.zip")),
    ]
    return {
        "Node": run.show("start, Node", alternate(both, run.rounds, in_node)),
        "Chromium": run.show("start, Chromium", alternate(both, min(run.rounds, 3), in_chromium)),
        "bytes": {
            name: sum(len(gzip.compress(path.read_bytes())) for path in paths)
            for name, paths in zip(both, (ours, stock), strict=True)
        },
    }
