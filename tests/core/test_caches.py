"""Nothing is computed twice, and a cache never changes a result."""

import random
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from unittest import mock

import numpy as np
import pytest

from inlaid import Model, Processor
from inlaid.native import pictures
from support.conversations import assert_same, image, noise, png, refusal, user

POOL = [png(40 + 17 * n, 150 - 13 * n, n) for n in range(8)]


def random_request(draw):
    messages = [user(*draw.choices(POOL, k=draw.randrange(4)), draw.choice(["a", "b c"]))]
    return messages, draw.choice([{}, {"max_image_tokens": 4}, {"resample": 2}, {"image_mean": 0.25}])


def test_cached_equals_uncached_while_entries_are_evicted(runtime, tiny_folder):
    cached, uncached = (runtime.processor(tiny_folder, cache_bytes=size) for size in (250_000, 0))
    draw, hits = random.Random(0), []
    for _ in range(60):
        messages, options = random_request(draw)
        ours, theirs = cached(messages, **options), uncached(messages, **options)
        assert_same(ours, theirs)
        assert (ours.hashes, ours.placeholders) == (theirs.hashes, theirs.placeholders)
        assert cached.count(messages, **options) == ours["input_ids"].shape[1]
        assert not any(theirs.cached.get("image", []))
        assert cached.cache_size <= 250_000
        hits += ours.cached.get("image", [])
    assert 10 < sum(hits) < len(hits) - 30
    assert uncached.cache_size == 0


@pytest.fixture
def decodes():
    with mock.patch.object(pictures, "decode", wraps=pictures.decode) as spy:
        yield spy


def test_only_misses_are_decoded_and_twins_once(tiny_folder, decodes):
    processor = Processor.from_pretrained(tiny_folder)
    processor.count([user(*POOL)])
    assert decodes.call_count == 0
    processor([user(POOL[0], bytearray(POOL[0]))])
    assert decodes.call_count == 1
    assert processor([user(POOL[1], POOL[0], POOL[2])]).cached["image"] == [False, True, False]
    assert decodes.call_count == 3


def test_changing_what_went_in_or_came_out_cannot_corrupt_the_cache(tiny_folder):
    processor, grey = Processor.from_pretrained(tiny_folder), noise(64, 64)[:, :, 0].copy()
    original = grey.copy()
    first = processor([user(grey)], max_image_tokens=4)  # which resizes nothing
    expected = {name: value.copy() for name, value in first.items()}
    grey[:] = 0
    for value in first.values():
        value[:] = 7
    again = processor([user(original)], max_image_tokens=4)
    assert again.cached["image"] == [True]
    assert_same(again, expected)
    assert processor([user(grey)], max_image_tokens=4).cached["image"] == [False]


def test_threads_may_share_a_processor(tiny_folder):
    shared, alone = (Processor.from_pretrained(tiny_folder, cache_bytes=size) for size in (250_000, 0))
    requests = [random_request(random.Random(seed)) for seed in range(120)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda request: shared(request[0], **request[1]), requests))
    for (messages, options), result in zip(requests, results, strict=True):
        assert_same(result, alone(messages, **options))


@pytest.mark.parametrize("owned", [False, True])
def test_a_processor_goes_to_another_process_with_its_limits(tiny_folder, monkeypatch, owned):
    monkeypatch.chdir(tiny_folder.parent)
    loaded = (Model if owned else Processor).from_pretrained(tiny_folder.name, limits={"items": 1})
    processor, messages = loaded.processor if owned else loaded, [user(POOL[0], "Hi")]
    expected = processor(messages)
    monkeypatch.undo()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        inputs = pool.submit(processor, messages).result()
        assert pool.submit(processor, [user(*POOL[:2])]).exception().details["limit"] == "items"
    assert_same(inputs, expected)
    assert (inputs.hashes, inputs.cached) == (expected.hashes, {"image": [False]})


def test_overlapping_calls_in_javascript(javascript, tiny_folder):
    source = """(processor, requests) => Promise.all(
        requests.map(([messages, options]) => processor.process(messages, options).then((inputs) => inputs.tensors)))"""
    requests = [random_request(random.Random(seed)) for seed in range(20)]
    alone = Processor.from_pretrained(tiny_folder)
    for (messages, options), result in zip(
        requests, javascript.run(source, javascript.processor(tiny_folder), requests), strict=True
    ):
        assert_same(result, alone(messages, **options))


