"""The folder that an export leaves, and what it leaves when things go wrong."""

import hashlib
import json
import os
import subprocess
import sys
import tracemalloc
from itertools import product

import numpy as np
import onnx
import pytest
from PIL import Image

from inlaid.errors import InlaidError, InputError
from inlaid.export import export
from inlaid.export.checkpoint import Weights
from inlaid.export.folder import FORMAT
from support.checkpoints import tiny_llava
from support.exported import Graphs

EXPORT = "import sys; from inlaid.export import export; export(sys.argv[1], sys.argv[2], progress=False)"
DIE_AFTER_ONE_GRAPH = (
    "import os; from inlaid.export.graph import Graph; save = Graph.save; "
    "Graph.save = lambda graph: (save(graph), os._exit(9)); "
)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def checked_manifest(folder):
    files = contents(folder)
    manifest = json.loads(files.pop("inlaid.json"))
    assert manifest["files"] == {
        name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in files.items()
    }
    return manifest


def js_config(folder):
    return json.loads((folder / "config.json").read_text())["transformers.js_config"]


def test_layout(checkpoint, tmp_path, capsys):
    (checkpoint / "notes.txt").write_text("not part of the model")
    out = export(checkpoint, tmp_path / "new" / "out")
    manifest = checked_manifest(out)
    graphs = ["vision_encoder", "embed_tokens", "decoder_model_merged"]
    assert (manifest["format"], manifest["dtypes"]) == (FORMAT, ["fp32", "int8", "fp16", "q8"])
    assert set(manifest["files"]) == {path.name for path in checkpoint.glob("*.json")} | {
        f"onnx/{graph}{suffix}{form}.onnx"
        for graph, suffix, form in product(graphs, ("", "_int8", "_fp16", "_quantized"), ("", ".direct"))
    }
    assert (out / "tokenizer.json").read_bytes() == (checkpoint / "tokenizer.json").read_bytes()
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["fp32", "int8", "fp16"])
def test_every_device_is_pointed_at_weights_that_exist(checkpoint, tmp_path, dtype):
    config = js_config(export(checkpoint, tmp_path / "out", dtypes=[dtype], progress=False))
    assert {section["dtype"] for section in [config, *config["device_config"].values()]} == {dtype}


@pytest.mark.parametrize(("strategy", "tokens"), [("default", 16), ("full", 17)])
def test_transformers_counts_the_same_image_tokens_in_an_export(tmp_path, strategy, tokens):
    from transformers import AutoProcessor

    checkpoint = tiny_llava(tmp_path / "checkpoint", vision_feature_select_strategy=strategy)
    for folder in (checkpoint, export(checkpoint, tmp_path / "out", progress=False)):
        processor = AutoProcessor.from_pretrained(folder)
        ids = processor(text="<image>", images=[Image.new("RGB", (80, 60))]).input_ids[0]
        assert list(ids).count(processor.image_token_id) == tokens


def test_files_written_in_pieces_are_canonical_protobuf(exports):
    for path in exports["llava"].glob("onnx/*.onnx"):
        assert onnx.load(path, load_external_data=False).ByteSize() == path.stat().st_size


def test_external_data(checkpoint, exports, tmp_path):
    out = export(checkpoint, tmp_path / "out", progress=False, max_file_bytes=100_000)
    counts = js_config(out)["use_external_data_format"]
    assert counts["decoder_model_merged.onnx"] > 2
    assert "embed_tokens.onnx" not in counts
    assert {name for name in checked_manifest(out)["files"] if "_data" in name} == {
        f"onnx/{graph}_data{f'_{index}' if index else ''}" for graph, count in counts.items() for index in range(count)
    }
    assert max(path.stat().st_size for path in out.glob("onnx/vision*")) <= 100_000
    for dtype in ("fp32", "int8"):
        split, whole = Graphs(out, dtype), Graphs(exports["smolvlm"], dtype)
        pixels = np.ones((1, 1, 3, 64, 64), np.float32)
        np.testing.assert_array_equal(split.step(split.encode(pixels))[0], whole.step(whole.encode(pixels))[0])


def test_memory_follows_the_largest_tensor_not_the_model(tmp_path):
    text = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 12, "max_position_embeddings": 64}
    checkpoint = tiny_llava(tmp_path / "checkpoint", text_config=text)
    tracemalloc.start()
    try:
        export(checkpoint, tmp_path / "out", progress=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * 256 * 1024 * 4 < (checkpoint / "model.safetensors").stat().st_size / 10


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_modes_follow_the_umask(checkpoint, tmp_path):
    (checkpoint / "tokenizer.json").chmod(0o600)
    before = os.umask(0o022)
    try:
        out = export(checkpoint, tmp_path / "out", progress=False)
    finally:
        os.umask(before)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in [out, *out.rglob("*")]}
    assert modes == {(True, 0o755), (False, 0o644)}


def test_an_empty_folder_and_an_earlier_export_are_replaced(checkpoint, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    export(checkpoint, out, progress=False)
    export(checkpoint, out, dtypes=["fp16"], progress=False)
    assert checked_manifest(out)["dtypes"] == ["fp16"]


def test_nothing_else_is_ever_overwritten(checkpoint, tmp_path):
    added_to = export(checkpoint, tmp_path / "added-to", progress=False)
    (added_to / "README.md").write_text("mine")
    (tmp_path / "file").write_text("mine")
    for out in (checkpoint, added_to, tmp_path / "file"):
        before = contents(out)
        with pytest.raises(InputError) as caught:
            export(checkpoint, out, progress=False)
        assert caught.value.code == "output_exists"
        assert contents(out) == before
    assert (tmp_path / "file").read_text() == "mine"


def test_a_place_that_cannot_be_written(checkpoint):
    with pytest.raises(InlaidError, match="Cannot write the export"):
        export(checkpoint, checkpoint / "config.json" / "out", progress=False)


def test_an_interrupt_keeps_the_earlier_export(checkpoint, tmp_path, monkeypatch):
    out = export(checkpoint, tmp_path / "out", dtypes=["int8"], progress=False)
    before, read = contents(out), Weights.read

    def interrupted(weights, name, *shape):
        if name == "lm_head.weight":
            raise KeyboardInterrupt
        return read(weights, name, *shape)

    monkeypatch.setattr(Weights, "read", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export(checkpoint, out, progress=False)
    assert contents(out) == before
    assert {path for path in tmp_path.iterdir() if path.is_dir()} == {checkpoint, out}


def test_a_killed_export_leaves_nothing_finished_and_is_cleared_by_the_next(checkpoint, tmp_path):
    out = tmp_path / "out"
    assert subprocess.run([sys.executable, "-c", DIE_AFTER_ONE_GRAPH + EXPORT, checkpoint, out]).returncode == 9
    assert not out.exists()
    assert not list(tmp_path.rglob("inlaid.json"))
    checked_manifest(export(checkpoint, out, progress=False))
    assert {path for path in tmp_path.iterdir() if path.is_dir()} == {checkpoint, out}


def test_processes_exporting_to_one_place(checkpoint, tmp_path):
    out = tmp_path / "out"
    processes = [subprocess.Popen([sys.executable, "-c", EXPORT, checkpoint, out]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert contents(out) == contents(export(checkpoint, tmp_path / "alone", progress=False))
