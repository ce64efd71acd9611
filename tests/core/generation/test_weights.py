"""Which weight files a load takes when no `dtype` is given."""

import json

import pytest

from inlaid import InlaidError
from inlaid.core.generation.weights import SUFFIXES, choose_weights, graph_path
from inlaid.core.options import Running
from inlaid.native.loading import open_folder
from inlaid.native.sync import run_sync
from support.conversations import variant
from support.hub import Hub
from support.loads import Loader, edit, failure

NAMES = ("embed_tokens", "vision_encoder", "decoder_model_merged")
BITS = {"fp32": 32, "fp16": 16, "q4": 6, "q4f16": 5, "bnb4": 6}  # for each weight. Other types have 8
USUAL = dict(zip(NAMES, ("q4f16", "fp16", "q4f16"), strict=True))


def choice(path, device, dtypes=SUFFIXES, js=None, usual={}, own=False, memory=None, dtype="auto"):  # noqa: B006
    """The types chosen for graphs of 100, 100 and 800 weights. The last one's are in data files."""
    sizes = {}
    for kind in dtypes:
        size = BITS.get(kind, 8) * 100 // 8
        sizes |= {graph_path(name, kind): size for name in NAMES[:2]}
        sizes |= {graph_path(NAMES[2], kind) + end: n * size for end, n in (("", 0), ("_data", 4), ("_data_1", 4))}
    (path / "onnx").mkdir(exist_ok=True)
    for name, size in sizes.items():
        (path / name).write_bytes(bytes(size))
    (path / "config.json").write_text(json.dumps({"transformers.js_config": js}))
    if own:
        (path / "inlaid.json").write_text(json.dumps({"files": {name: {"size": n} for name, n in sizes.items()}}))
    described = {"name": device.removesuffix(" f16"), "half": device.endswith("f16"), "memory": memory}
    running = Running().updated({"dtype": dtype})
    return " ".join(run_sync(choose_weights(open_folder(path), NAMES, running, described, usual)).values())


@pytest.mark.parametrize(
    ("device", "given", "expected"),
    [
        # Others' float16 is not taken on trust, unless there is nothing else.
        ("webgpu f16", {}, "fp32 fp32 fp32"),
        ("webgpu f16", {"dtypes": ["fp16", "q4f16", "q4", "int8"]}, "q4 q4 q4"),
        ("webgpu f16", {"dtypes": ["fp16", "int8"]}, "fp16 fp16 fp16"),
        # What the folder names comes first, and then what apps use.
        ("webgpu f16", {"js": {"dtype": "q4f16"}}, "q4f16 q4f16 q4f16"),
        ("webgpu", {"js": {"dtype": "q4f16"}}, "q4 q4 q4"),
        ("webgpu", {"js": {"dtype": "q8"}}, "fp32 fp32 fp32"),
        ("wasm", {"js": {"dtype": "q4", "device_config": {"wasm": {"dtype": "q8"}}}}, "q8 q8 q8"),
        ("cpu", {"js": {"dtype": "q4", "device_config": {"wasm": {"dtype": "q8"}}}}, "q4 q4 q4"),
        ("cpu", {"js": {"dtype": "q2"}}, "fp32 fp32 fp32"),
        ("webgpu f16", {"js": {"dtype": {"vision_encoder": "q4"}}, "usual": USUAL}, "q4f16 q4 q4f16"),
        ("webgpu", {"usual": USUAL}, "q4 fp32 q4"),
        ("cpu", {"usual": USUAL}, "q4 fp32 q4"),
        # Our own.
        ("webgpu f16", {"own": True, "js": {"dtype": "fp32"}}, "q8 q8 q8"),
        ("webgpu f16", {"own": True, "dtypes": ["int8", "fp16", "q4", "q4f16"]}, "fp16 fp16 fp16"),
        ("webgpu f16", {"own": True, "dtypes": ["int8", "fp16", "q4", "q4f16"], "memory": 2000}, "fp16 fp16 q4f16"),
        ("webgpu", {"own": True, "dtypes": ["int8", "fp16", "q4", "q4f16"]}, "q4 q4 q4"),
        ("cuda f16", {"own": True}, "fp16 fp16 fp16"),
        ("wasm", {"own": True}, "int8 int8 int8"),
        # In fp32 the weights take 4,000 bytes. The largest graph gives way first.
        ("webgpu f16", {"memory": 8000}, "fp32 fp32 fp32"),
        ("webgpu f16", {"memory": 3000}, "fp32 fp32 q4"),
        ("webgpu f16", {"memory": 1000}, "q4 q4 q4"),
        ("cpu", {"memory": 100, "dtype": "fp32"}, "fp32 fp32 fp32"),
    ],
)
def test_the_choice(tmp_path, device, given, expected):
    assert choice(tmp_path, device, **given) == expected


@pytest.mark.parametrize(("device", "dtype", "words"), [("cpu", "auto", "name a `dtype`"), ("wasm", "fp32", "smaller")])
def test_weights_that_cannot_fit(tmp_path, device, dtype, words):
    with pytest.raises(InlaidError, match=words):
        choice(tmp_path, device, memory=500, dtype=dtype)


def test_nothing_downloads_that_webassembly_cannot_hold(javascript, tiny_folder, tmp_path):
    folder = variant(tiny_folder, tmp_path / "model")
    files = json.loads((folder / "inlaid.json").read_text())["files"]
    edit(folder / "inlaid.json", files=files | {name: {"size": 5 << 30} for name in files if "decoder" in name})
    with Hub() as hub:
        message = failure("device_unavailable", Loader(javascript, hub).open, hub.publish(folder), device="wasm")
        assert "5.0 GiB" in message and not any("onnx" in request.file for request in hub.seen)