def test_a_blob_is_read_once_and_known_again_only_in_its_own_scope(javascript, tiny_folder):
    source = """async (processor, first, second) => {
        const [one, other] = [new Blob([first]), new Blob([second])];
        const ask = async (image, options) => {
            const before = await processor.cacheSize();
            const messages = [{ role: "user", content: [{ type: "image", image }] }];
            const { hashes } = await processor.process(messages, { pixels: false, ...options });
            return [hashes.image[0], (await processor.cacheSize()) > before];
        };
        const calls = [[one], [one], [other], [one, { cache: false }], [one, { cacheSalt: "x" }], [one]];
        const results = [];
        for (const call of calls) results.push(await ask(...call));
        return results;
    }"""
    one, other = Processor.from_pretrained(tiny_folder)([user(POOL[0], POOL[1])]).hashes["image"]
    hashes, noted = zip(*javascript.run(source, javascript.processor(tiny_folder), POOL[0], POOL[1]), strict=True)
    assert hashes == (one, one, other, one, one, one)
    assert noted == (True, False, True, False, True, False)


def test_a_uuid_alone_hits_or_lists_what_to_send_again(tiny):
    full = tiny([user(image(POOL[0], uuid="first"))])
    assert full.hashes["image"] == ["first"]
    assert_same(tiny([user(image(None, uuid="first"))]), full)

    error = refusal("uuid_miss", tiny, [user(image(None, uuid="x"), image(None, uuid="first"), image(None, uuid="y"))])
    assert [entry["uuid"] for entry in error.details["missing"]] == ["x", "y"]
    refusal("uuid_miss", tiny, [user(image(None, uuid="first"))], image_seq_len=4, resample=3)


def test_a_uuid_never_serves_its_old_content(tiny):
    tiny([user(image(POOL[0], uuid="same"))])
    expected = tiny([user(POOL[5])])
    assert_same(tiny([user(image(POOL[5], uuid="same"))]), expected)
    assert_same(tiny([user(image(None, uuid="same"))]), expected)
    refusal("not_an_image", tiny, [user(image(b"broken", uuid="same"))])
    refusal("uuid_miss", tiny, [user(image(None, uuid="same"))])


def test_a_uuid_cannot_pass_for_a_digest(tiny):
    expected = tiny([user(POOL[1])])
    (digest,) = expected.hashes["image"]
    refusal("uuid_miss", tiny, [user(image(None, uuid=digest))])
    assert tiny([user(image(POOL[2], uuid=digest))]).hashes["image"] != [digest]
    assert_same(tiny([user(POOL[1])]), expected)


def test_salts_share_nothing_and_a_call_can_leave_no_trace(runtime, tiny_folder):
    processor = runtime.processor(tiny_folder)
    processor([user(image(POOL[0], uuid="mine"))], cache=False)
    assert processor.cache_size == 0
    processor([user(image(POOL[0], uuid="mine"))], cache_salt="one")
    refusal("uuid_miss", processor, [user(image(None, uuid="mine"))], cache_salt="two")
    assert processor([user(POOL[0])], cache_salt="two").cached["image"] == [False]


def test_one_buffer_in_two_shapes_is_two_pictures(tiny):
    pixels = noise(120, 80)
    sources = [image(pixels), image(pixels.reshape(120, 80, 3)), image(pixels.reshape(3, 80, 120), layout="CHW")]
    inputs = tiny([user(*sources)])
    assert len(set(inputs.hashes["image"])) == 3
    first, *others = (item["pixel_values"] for item in inputs.per_item["image"])
    assert not any(np.array_equal(first, other) for other in others)


def test_hashes_are_the_same_in_every_runtime(runtimes, tiny_folder):
    options = [{}, {"max_image_tokens": 4}, {"rescale_factor": 1.0}, {"size": {"longest_edge": 64}}]
    hashes = []
    for runtime in runtimes.values():
        processor = runtime.processor(tiny_folder)
        hashes.append(
            [h for given in options for h in processor([user(POOL[0], noise(9, 9))], **given).hashes["image"]]
        )
    assert hashes[0] == hashes[1] == hashes[2]
    assert len(set(hashes[0])) == 8
