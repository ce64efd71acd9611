"""Every architecture, exported and run through the public API, against what transformers on torch recorded."""

from functools import cache

import numpy as np
import pytest

from inlaid import Processor
from inlaid.export import export
from support.consumers import launch
from support.conversations import parts_of
from support.golden import STEPS, feature_sample
from support.gpus import SOFTWARE_FLAGS
from support.runtimes import Browser
from support.tiny import build, checkpoints, golden

DECODERS = [name for name, tiny in checkpoints().items() if not tiny.features]
ENCODERS = [name for name, tiny in checkpoints().items() if tiny.features]
GREEDY = {"max_new_tokens": STEPS, "min_new_tokens": STEPS, "do_sample": False, "logprobs": True, "top_logprobs": 20}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def folder(name, dtype="fp32"):
        root = tmp_path_factory.mktemp(name)
        return export(build(name, root / "checkpoint"), root / "exported", dtypes=[dtype], progress=False)

    return folder


@pytest.fixture
def load(runtime, exported):
    """Loads a checkpoint's export, for the length of one test."""
    loaded = []

    def loader(name, dtype="fp32", **options):
        kind = runtime.model if name in DECODERS else runtime.encoder
        loaded.append(kind(exported(name, dtype), dtype=dtype, **options))
        return loaded[-1]

    yield loader
    for each in loaded if runtime.name != "python" else ():
        each.dispose()


def field(value, name):
    return value[name] if isinstance(value, dict) else getattr(value, name)


def errors(reply, right):
    """For each step, how far our log-probabilities are from those of the reference's likeliest tokens."""
    tops = [{field(one, "id"): field(one, "logprob") for one in field(step, "top")} for step in reply.logprobs]
    ours = [[top.get(token, -np.inf) for token in ids] for top, ids in zip(tops, right["top_ids"], strict=True)]
    return np.abs(np.subtract(ours, right["top_logprobs"]))


def check(reply, name, case, most=1e-4):
    right = golden(name)["replies"][case]
    assert reply.prompt_tokens == right["prompt_tokens"], case
    assert errors(reply, right).max() <= most, (case, errors(reply, right).max(axis=1))
    assert list(reply.token_ids) == right["tokens"], case


def ask(model, name, case, **options):
    tiny = checkpoints()[name]
    return model.generate(tiny.conversations()[case], **GREEDY, **tiny.options, **options)


def picture_span(folder, name):
    tiny = checkpoints()[name]
    inputs = Processor.from_pretrained(folder)(tiny.conversations()["one picture"], pixels=False, **tiny.options)
    return inputs.placeholders["image"][0]


def features_of(encoder, name, case):
    tiny = checkpoints()[name]
    pictures = [part["image"] for part in parts_of(tiny.conversations()[case], "image")]
    return np.concatenate(encoder.encode(pictures, **tiny.options))


@pytest.mark.parametrize("name", DECODERS)
def test_replies(name, load, exported):
    tiny, model = checkpoints()[name], load(name)
    replies = {case: ask(model, name, case) for case in tiny.conversations()}
    for case, reply in replies.items():
        check(reply, name, case)

    picture = picture_span(exported(name), name)
    assert replies["one picture"].cached_tokens == 0 < replies["one picture"].encoded_tiles
    for case in replies.keys() & {"follow-up", "edited turn"}:
        assert replies[case].encoded_tiles == 0, case
        if case == "follow-up" or tiny.reuses:
            assert replies[case].cached_tokens >= picture.offset + picture.length, case


@pytest.mark.parametrize("name", DECODERS)
def test_chunks_and_batches(name, load, exported):
    """The prefill's first chunk would end inside the first prompt's picture. The batch's prompts differ in length."""
    tiny, picture = checkpoints()[name], picture_span(exported(name), name)
    model, chats = load(name, prefill_tokens=picture.offset + max(picture.length // 2, 2)), tiny.conversations()
    replies = model.batch(list(chats.values()), **GREEDY, **tiny.options, cache=False)
    for case, reply in zip(chats, replies, strict=True):
        check(reply, name, case)


@pytest.mark.parametrize("name", ENCODERS)
def test_features(name, load):
    encoder = load(name)
    for case, right in golden(name)["features"].items():
        rows = features_of(encoder, name, case)
        assert list(rows.shape) == right["shape"], case
        np.testing.assert_allclose(feature_sample(rows), right["sample"], rtol=0, atol=1e-4, err_msg=case)


@pytest.mark.parametrize("runtime", ["python"], indirect=True)
@pytest.mark.parametrize(("dtype", "most"), [("fp16", 0.02), ("q8", 0.15), ("int8", 0.25)])
@pytest.mark.parametrize("name", checkpoints())
def test_smaller_dtypes_stay_close(name, dtype, most, load):
    loaded = load(name, dtype)
    if name in ENCODERS:
        case = "one picture"
        right = np.array(golden(name)["features"][case]["sample"])
        assert np.abs(feature_sample(features_of(loaded, name, case)) - right).mean() <= most * right.std()
        return
    # Replies may part after their first token, so only that is compared.
    found = [errors(ask(loaded, name, case), right)[0, :4] for case, right in golden(name)["replies"].items()]
    assert np.median(found) <= most


@pytest.fixture(scope="module")
def webgpu(playwright):
    browser = launch(playwright, *SOFTWARE_FLAGS)
    runtime = Browser(browser.new_context())
    yield runtime
    runtime.close()
    browser.close()


@pytest.mark.slow
@pytest.mark.parametrize("name", DECODERS)
def test_on_webgpu(name, webgpu, exported):
    """Chromium's software adapter runs the shaders that a real GPU would. Its sines, which RoPE may use, are rough."""
    model = webgpu.model(exported(name), dtype="fp32", device="webgpu")
    for case in ("one picture", "edited turn"):
        check(ask(model, name, case), name, case, 0.01)
    model.dispose()
