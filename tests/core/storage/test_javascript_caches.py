"""Node's download cache and a page's: what the first release left in them, and what is cleared out of them."""

import json
import os
import time
from hashlib import sha256
from pathlib import Path

from inlaid.export import export
from support.checkpoints import tiny_smolvlm
from support.conversations import png, user
from support.hub import Hub
from support.loads import WEIGHTS, Loader, failure, without_manifest
from support.paths import ROOT
from support.runtimes import Node

MODEL = ROOT / "tests/data/format-1"
# Every entry that release 0.1.0 wrote when it loaded that folder from a static host, and without its manifest from a
# hub. An entry's content is its `text`, or a `copy` of one of the folder's files.
FIRST_RELEASE = json.loads((ROOT / "tests/data/download-caches-1.json").read_text())
FOLDERS = [
    f"/{model}/{inner}"
    for model in ("static/someone/exported", "someone/published/resolve/main")
    for inner in ("", "onnx/")
]
TOKENS = [51, 112, 250, 239, 51, 122, 56, 147, 79, 65, 56, 150]


def node_cache(node):
    return Path(node.run("() => process.env.INLAID_CACHE"))


def restore_first_release(runtime, origin):
    """Only the server's port is not as it was."""
    if runtime.name == "chromium":
        source = """async (entries) => {
            const cache = await caches.open("inlaid-1");
            for (const [url, init, body] of entries) await cache.put(url, new Response(body, init));
        }"""
        entries = [
            (
                url.replace(FIRST_RELEASE["origin"], origin),
                entry,
                entry["copy"] and (MODEL / entry["copy"]).read_bytes(),
            )
            for url, entry in FIRST_RELEASE["page"].items()
        ]
        return runtime.run(source, entries)
    then, now = (
        [sha256((start + f).encode()).hexdigest()[:24] for f in FOLDERS] for start in (FIRST_RELEASE["origin"], origin)
    )
    cache = node_cache(runtime)
    for name, entry in FIRST_RELEASE["node"].items():
        number, folder, file = name.split("/")
        (path := cache / number / now[then.index(folder)] / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((MODEL / entry["copy"]).read_bytes() if "copy" in entry else entry["text"].encode())
    return None


def kept_sizes(runtime):
    if runtime.name == "node":
        return [path.stat().st_size for path in node_cache(runtime).rglob("*") if path.is_file()]
    return runtime.run("""async () => {
        const responses = await (await caches.open("inlaid-1")).matchAll();
        return Promise.all(responses.map(async (response) => (await response.blob()).size));
    }""")


def test_the_first_releases_cache_opens_whole(javascript, tmp_path):
    with Hub() as hub:
        restore_first_release(javascript, hub.url)
        for name, folder in {
            "someone/exported": MODEL,
            "someone/published": without_manifest(MODEL, tmp_path / "m"),
        }.items():
            load = Loader(javascript, hub, static=folder == MODEL)
            hub.publish(folder, name)
            for options, fault in [({"offline": True}, None), ({}, 503), ({}, None), ({"offline": True}, None)]:
                hub.fault = lambda request, fault=fault: fault
                model = load.open(name, **options)
                assert model.generate([user(png(seed=1), "Hi")], max_new_tokens=12).token_ids == TOKENS
        assert hub.downloaded() == []


def test_a_version_goes_once_a_newer_one_is_whole(hub, javascript, exported):
    load, size = Loader(javascript, hub), (exported[0] / WEIGHTS[0]).stat().st_size
    name = hub.publish(exported[0])
    load.open(name)
    copies = kept_sizes(javascript).count(size)
    hub.publish(exported[1], name)
    load.open(name)
    assert kept_sizes(javascript).count(size) == copies > 0


def test_a_cancelled_load_leaves_no_draft(hub, node, exported):
    hub.fault = lambda r: "stall" if r[:2] == ("GET", WEIGHTS[0]) else None
    source = """async (url, stalling) => {
        const stop = new AbortController();
        const onProgress = ({ file }) => file === stalling && stop.abort();
        const name = await inlaid.Model.fromPretrained(url, { signal: stop.signal, onProgress }).catch((e) => e.name);
        await inlaid.Processor.fromPretrained(url); // the worker clears up meanwhile
        return name;
    }"""
    assert node.run(source, f"{hub.url}/static/{hub.publish(exported[0])}", WEIGHTS[0]) == "AbortError"
    assert not list(node_cache(node).rglob("*.partial"))


def test_a_killed_download_is_cleared_away(hub, node, exported):
    name, cache = hub.publish(exported[0]), node_cache(node)
    hub.fault = lambda r: "stall" if r[:2] == ("GET", WEIGHTS[0]) else None
    doomed = Node({"INLAID_CACHE": str(cache)})
    source = """(url, stalling) => new Promise((begun) => {
        inlaid.Model.fromPretrained(url, { onProgress: ({ file }) => file === stalling && begun() });
    })"""
    doomed.run(source, f"{hub.url}/static/{name}", WEIGHTS[0])
    while not (drafts := list(cache.rglob("decoder*.partial"))):
        time.sleep(0.01)
    doomed.process.kill()
    doomed.close()
    # The same draft under the name of a process that is still running, which must be left to it.
    live = drafts[0].with_name(drafts[0].name.replace(f"-{doomed.process.pid}.", f"-{os.getpid()}."))
    live.touch()
    hub.reset()
    Loader(node, hub, static=True).open(name)
    assert list(cache.rglob("decoder*.partial")) == [live]
    live.unlink()


def test_a_cache_that_cannot_be_written_is_named(hub, exported, tmp_path):
    (tmp_path / "taken").touch()
    node = Node({"INLAID_CACHE": str(tmp_path / "taken")})
    try:
        message = failure("download_failed", Loader(node, hub).open, hub.publish(exported[0]))
        assert "disk" in message and str(tmp_path / "taken") in message and "Try again" not in message
        assert node.model(exported[0]).dtypes  # a folder on disk needs no cache
    finally:
        node.close()


def test_tied_embeddings_download_once_for_webassembly(hub, node, tmp_path):
    checkpoint = tiny_smolvlm(tmp_path / "tied", tie_word_embeddings=True)
    name, load = hub.publish(export(checkpoint, tmp_path / "out", dtypes=["q8"], progress=False)), Loader(node, hub)
    _, tokens = load(name, device="wasm")
    assert sum(file.endswith(".onnx_data") for file in hub.downloaded()) == 1
    assert load(name, device="cpu")[1] == tokens  # which needs the file beside each graph
