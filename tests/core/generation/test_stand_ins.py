"""Stand-ins for published ONNX folders. Stock transformers.js and Inlaid feed them alike, and get the same tokens.

transformers.js is given Inlaid's tensors, since its own processors resize otherwise than the reference.
"""

import json
import re
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

from inlaid import Model, Processor
from inlaid.core.host.values import Part
from inlaid.native.host import NativeHost
from support.golden import STEPS
from support.stand_ins import make
from support.tiny import checkpoints, collected, golden

PUBLISHED = collected("PUBLISHED")
# Each run of a graph is fed the whole of these. Of the other inputs, it is fed the next piece.
WHOLE = re.compile(r"past_.*|encoder_.*|attention_mask|num_logits_to_keep|use_cache_branch")

pytestmark = pytest.mark.parametrize("name", PUBLISHED)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda name: make(PUBLISHED[name], tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def theirs(folder_of):
    @cache
    def answer(name):
        messages, options = request_of(name)
        inputs = Processor.from_pretrained(folder_of(name))(messages, **options)
        if inputs.decoder_input_ids:  # Its encoder-decoder models keep no places for the features.
            text = slice(inputs.placeholders["image"][0].length, None)
            inputs = {**inputs, **{key: inputs[key][:, text] for key in ("input_ids", "attention_mask")}}
        # Its processors give each tensor the type that the published graph takes.
        types = dict(port.split()[:2] for ports in PUBLISHED[name].signature.values() for port in ports)
        request = {
            "folder": str(folder_of(name)),
            "modelClass": PUBLISHED[name].model_class,
            "inputs": {
                key: {"type": types.get(key, value.dtype.name), "dims": value.shape, "data": value.ravel().tolist()}
                for key, value in inputs.items()
            },
            "steps": STEPS,
        }
        command = ["node", Path(__file__).with_name("record_feeds.mjs")]
        found = json.loads(subprocess.check_output(command, input=json.dumps(request), text=True))
        runs = [
            {key: np.array(fed["data"], fed["type"]).reshape(fed["dims"]) for key, fed in run.items()}
            for run in found["runs"]
        ]
        return runs, found["tokens"]

    return answer


def request_of(name):
    tiny = checkpoints()[PUBLISHED[name].checkpoint]
    return tiny.conversations()[PUBLISHED[name].case], tiny.options


def tokens_of(model, name):
    messages, options = request_of(name)
    return list(model.generate(messages, max_new_tokens=STEPS, do_sample=False, **options).token_ids)


def by_graph(runs):
    """Each input's values, run by run. A graph is known by the names of its inputs."""
    found = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for key, value in run.items():
            found[frozenset(run)][key].append(value)
    return found


def joined(key, values):
    """What a graph was fed in all, however the work was cut into runs."""
    if WHOLE.fullmatch(key):
        return values[-1]
    return np.concatenate(values, axis=-1 if key == "position_ids" else None)


def test_it_has_the_published_signature(name, folder_of):
    def described(port):
        kind = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        return f"{re.sub(r'[.][0-9]+', '.*', port.name)} {dtype} {len(kind.shape.dim)}"

    found = {
        path.stem: set(map(described, onnx.load(path).graph.input)) for path in folder_of(name).glob("onnx/*.onnx")
    }
    assert found == {stem: set(ports) for stem, ports in PUBLISHED[name].signature.items()}


def test_both_feed_it_alike(name, folder_of, theirs, monkeypatch):
    model, runs, run = Model.from_pretrained(folder_of(name), dtype="fp32"), [], NativeHost.run

    async def recording(host, graph, feeds, *rest, **named):
        runs.append({key: await host.read(Part.whole(value)) for key, value in feeds.items()})
        return await run(host, graph, feeds, *rest, **named)

    expected = by_graph(theirs(name)[0])
    monkeypatch.setattr(NativeHost, "run", recording)
    tokens_of(model, name)
    found = by_graph(runs)
    for graph, inputs in expected.items():
        for key in inputs.keys() - set(PUBLISHED[name].unlike):
            ours, right = found[graph][key], inputs[key]
            assert {(value.dtype, value.ndim) for value in ours} == {(value.dtype, value.ndim) for value in right}, key
            np.testing.assert_allclose(joined(key, ours), joined(key, right), atol=1e-4, err_msg=key, strict=True)


def test_both_get_the_same_tokens(name, runtime, folder_of, theirs):
    stand_in, tokens = PUBLISHED[name], theirs(name)[1]
    assert tokens_of(runtime.model(folder_of(name), dtype="fp32"), name) == tokens
    if stand_in.exact:
        assert tokens == golden(stand_in.checkpoint)["replies"][stand_in.case]["tokens"]
