"""Many requests on one model, in float32, where neither a batch nor a cache changes a token."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from inlaid import InlaidError, Model
from inlaid.core.generation.batch import Batch
from inlaid.core.generation.decoder import Decoder
from inlaid.core.generation.features import VisionEncoder
from inlaid.core.host.values import HostFailure
from support.conversations import assistant, png, refusal, user
from support.paths import ROOT

PICTURES = [png(seed=seed) for seed in range(3)]
TOKEN_BYTES = 512  # of the tiny model's keys and values
ENDLESS = {"min_new_tokens": 3000, "max_new_tokens": 3000}

CONCURRENTLY = """(model, requests) => Promise.all(requests.map(async ({ messages, options, delay, leaveAfter }) => {
    await new Promise((resolve) => setTimeout(resolve, delay));
    const stream = model.stream(messages, options);
    let pieces = 0;
    if (leaveAfter === null) return (await stream.reply).tokenIds;
    for await (const piece of stream) if (++pieces > leaveAfter) break;
    return null;
}))"""


@pytest.fixture(scope="module")
def alone(tiny_folder):
    return Model.from_pretrained(tiny_folder, dtype="fp32", cache_bytes=0)


@pytest.fixture
def model(tiny_folder):
    return Model.from_pretrained(tiny_folder, dtype="fp32")


@pytest.fixture
def steps(monkeypatch):
    """The number of sequences in each decoding step."""
    sizes, step = [], Batch.step
    monkeypatch.setattr(Batch, "step", lambda batch: sizes.append(len(batch.sequences)) or step(batch))
    return sizes


def random_requests(chance):
    def words():
        return "".join(chance.choices("abc de", k=chance.choice([2, 20, 150])))

    chats, requests = [[]], []
    for _ in range(14):
        earlier = chance.choice(chats)
        parts = [*chance.sample(PICTURES, chance.choice([0, 0, 1, 2])), words()]
        messages = [*earlier, user(*parts)] if chance.random() < 0.8 or not earlier else earlier[:-1]
        chats.append([*messages, assistant(words())])
        options = {"max_new_tokens": chance.choice([1, 2, 9, 30, 140])}
        if chance.random() < 0.4:
            options |= {"temperature": 0.8, "seed": chance.randrange(100)}
        leave_after = chance.choice([None, None, None, 0, 5])
        requests.append(
            {"messages": messages, "options": options, "delay": chance.randrange(60), "leaveAfter": leave_after}
        )
    return requests


def in_threads(model, requests):
    def ask(request):
        time.sleep(request["delay"] / 1000)
        with model.stream(request["messages"], **request["options"]) as stream:
            if request["leaveAfter"] is None:
                return stream.reply.token_ids
            list(zip(range(request["leaveAfter"]), stream, strict=False))
            return None

    with ThreadPoolExecutor(len(requests)) as threads:
        return list(threads.map(ask, requests))


@pytest.mark.parametrize("seed", range(4))
def test_every_request_gets_the_tokens_that_it_gets_alone(runtime, tiny_folder, alone, seed):
    chance = random.Random(seed)
    requests = random_requests(chance)
    budgets = [
        {},
        {"max_batch_size": 3, "cache_bytes": 0},
        {"batch_bytes": 1500 * TOKEN_BYTES},
        {"kv_cache_bytes": 200_000},
    ]
    model = runtime.model(tiny_folder, dtype="fp32", prefill_tokens=chance.choice([7, 64, 512]), **budgets[seed])
    if runtime.name == "python":
        given = in_threads(model, requests)
    else:
        given = runtime.run(CONCURRENTLY, model, requests)
        model.dispose()
    for request, tokens in zip(requests, given, strict=True):
        if request["leaveAfter"] is None:
            assert tokens == alone.generate(request["messages"], **request["options"]).token_ids


@pytest.mark.parametrize("stored", [False, True], ids=["batched", "format 1, one by one"])
def test_a_batch_gives_what_generate_gives(runtime, tiny_folder, stored):
    folder = ROOT / "tests/data/format-1" if stored else tiny_folder
    chats = [[user(*PICTURES[: n % 3], "Tell me" + " more" * n)] for n in range(7)]
    model, single = runtime.model(folder, dtype="fp32", max_batch_size=3), Model.from_pretrained(folder, dtype="fp32")
    replies = model.batch(chats, max_new_tokens=10)
    assert [(r.token_ids, r.text) for r in replies] == [
        (r.token_ids, r.text) for r in (single.generate(chat, max_new_tokens=10) for chat in chats)
    ]
    assert sum(reply.encoded_tiles for reply in replies) == 10
    assert refusal("not_an_image", model.batch, [chats[0], [user(b"text")]]).details["conversation"] == 1


def test_streams_that_nobody_reads_run_together_and_hold_nobody_up(model, alone, steps):
    unread = [model.stream([user("x" * n)], **ENDLESS) for n in range(1, 4)]
    reply = model.generate([user(PICTURES[0], "Hi")], max_new_tokens=20)
    assert max(steps) == 4 and not any(stream._sequence.done for stream in unread)
    assert reply.token_ids == alone.generate([user(PICTURES[0], "Hi")], max_new_tokens=20).token_ids


def test_a_short_reply_overtakes_a_long_one_in_javascript(javascript, tiny_folder):
    source = """async (model, messages) => {
        const controller = new AbortController();
        const long = model.generate(messages, { minNewTokens: 4000, maxNewTokens: 4000, signal: controller.signal });
        const first = await Promise.race([long, model.generate(messages, { maxNewTokens: 3 })]);
        controller.abort();
        return first.tokenIds.length;
    }"""
    assert javascript.run(source, javascript.model(tiny_folder), [user("Hi")]) == 3


def test_a_reply_goes_on_between_the_pieces_of_a_long_prompt(tiny_folder, monkeypatch):
    model, runs, run = Model.from_pretrained(tiny_folder, prefill_tokens=100), [], Decoder.run
    advance = VisionEncoder.advance
    with model.stream([user("Hi")], **ENDLESS) as running:
        next(running)
        monkeypatch.setattr(VisionEncoder, "advance", lambda *given: runs.append("piece") or advance(*given))
        monkeypatch.setattr(
            Decoder,
            "run",
            lambda self, feeds, *rest: (
                runs.append("piece" if feeds["inputs_embeds"].shape[1] > 1 else "token") or run(self, feeds, *rest)
            ),
        )
        model.generate([user(PICTURES[0], "x" * 650)], max_new_tokens=1)
    assert runs.count("piece") >= 12 and "piece piece" not in " ".join(runs)


@pytest.mark.parametrize(("budget", "most"), [({"max_batch_size": 2}, 2), ({"batch_bytes": 1100 * TOKEN_BYTES}, 3)])
def test_admission_keeps_to_the_budget(tiny_folder, steps, budget, most):
    model = Model.from_pretrained(tiny_folder, dtype="fp32", **budget)
    model.batch([[user(str(n))] for n in range(7)], min_new_tokens=300, max_new_tokens=300)
    assert max(steps) == most


def test_a_request_above_the_budget_runs_alone(tiny_folder, steps):
    replies = Model.from_pretrained(tiny_folder, batch_bytes=1).batch([[user("a")], [user("b")]], max_new_tokens=5)
    assert [len(reply.token_ids) for reply in replies] == [5, 5] and max(steps) == 1


def test_two_requests_for_one_picture_encode_it_once_even_with_no_cache(tiny_folder, monkeypatch):
    model, both_in, advance = (
        Model.from_pretrained(tiny_folder, cache_bytes=0),
        threading.Event(),
        VisionEncoder.advance,
    )
    submitted, submit = [], model._core.scheduler.submit

    def count(*jobs):
        submit(*jobs)
        submitted.append(jobs)
        if len(submitted) == 2:
            both_in.set()

    monkeypatch.setattr(model._core.scheduler, "submit", count)
    monkeypatch.setattr(VisionEncoder, "advance", lambda *given: both_in.wait(60) and advance(*given))
    replies = model.batch([[user(PICTURES[0], "One")], [user("Two", PICTURES[0])]], max_new_tokens=1)
    assert sum(reply.encoded_tiles for reply in replies) == 5


def test_a_prompt_goes_on_from_one_that_is_still_running(model, alone):
    with model.stream([user("x" * 300, "One")], **ENDLESS) as running:
        next(running)
        reply = model.generate([user("x" * 300, "Two")], max_new_tokens=8)
        assert model.generate([user("x" * 300)], max_new_tokens=1, cache_salt="another").cached_tokens == 0
    assert reply.cached_tokens > 300
    assert reply.token_ids == alone.generate([user("x" * 300, "Two")], max_new_tokens=8).token_ids


@pytest.mark.parametrize("size", [2, 32])
def test_samples_share_one_prefill(tiny_folder, alone, size):
    model, messages = Model.from_pretrained(tiny_folder, dtype="fp32", max_batch_size=size), [user(PICTURES[0], "Hi")]
    options = {"temperature": 1, "max_new_tokens": 12, "cache": False}
    replies = [stream.reply for stream in model.samples(messages, 4, seed=5, **options)]
    assert [r.token_ids for r in replies] == [
        alone.generate(messages, seed=5 + n, **options).token_ids for n in range(4)
    ]
    assert [reply.prompt_tokens - reply.cached_tokens for reply in replies] == [replies[0].prompt_tokens, 0, 0, 0]


def test_a_step_that_fails_is_the_failure_of_one_request(model, alone, monkeypatch):
    run = Decoder.run

    async def failing(self, feeds, state, room):
        if max(state.lengths) >= 420:
            raise HostFailure("runtime", "out of memory")
        return await run(self, feeds, state, room)

    options = {"min_new_tokens": 300, "max_new_tokens": 300}
    expected = [alone.generate([user(text)], **options).token_ids for text in "ab"]
    monkeypatch.setattr(Decoder, "run", failing)
    *good, bad = [model.stream([user(text)], **options) for text in ("a", "b", "x" * 380)]
    with pytest.raises(InlaidError, match="out of memory"):
        list(bad)
    assert [stream.reply.token_ids for stream in good] == expected


def test_features_that_are_not_finite_spoil_only_their_own_reply(model, alone):
    options = {"min_new_tokens": 200, "max_new_tokens": 200}
    good = model.stream([user("Hi")], **options)
    poison = {"type": "image_embeds", "image_embeds": np.full((4, 64), np.nan, np.float32)}
    with pytest.raises(InlaidError, match="not finite"):
        model.generate([user(poison, "Hi")], do_image_splitting=False)
    assert good.reply.token_ids == alone.generate([user("Hi")], **options).token_ids


def test_a_callback_runs_on_its_callers_thread_and_may_block(model):
    threads = set()

    def on_progress(_):
        threads.add(threading.current_thread())
        model.generate([user("Meanwhile")], max_new_tokens=2)

    model.generate([user(PICTURES[0])], max_new_tokens=2, on_progress=on_progress)
    assert threads == {threading.current_thread()}
