"""What the engine does only on a GPU gives the CPU's results, and turns itself off where it would not."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from inlaid import Encoder, InlaidError, Model
from inlaid.core.generation import batch, device_check, recordings
from inlaid.core.generation.candidates import Candidates
from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.features import VisionEncoder
from inlaid.core.generation.state import States
from inlaid.core.host.values import HostFailure, Part
from inlaid.core.pixels import on_device
from inlaid.core.progress import Progress
from inlaid.export import export
from inlaid.native.replays import ReplayingSession
from inlaid.native.sync import run_sync
from support.checkpoints import tiny_smolvlm
from support.conversations import image, noise, png, user
from support.gpus import pretend
from support.tiny import build, checkpoints, golden

GPUS = ["cuda", "webgpu"]
WAYS = [
    {},
    {"min_new_tokens": 9},
    {"repetition_penalty": 1.8},
    {"temperature": 0.9, "seed": 1},
    {"temperature": 0.9, "seed": 2, "top_k": 5},
    {"temperature": 2.0, "seed": 3, "top_k": 0},
    {"logprobs": True},
    {"regex": "[a-c]{3} and then [0-9]+"},
]


@pytest.fixture(scope="module")
def plain(tiny_folder):
    return Model.from_pretrained(tiny_folder, dtype="fp32", device="cpu", cache_bytes=0)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def folder(name):
        root = tmp_path_factory.mktemp(name)
        return export(build(name, root / "checkpoint"), root / "exported", dtypes=["fp32"], progress=False)

    return folder


@pytest.fixture
def load(plain, tiny_folder, monkeypatch):
    monkeypatch.setattr(batch, "WORTH_A_SHORTLIST", 0)
    monkeypatch.setattr(recordings, "LEAST_POSITIONS", 128)

    def loader(gpu, folder=tiny_folder, kind=Model, **options):
        pretend(monkeypatch, gpu)
        return kind.from_pretrained(folder, dtype="fp32", **options)

    return loader


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of methods, by name, from when they are named."""
    counts = Counter()

    def count(*methods):
        for kind, name in methods:
            method = getattr(kind, name)
            monkeypatch.setattr(kind, name, lambda *given, m=method, n=name: counts.update([n]) or m(*given))
        return counts

    return count


def pixels(encoder, picture, **options):
    core, made = encoder._core, []
    (encoding,) = run_sync(core._prepare([picture], {"cache": False, **options}, Progress()))
    while encoding.runs:
        tensor = run_sync(core.vision.pixels([encoding]))
        made.append(run_sync(core.host.read(Part.whole(tensor))).tobytes())
        encoding.runs.popleft()
    return made


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", [name for name, tiny in checkpoints().items() if not tiny.features])
def test_every_architecture_gives_the_tokens_of_torch(gpu, name, exported, load):
    tiny, right, model = checkpoints()[name], golden(name)["replies"], load(gpu, exported(name))
    steps = len(right["one picture"]["tokens"])
    options = {"max_new_tokens": steps, "min_new_tokens": steps, "do_sample": False, **tiny.options}
    replies = model.batch(list(tiny.conversations().values()), **options)
    assert [reply.token_ids for reply in replies] == [right[case]["tokens"] for case in tiny.conversations()]
    assert model.device_notes == []


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("seed", range(3))
def test_requests_that_come_and_go_get_the_tokens_that_they_get_alone(gpu, seed, load, plain):
    chance = random.Random(seed)
    model = load(gpu, **[{}, {"max_batch_size": 6}, {"batch_bytes": 3 << 20}][seed])
    requests = [
        (
            [user(*[png(seed=chance.randrange(4))] * chance.randrange(2), "ab " * chance.choice([1, 20, 90]))],
            chance.choice(WAYS) | {"max_new_tokens": chance.choice([12, 40, 170])},
        )
        for _ in range(24)
    ]
    with ThreadPoolExecutor(20) as threads:
        given = list(threads.map(lambda request: model.generate(request[0], **request[1]).token_ids, requests))
    assert given == [plain.generate(messages, **options).token_ids for messages, options in requests]


def test_later_replies_replay_what_the_first_recorded(load, calls):
    model, counts = load("cuda"), calls((ReplayingSession, "_record"), (ReplayingSession, "_replay"))
    for text in "abc":
        model.generate([user(text)], min_new_tokens=11, max_new_tokens=11)
    assert counts == {"_record": 1, "_replay": 31}  # one of which checks the recording


def test_a_finished_reply_is_kept_apart_from_the_state_that_it_borrowed(load, plain):
    model, first = load("cuda"), [user("One " * 9)]
    model.generate(first, max_new_tokens=5)
    model.generate([user("Something else")], max_new_tokens=60)
    again = model.generate(first, max_new_tokens=20)
    assert again.cached_tokens and again.token_ids == plain.generate(first, max_new_tokens=20).token_ids


