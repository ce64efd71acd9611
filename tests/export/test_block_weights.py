"""Each runtime and device has kernels of its own for weights in blocks. All must agree with Python's CPU."""

import json
from contextlib import closing

import numpy as np
import pytest

from inlaid import Model
from inlaid.export import export
from support.checkpoints import tiny_smolvlm
from support.consumers import launch
from support.conversations import image, noise, user
from support.golden_drawing import FILE, PROMPT, SCALE
from support.gpus import SOFTWARE_FLAGS
from support.runtimes import Browser
from support.tiny import build, checkpoints, golden

CHAT = [user(image(noise(90, 60)), "What is this?")]
OPTIONS = {"max_new_tokens": 2, "min_new_tokens": 2, "top_logprobs": 20}
# Some kernels round the activations of 4-bit products to 8 bits, and others do not.
CASES = pytest.mark.parametrize(("dtype", "most"), [("q8", 1e-3), ("q4", 0.1)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("blocks")
    checkpoint = tiny_smolvlm(root / "checkpoint", tie_word_embeddings=True)
    return export(checkpoint, root / "out", dtypes=["q8", "q4"], progress=False)


@pytest.fixture(scope="module")
def webgpu(playwright):
    browser = launch(playwright, *SOFTWARE_FLAGS)
    with closing(browser), closing(Browser(browser.new_context())) as page:
        yield page


def distance(model, folder, dtype):
    """Between the two models' highest log-probabilities, in order, for the first token and the next."""
    replies = [each.generate(CHAT, **OPTIONS) for each in (model, Model.from_pretrained(folder, dtype=dtype))]
    assert replies[0].token_ids == replies[1].token_ids
    ours, right = (
        [
            [one["logprob"] for one in step["top"]] if isinstance(step, dict) else [one.logprob for one in step.top]
            for step in reply.logprobs
        ]
        for reply in replies
    )
    return np.abs(np.subtract(ours, right)).mean() / np.std(right)


@CASES
@pytest.mark.parametrize("runtime", ["node", "chromium"], indirect=True)
def test_on_the_cpu(runtime, folder, dtype, most):
    assert distance(runtime.model(folder, dtype=dtype), folder, dtype) < most


@CASES
def test_on_webgpu(webgpu, folder, dtype, most):
    assert distance(webgpu.model(folder, dtype=dtype, device="webgpu"), folder, dtype) < most


@pytest.mark.slow
def test_janus_on_webgpu(webgpu, tmp_path):
    folder = export(build("janus", tmp_path / "checkpoint"), tmp_path / "out", dtypes=["fp32"], progress=False)
    model, chat = webgpu.model(folder, device="webgpu"), checkpoints()["janus"].conversations()["one picture"]
    assert model.generate(chat, max_new_tokens=6).token_ids == golden("janus")["replies"]["one picture"]["tokens"]
    drawn = np.frombuffer(model.draw(PROMPT, doSample=False, guidanceScale=SCALE)["data"], np.uint8).reshape(16, 16, 4)
    assert np.abs(drawn[..., :3] - np.array(json.loads(FILE.read_text(encoding="utf-8"))["pixels"])).max() <= 1
