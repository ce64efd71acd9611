"""transformers.js loads an export and generates the tokens that the graphs give in Python."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from inlaid.export import export
from support.checkpoints import tiny_llava, tiny_smolvlm
from support.exported import Graphs
from support.paths import ROOT

pytestmark = pytest.mark.skipif(
    not shutil.which("node") or not (ROOT / "node_modules/@huggingface/transformers").exists(), reason="needs npm ci"
)


def tied_smolvlm(folder):
    return tiny_smolvlm(folder, tie_word_embeddings=True)


@pytest.mark.parametrize(
    ("make", "dtype", "max_file_bytes"),
    [
        (tiny_smolvlm, "default", 10**9),
        (tiny_smolvlm, "int8", 10**9),
        (tiny_smolvlm, "fp16", 10**9),
        (tiny_smolvlm, "q8", 10**9),
        (tied_smolvlm, "q4", 10**9),
        (tiny_llava, "fp32", 100_000),
    ],
)
def test_generation(tmp_path, make, dtype, max_file_bytes):
    checkpoint, dtypes = make(tmp_path / "checkpoint"), ["fp32", "int8", "fp16", "q8", "q4"]
    out = export(checkpoint, tmp_path / "out", dtypes=dtypes, progress=False, max_file_bytes=max_file_bytes)
    command = ["node", Path(__file__).with_name("generate.mjs"), out, dtype]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    graphs, ids = Graphs(out, "fp32" if dtype == "default" else dtype), np.array([result["ids"]])
    image_id = json.loads((out / "tokenizer.json").read_text(encoding="utf-8"))["added_tokens"][-1]["id"]
    embeds = graphs.embed(ids)
    embeds[ids == image_id] = graphs.encode(np.float32(result["pixels"]).reshape(result["shape"])).reshape(-1, 64)
    assert result["reply"] == graphs.greedy(embeds, 8)