def test_recordings_keep_to_their_budget(load):
    model = load("cuda", batch_bytes=1 << 20)
    for length in (10, 200, 500, 1100, 10):
        model.batch([[user("x" * length)]] * 2, max_new_tokens=3)
        states = model._core.scheduler.fast.recordings._states.values()
        assert 0 < sum(tensor.nbytes for state in states for tensor in state.tensors.values()) <= 1 << 19


@pytest.mark.parametrize("fault", ["no memory", "wrong values"])
def test_a_size_that_cannot_be_replayed_runs_plainly(fault, load, plain, monkeypatch, calls):
    model, chat, options = load("cuda"), [user("Hi")], {"max_new_tokens": 20, "min_new_tokens": 20}
    resized, replay = States.resized, ReplayingSession._replay

    def refusing(states, state, positions, *rows):
        if rows and positions >= 128:
            raise HostFailure("runtime", "out of memory")
        return resized(states, state, positions, *rows)

    def zeroing(*given):
        outputs = replay(*given)
        outputs["logits"].value.update_inplace(np.zeros(outputs["logits"].shape, np.float32))
        return outputs

    spoiled = (States, "resized", refusing) if fault == "no memory" else (ReplayingSession, "_replay", zeroing)
    monkeypatch.setattr(*spoiled)
    counts = calls((ReplayingSession, "repeat"))
    for _ in range(2):
        assert model.generate(chat, **options).token_ids == plain.generate(chat, **options).token_ids
    assert counts["repeat"] == (fault == "wrong values")


def test_pixels_that_a_processor_has_cached_are_used_on_cuda(load, plain):
    model, named = load("cuda"), {"type": "image", "uuid": "mine"}
    model.processor([user(named | {"image": png()})])
    assert model.generate([user(named)], max_new_tokens=5).text == plain.generate([user(png())], max_new_tokens=5).text


def test_only_a_shortlist_is_read_unless_a_reply_needs_more(load, calls):
    model, counts = load("cuda"), calls((Decoder, "last"))
    model.generate([user("Hi")], min_new_tokens=9, max_new_tokens=9, temperature=0.7, top_k=20)
    assert counts["last"] == 1  # after the prompt
    model.generate([user("Ho")], min_new_tokens=9, max_new_tokens=9, logprobs=True)
    assert counts["last"] == 10


@pytest.mark.parametrize("spoiled", [0.0, np.nan], ids=["ties", "not a number"])
def test_a_shortlist_that_might_leave_out_a_winner_is_not_used(load, spoiled):
    candidates, logits = Candidates(load("cuda")._core.decoder), np.zeros((2, 1, 300), np.float32)
    logits[0], logits[1, 0, 7] = np.arange(300), spoiled
    assert run_sync(candidates.shortlisted(logits[:1], 1)).argmax() == 299
    assert run_sync(candidates.shortlisted(logits, 1)) is None


def test_a_step_that_was_guessed_right_is_not_run_again(load, calls):
    model, counts = load("webgpu"), calls((Decoder, "run"), (Decoder, "embed_on_device"))
    model.generate([user("Hi")], min_new_tokens=12, max_new_tokens=12)
    assert counts == {"run": 12, "embed_on_device": 10}
    model.generate([user("Ho")], min_new_tokens=12, max_new_tokens=12, temperature=1)
    assert counts == {"run": 24, "embed_on_device": 10}


def test_a_wrong_guess_changes_nothing(load, plain, calls):
    chat, options = [user("Hi")], {"max_new_tokens": 30, "no_repeat_ngram_size": 1}
    expected, model, counts = plain.generate(chat, **options).token_ids, load("webgpu"), calls((Decoder, "run"))
    assert model.generate(chat, **options).token_ids == expected
    assert counts["run"] > len(expected)


@pytest.mark.parametrize("gpu", GPUS)
def test_waiting_requests_share_a_run_of_the_encoder(gpu, load, plain, monkeypatch):
    chats = [[user(png(seed=seed), "What?")] for seed in range(6)]
    expected = [plain.generate(chat, max_new_tokens=8, do_image_splitting=False).token_ids for chat in chats]
    model, sizes, all_in = load(gpu), [], threading.Event()
    scheduler, made = model._core.scheduler, VisionEncoder.pixels
    take, submit = scheduler._take_arrivals, scheduler.submit
    monkeypatch.setattr(scheduler, "_take_arrivals", lambda: all_in.wait(60) and take())
    monkeypatch.setattr(scheduler, "submit", lambda job: submit(job) or len(scheduler._arrivals) < 6 or all_in.set())
    monkeypatch.setattr(VisionEncoder, "pixels", lambda self, own: sizes.append(len(own)) or made(self, own))
    replies = model.batch(chats, max_new_tokens=8, do_image_splitting=False)
    assert sizes == [6]
    assert [(reply.token_ids, reply.encoded_tiles) for reply in replies] == [(tokens, 1) for tokens in expected]


