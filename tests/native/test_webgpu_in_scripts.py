"""WebGPU in Python and Node, on the software adapter that comes with Chromium.

There ONNX Runtime's attention is wrong for 32 new tokens or more, so the adapter has to be refused. To test the rest
of the way, a second model runs only shorter pieces, and has its device checked at those lengths.
"""

import json
from contextlib import closing

import pytest

from inlaid import InlaidError, Model
from inlaid.export import export
from support.conversations import user
from support.gpus import DRIVER, SHORT_PIECES, SOFTWARE, on_software_adapter
from support.paths import PHOTOS
from support.runtimes import Node
from support.tiny import build

CHATS = [[user({"type": "image", "image": str(PHOTOS / "coffee.png")}, "What?")], [user("Hi")]]
PROGRAM = """
import json, sys
from inlaid import Encoder, Model
model = Model.from_pretrained(sys.argv[1], device="webgpu", prefill_tokens=16)
tokens = [reply.token_ids for reply in model.batch(json.loads(sys.argv[2]), max_new_tokens=6)]
auto = Encoder.from_pretrained(sys.argv[1])
print(json.dumps([model.device, model.device_notes, tokens, auto.device, auto.device_notes[-1]]))
"""
# ONNX Runtime's WebGPU provider records and replays as its CUDA provider does, and has the pixel graphs' operators.
AS_ON_CUDA = """
import json, sys, numpy as np, pytest
from inlaid import Model
from inlaid.core.generation import batch
from inlaid.native.replays import ReplayingSession, Session
from support.gpus import pretend
chats = [[{"role": "user", "content": "Tell me" + " more" * n}] for n in range(5)]
def answers(model):
    replies = [model.generate(chats[0], max_new_tokens=9), *model.batch(chats, max_new_tokens=9)]
    return [reply.token_ids for reply in replies]
expected = answers(Model.from_pretrained(sys.argv[1], device="cpu"))
pretend(pytest.MonkeyPatch(), "cuda", "webgpu")
# Unlike CUDA's, a session of this provider that records can only write in place. The check's plain runs need another.
start, run = ReplayingSession.__init__, ReplayingSession.run
def with_plain(session, *given):
    start(session, *given)
    session.plain = Session(*given)
ReplayingSession.__init__ = with_plain
ReplayingSession.run = lambda own, feeds, over, _: run(own, feeds, over, _) if over else own.plain.run(feeds, over, _)
batch.WORTH_A_SHORTLIST = 0
model = Model.from_pretrained(sys.argv[1], prefill_tokens=16)
same, core = answers(model) == expected, model._core
recorded = len(core.decoder._graph["ref"].session._captured_graph_bindings)
print(json.dumps([same, model.device_notes, recorded > 1, core.vision.resizes_on_device]))
"""
LEFT_TO_THE_CPU = """
import json, sys
from inlaid.native.devices import create_session, session_options
nodes = []
for path in sys.argv[1:]:
    options = session_options("webgpu", {})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for part in create_session(path, options, "webgpu", {}).get_provider_graph_assignment_info():
        nodes += [node.op_type for node in part.get_nodes() if part.ep_name.startswith("CPU")]
print(json.dumps(nodes))
"""

pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="Debian's Chromium is not installed")


@pytest.fixture(scope="module")
def tokens(tiny_folder):
    return [
        reply.token_ids for reply in Model.from_pretrained(tiny_folder, dtype="fp32").batch(CHATS, max_new_tokens=6)
    ]


def in_python(program, folder):
    return on_software_adapter(program, folder, json.dumps(CHATS))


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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smolvlm", "qwen3-vl", "janus"])
def test_a_provider_that_really_records_takes_the_paths_of_cuda(name, tmp_path):
    folder = export(build(name, tmp_path / "checkpoint"), tmp_path / "out", dtypes=["fp32"], progress=False)
    ended = on_software_adapter(SHORT_PIECES + AS_ON_CUDA, folder)
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout) == [True, [], True, True]


def test_no_node_of_a_step_is_left_to_the_cpu(tmp_path):
    """Nor is any of SmolVLM's and LLaVA's encoders. Other encoders work their grids out there."""
    paths = []
    for name in ("smolvlm", "llava-1.5", "qwen2.5-vl", "qwen3-vl", "qwen3.5", "lfm2"):
        folder = export(build(name, tmp_path / name), tmp_path / f"{name}-out", dtypes=["fp32", "q4"], progress=False)
        paths += folder.glob("onnx/*.direct.onnx" if name in ("smolvlm", "llava-1.5") else "onnx/[de]*.direct.onnx")
    ended = on_software_adapter(LEFT_TO_THE_CPU, *paths)
    assert (len(paths), ended.stdout) == (28, "[]\n"), ended.stderr
