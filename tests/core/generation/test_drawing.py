"""`model.draw`, against what transformers on torch drew with the same weights."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Event

import numpy as np
import pytest

from inlaid import InlaidError, InputError, Model
from inlaid.core.generation.drawing import Drawing
from inlaid.core.reply.sampling import Sampler
from inlaid.export import export
from support.golden_drawing import FILE, PROMPT, SCALE
from support.stand_ins import make
from support.tiny import build, checkpoints, collected, golden

RIGHT = json.loads(FILE.read_text(encoding="utf-8"))
GREEDY = {"do_sample": False, "guidance_scale": SCALE}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @cache
    def folder(name):
        root = tmp_path_factory.mktemp(name)
        if name == "published":
            return make(collected("PUBLISHED")["janus"], root)
        return export(build(name, root / "checkpoint"), root / "out", dtypes=["fp32", "int8", "fp16"], progress=False)

    return folder


@pytest.fixture(scope="module")
def model(folder_of):
    return Model.from_pretrained(folder_of("janus"), dtype="fp32")


@pytest.fixture
def logits(monkeypatch):
    """Those that tokens are chosen from."""
    seen, choose = [], Sampler.choose

    def recording(sampler, values, *rest):
        seen.append(values)
        return choose(sampler, values, *rest)

    monkeypatch.setattr(Sampler, "choose", recording)
    return seen


def draw(runtime, model, *prompt, **options):
    if runtime.name == "python":
        picture = model.draw(*prompt, **options)
        assert picture.mode == "RGB"
        return np.asarray(picture, int)
    names = {"do_sample": "doSample", "guidance_scale": "guidanceScale"}
    drawn = model.draw(*prompt, **{names.get(name, name): value for name, value in options.items()})
    rgba = np.frombuffer(drawn["data"], np.uint8).reshape(drawn["height"], drawn["width"], 4)
    assert (rgba[..., 3] == 255).all()
    return rgba[..., :3].astype(int)


@pytest.mark.parametrize("name", ["janus", "published"])
def test_the_picture_is_that_of_transformers(runtime, folder_of, model, name):
    loaded = runtime.model(folder_of(name), dtype="fp32")
    errors = np.abs(draw(runtime, loaded, PROMPT, **GREEDY) - RIGHT["pixels"])
    assert errors.max() <= 1 and errors.mean() < 0.02
    assert np.abs(draw(runtime, loaded, PROMPT, seed=7) - np.asarray(model.draw(PROMPT, seed=7))).max() <= 1
    with pytest.raises(InputError, match="guidance_scale"):
        draw(runtime, loaded, PROMPT, guidance_scale=0)


@pytest.mark.parametrize("name", ["janus", "janus-deepseek", "published"])
@pytest.mark.parametrize("chunk", [5, 512])
def test_the_guided_logits_are_those_of_transformers(folder_of, logits, name, chunk):
    Model.from_pretrained(folder_of(name), dtype="fp32", prefill_tokens=chunk).draw(PROMPT, **GREEDY)
    np.testing.assert_allclose(logits, RIGHT["logits"], atol=1e-4)


@pytest.mark.parametrize(("dtype", "most"), [("fp16", 0.02), ("int8", 0.3)])
def test_smaller_dtypes_stay_close(folder_of, logits, dtype, most):
    Model.from_pretrained(folder_of("janus"), dtype=dtype).draw(PROMPT, **GREEDY)
    assert np.abs(logits[0] - RIGHT["logits"][0]).mean() < most * np.std(RIGHT["logits"][0])


def test_a_scale_of_one_is_no_guidance(model, logits):
    for scale in (1, 2):
        model.draw(PROMPT, do_sample=False, guidance_scale=scale)
    plain, doubled = logits[0], logits[len(RIGHT["tokens"])]
    np.testing.assert_allclose(plain + (SCALE - 1) * (doubled - plain), RIGHT["logits"][0], atol=1e-4)


def test_it_samples_unless_told_not_to(model):
    pictures = [model.draw(PROMPT, seed=seed).tobytes() for seed in (1, 1, 2)]
    assert pictures[0] == pictures[1] != pictures[2]


def test_a_chat_is_answered_while_a_picture_is_drawn(model, monkeypatch):
    """The drawing is given pieces of work that do nothing until the chat has its reply."""
    began, answered, work = Event(), Event(), Drawing.work

    async def stalling(job, others):
        began.set()
        return answered.is_set() and await work(job, others)

    monkeypatch.setattr(Drawing, "work", stalling)
    with ThreadPoolExecutor() as pool:
        pictures = [pool.submit(model.draw, PROMPT, **GREEDY) for _ in range(2)]
        try:
            assert began.wait(60)
            chat = pool.submit(model.generate, checkpoints()["janus"].conversations()["one picture"], max_new_tokens=3)
            assert chat.result(60).token_ids == golden("janus")["replies"]["one picture"]["tokens"][:3]
        finally:
            answered.set()
    for picture in pictures:
        assert np.abs(np.asarray(picture.result(), int) - RIGHT["pixels"]).max() <= 1


def test_progress_and_cancelling(model):
    events, cancel = [], Event()
    model.draw(PROMPT, on_progress=events.append)
    assert [(e["done"], e["total"]) for e in events if e["stage"] == "draw"] == [(n, 16) for n in range(1, 17)]
    with pytest.raises(InlaidError, match="cancelled"):
        model.draw(PROMPT, cancel=cancel, on_progress=lambda event: event["stage"] == "draw" and cancel.set())


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [(None, {}, "prompt"), (PROMPT, {"max_new_tokens": 3}, "max_new_tokens"), ("x" * 4080, {}, "4,?081")],
)
def test_mistakes(model, prompt, options, message):
    with pytest.raises(InputError, match=message):
        model.draw(prompt, **options)


def test_a_model_that_cannot_draw(runtime, tiny_folder):
    with pytest.raises(InputError, match="cannot draw"):
        runtime.model(tiny_folder).draw(PROMPT)