@pytest.mark.parametrize("name", checkpoints())
def test_pixels_that_are_made_on_the_device_are_the_same_bytes(name, exported, load):
    encoder, options = load("cuda", exported(name), Encoder), checkpoints()[name].options
    assert encoder._core.vision.resizes_on_device
    for size in (7, 5), (64, 64), (333, 97), (130, 900), (2100, 1500):
        made = []
        for encoder._core.vision.resizes_on_device in (True, False):
            made.append(pixels(encoder, image(noise(*size)), **options))
        assert made[0] == made[1], size


def forgets_its_inputs(monkeypatch):
    replay, first = ReplayingSession._replay, {}
    monkeypatch.setattr(
        ReplayingSession, "_replay", lambda self, own, feeds: replay(self, own, first.setdefault(own.options, feeds))
    )


def writes_over_other_tensors(monkeypatch):
    """As a replay would if its scratch memory had gone back to an arena that other graphs share."""
    made, start, replay = [], Decoder.__init__, ReplayingSession._replay

    def noting(decoder, *given):
        start(decoder, *given)
        pad = decoder.states._pad

        async def padding(*given):
            tensors = await pad(*given)
            made.extend(tensor for tensor in tensors.values() if tensor.shape[2] == 8)
            return tensors

        decoder.states._pad = padding

    def scribbling(*given):
        for tensor in made:
            tensor.value.update_inplace(np.ones(tensor.shape, tensor.dtype))
        return replay(*given)

    monkeypatch.setattr(Decoder, "__init__", noting)
    monkeypatch.setattr(ReplayingSession, "_replay", scribbling)


def cannot_record(monkeypatch):
    monkeypatch.setattr(ReplayingSession, "_record", lambda *_: 1 / 0)


def chooses_the_worst(monkeypatch):
    run = Candidates._run
    monkeypatch.setattr(Candidates, "_run", lambda self, step, logits, **feeds: run(self, step, -logits, **feeds))


def rounds_pixels_badly(monkeypatch):
    table = on_device._table
    monkeypatch.setattr(on_device, "_table", lambda normal: np.nextafter(table(normal), 9))


@pytest.mark.parametrize(
    ("gpu", "fault", "instead"),
    [
        ("cuda", forgets_its_inputs, "steps are not recorded"),
        ("cuda", writes_over_other_tensors, "steps are not recorded"),
        ("cuda", cannot_record, "steps are not recorded"),
        ("cuda", chooses_the_worst, "all logits are read"),
        ("cuda", rounds_pixels_badly, "pictures are resized on the CPU"),
        ("webgpu", chooses_the_worst, "steps wait for their tokens"),
    ],
)
def test_a_fast_path_that_is_wrong_is_turned_off(gpu, fault, instead, load, plain, monkeypatch):
    chats = [[user(png(), "One")], [user("Two")]]
    expected = [reply.token_ids for reply in plain.batch(chats, max_new_tokens=9)]
    fault(monkeypatch)
    model = load(gpu)
    assert [note.partition(",")[0] for note in model.device_notes] == [f"{gpu}: {instead}"]
    assert [reply.token_ids for reply in model.batch(chats, max_new_tokens=9)] == expected


def test_a_graph_that_cannot_be_recorded_runs_plainly(load, monkeypatch):
    monkeypatch.setattr(ReplayingSession, "__init__", lambda *_: 1 / 0)
    model = load("cuda")
    assert not model._core.scheduler.fast.recordings and model.generate([user("Hi")], max_new_tokens=3).token_ids


def test_a_device_with_wrong_attention_opens_no_weights(load, monkeypatch, calls):
    right, counts = device_check._right_answer, calls((Model._kind, "__init__"))
    monkeypatch.setattr(device_check, "_right_answer", lambda *given: right(*given) + 0.02)
    with pytest.raises(InlaidError, match="known answer wrong"):
        load("cuda")
    assert not counts


def test_many_layers_move_in_few_runs(load, tmp_path, calls):
    checkpoint = tiny_smolvlm(tmp_path / "checkpoint", text_config={"num_hidden_layers": 13})
    folder, chats = export(checkpoint, tmp_path / "out", dtypes=["fp32"], progress=False), [[user("a")], [user("bc")]]
    expected = [
        Model.from_pretrained(folder, device="cpu").generate(chat, max_new_tokens=9).token_ids for chat in chats
    ]
    model = load("cuda", folder)
    assert [reply.token_ids for reply in model.batch(chats, max_new_tokens=9)] == expected
    states, counts = model._core.decoder.states, calls((type(model._core.host), "run"))
    run_sync(states.resized(model._core.decoder.empty, 9))
    assert counts["run"] == 4  # for 26 tensors
