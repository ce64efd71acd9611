"""WebGPU in Python and Node, on the software adapter that comes with Chromium.

There ONNX Runtime's attention is wrong for 32 new tokens or more, so the adapter has to be refused. To test the rest
of the way, a second model runs only shorter pieces, and has its device checked at those lengths.
"""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from inlaid import InlaidError, Model
from support.conversations import user
from support.paths import PHOTOS
from support.runtimes import Node

DRIVER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
SOFTWARE = {"VK_ICD_FILENAMES": str(DRIVER), "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
CHATS = [[user({"type": "image", "image": str(PHOTOS / "coffee.png")}, "What?")], [user("Hi")]]
SHORT_PIECES = """
from inlaid.core.generation import loading
loading.CHECKED_LENGTHS = (16, 0), (16, 70), (1, 207)
"""
PROGRAM = """
import json, sys
from inlaid import Encoder, Model
model = Model.from_pretrained(sys.argv[1], device="webgpu", prefill_tokens=16)
tokens = [reply.token_ids for reply in model.batch(json.loads(sys.argv[2]), max_new_tokens=6)]
auto = Encoder.from_pretrained(sys.argv[1])
print(json.dumps([model.device, model.device_notes, tokens, auto.device, auto.device_notes[-1]]))
"""

pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="Debian's Chromium is not installed")


@pytest.fixture(scope="module")
def tokens(tiny_folder):
    return [
        reply.token_ids for reply in Model.from_pretrained(tiny_folder, dtype="fp32").batch(CHATS, max_new_tokens=6)
    ]


def in_python(program, folder):
    line = [sys.executable, "-c", program, folder, json.dumps(CHATS)]
    return subprocess.run(line, env=os.environ | SOFTWARE, capture_output=True, text=True)


@pytest.mark.slow
def test_an_adapter_that_gets_attention_wrong_is_refused(tiny_folder):
    assert "known answer wrong" in in_python(PROGRAM, tiny_folder).stderr
    with closing(Node(SOFTWARE)) as node, pytest.raises(InlaidError, match="known answer wrong"):
        node.model(tiny_folder, device="webgpu")


@pytest.mark.slow
def test_python_gives_the_tokens_of_the_cpu(tiny_folder, tokens):
    ended = in_python(SHORT_PIECES + PROGRAM, tiny_folder)
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout) == ["webgpu", [], tokens, "cpu", "webgpu: it is emulated"]


@pytest.mark.slow
def test_node_gives_the_tokens_of_the_cpu(tiny_folder, tokens, tmp_path):
    (patch := tmp_path / "short_pieces.py").write_text(SHORT_PIECES)
    with closing(Node(SOFTWARE)) as node:
        model = node.model(tiny_folder, device="webgpu", prefill_tokens=16, families=[patch])
        assert (model.device, model.device_notes) == ("webgpu", [])
        assert [reply.token_ids for reply in model.batch(CHATS, max_new_tokens=6)] == tokens
        assert node.encoder(tiny_folder).device == "cpu"
