"""The generation loop, on a tiny model in float32, where caching changes no token."""

import threading

import numpy as np
import pytest

from inlaid import Encoder, InlaidError, Model
from inlaid.export import export
from support.checkpoints import tiny_llava
from support.conversations import assistant, image, png, refusal, user, variant

RED, BLUE = png(seed=1), png(seed=2)
SHORT = {"max_new_tokens": 12}


@pytest.fixture(scope="module")
def uncached(tiny_folder):
    return Model.from_pretrained(tiny_folder, dtype="fp32", cache_bytes=0)


@pytest.fixture
def model(runtime, tiny_folder):
    return runtime.model(tiny_folder, dtype="fp32")


def test_every_runtime_writes_the_same_tokens(model, uncached):
    messages = [user(RED, "Hi", BLUE, "x" * 700)]  # longer than one run of the prefill
    sampled = {"temperature": 0.9, "top_k": 40, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 3}
    for options in ({}, sampled):
        ours, theirs = model.generate(messages, **SHORT, **options), uncached.generate(messages, **SHORT, **options)
        assert (ours.token_ids, ours.text, ours.finish_reason) == (theirs.token_ids, theirs.text, "length")


def test_sampling_options(uncached):
    def tokens(**options):
        return uncached.generate([user("Hi")], max_new_tokens=20, **options).token_ids

    greedy = tokens()
    assert tokens(temperature=1, seed=1) == tokens(temperature=1, seed=1) != tokens(temperature=1, seed=2)
    for narrow in (
        {"temperature": 0},
        {"top_k": 1},
        {"top_p": 0},
        {"min_p": 1},
        {"temperature": 2, "do_sample": False},
    ):
        assert tokens(**narrow) == greedy
    assert len(set(tokens(presence_penalty=2, frequency_penalty=2, repetition_penalty=100))) == 20


def test_a_follow_up_encodes_nothing_and_prefills_only_what_is_new(model, uncached):
    messages = [user(RED, "One")]
    first = model.generate(messages, **SHORT)
    messages += [assistant("Fine"), user("Two")]
    second = model.generate(messages, **SHORT)
    messages += [assistant("Good"), user(BLUE, "Three")]
    third = model.generate(messages, **SHORT)
    assert [reply.encoded_tiles for reply in (first, second, third)] == [5, 0, 5]
    assert second.cached_tokens >= first.prompt_tokens and third.cached_tokens >= second.prompt_tokens
    assert third.token_ids == uncached.generate(messages, **SHORT).token_ids


def test_edited_history_and_a_swapped_picture(model, uncached):
    original = model.generate([user("Look: ", RED, "What is it?")], **SHORT)
    offset = model.processor([user("Look: ", RED)]).placeholders["image"][0].offset

    edited, swapped = [user("Look: ", RED, "Who is it?")], [user("Look: ", BLUE, "What is it?")]
    replies = [model.generate(messages, **SHORT) for messages in (edited, swapped)]
    assert [reply.token_ids for reply in replies] == [
        uncached.generate(m, **SHORT).token_ids for m in (edited, swapped)
    ]
    assert replies[1].token_ids != original.token_ids
    assert replies[0].encoded_tiles == 0 and offset + 20 < replies[0].cached_tokens < replies[0].prompt_tokens - 5
    assert replies[1].cached_tokens == offset + 2  # up to its first feature

    again = model.generate([user("Look: ", RED, "What is it?")], **SHORT)
    assert (again.token_ids, again.cached_tokens) == (original.token_ids, original.prompt_tokens - 1)
    assert model.generate(edited, **SHORT, cache_salt="another").cached_tokens == 0
    assert model.generate(edited, **SHORT, image_mean=0.1).encoded_tiles == 5


def test_stop_tokens_and_strings(model):
    messages = [user(RED, "Hi")]
    whole = model.generate(messages, max_new_tokens=60)
    stop = whole.text[9:12]
    stopped = model.generate(messages, max_new_tokens=60, stop=["never written", stop])
    assert (stopped.text, stopped.finish_reason) == (whole.text[: whole.text.index(stop)], "stop")
    end = whole.token_ids[4]
    ended = model.generate(messages, max_new_tokens=60, stop_token_ids=[end])
    assert ended.token_ids == whole.token_ids[: whole.token_ids.index(end) + 1]
    assert len(model.generate(messages, max_new_tokens=9, min_new_tokens=9, stop_token_ids=[end]).token_ids) == 9
    refusal("invalid_option", model.generate, messages, stop=[""])


def test_the_generation_config_gives_the_end_token_and_the_defaults(tiny_folder, uncached, tmp_path):
    tokens = uncached.generate([user("Hi")], **SHORT).token_ids
    folder = variant(tiny_folder, tmp_path / "ends", generation_config={"eos_token_id": [tokens[0]]})
    assert Model.from_pretrained(folder, dtype="fp32").generate([user("Hi")]).token_ids == tokens[:1]
    folder = variant(tiny_folder, tmp_path / "samples", generation_config={"do_sample": True, "temperature": 5})
    assert Model.from_pretrained(folder, dtype="fp32").generate([user("Hi")], **SHORT, seed=0).token_ids != tokens


def test_a_reply_stops_at_the_end_of_the_context(uncached):
    reply = uncached.generate([user("x" * 4060)], max_new_tokens=500, max_length=10**6)
    assert (reply.prompt_tokens + len(reply.token_ids), reply.finish_reason) == (4097, "length")
    refusal("too_long", uncached.generate, [user("x" * 5000)], max_length=10**6)


def test_cancelling_in_python(tiny_folder, uncached):
    model, messages = Model.from_pretrained(tiny_folder, dtype="fp32"), [user(RED, "Hi")]
    cancel = threading.Event()
    with pytest.raises(InlaidError, match="cancelled"):
        model.generate(messages, cancel=cancel, on_progress=lambda progress: progress["done"] == 2 and cancel.set())
    with model.stream(messages) as stream:
        next(stream)
    reply = model.generate(messages, **SHORT)
    assert reply.token_ids == uncached.generate(messages, **SHORT).token_ids
    assert reply.cached_tokens == reply.prompt_tokens - 1


def test_streaming_and_cancelling_in_javascript(javascript, tiny_folder, uncached):
    source = """async (model, messages) => {
        for await (const piece of model.stream(messages, { maxNewTokens: 3000 })) break;
        const controller = new AbortController();
        const onProgress = () => controller.abort(new Error("enough"));
        const stopped = await model.generate(messages, { maxNewTokens: 3000, signal: controller.signal, onProgress })
            .catch((error) => error.message);
        const [stream, pieces] = [model.stream(messages, { maxNewTokens: 12 }), []];
        for await (const piece of stream) pieces.push(piece);
        const pending = model.generate(messages, { maxNewTokens: 3000 }).catch((error) => error.code);
        await model.dispose();
        const after = await model.generate(messages).catch((error) => error.code);
        return [stopped, pieces.join(""), await stream.reply, await pending, after];
    }"""
    messages = [user(RED, "Hi")]
    stopped, joined, reply, *disposed = javascript.run(source, javascript.model(tiny_folder, dtype="fp32"), messages)
    assert stopped == "enough"
    assert joined == reply["text"] == uncached.generate(messages, **SHORT).text
    assert (reply["cachedTokens"], reply["ranOn"]) == (reply["promptTokens"] - 1, "device")
    assert disposed == ["disposed", "disposed"]


def test_a_question_asked_during_encoding_does_not_encode_again(javascript, tiny_folder):
    source = """async (model, picture, messages) => {
        let tiles = 0;
        const onProgress = ({ stage, done, total }) => (tiles += stage === "encode" && done < total);
        const calls = [model.encode(picture, { onProgress }), model.generate(messages, { maxNewTokens: 1 })];
        return (await Promise.all(calls))[1].encodedTiles + tiles;
    }"""
    assert javascript.run(source, javascript.model(tiny_folder), RED, [user(RED)]) == 5


def test_features_are_kept_merged_and_taken_back_as_embeddings(runtime, model, tiny_folder, uncached):
    features = model.encode([RED, BLUE])
    expected = Encoder.from_pretrained(tiny_folder, dtype="fp32").encode([RED, BLUE])
    for ours, theirs in zip(runtime.encoder(tiny_folder, dtype="fp32").encode([RED, BLUE]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    kept = features[0].copy()
    features[0][:] = 0
    messages = [user(RED, "Hi")]
    reply = model.generate(messages, **SHORT)
    assert (reply.encoded_tiles, reply.token_ids) == (0, uncached.generate(messages, **SHORT).token_ids)
    ready = [user({"type": "image_embeds", "image_embeds": kept, "width": 90, "height": 60}, "Hi")]
    assert model.generate(ready, **SHORT).token_ids == reply.token_ids

    inputs = uncached.processor(messages)
    blank = np.zeros((*inputs["input_ids"].shape, 64), np.float32)
    if runtime.name == "python":
        merged = inputs.merge(blank, [kept])
    else:
        source = "async (model, messages, ...given) => (await model.processor.process(messages)).merge(...given)"
        merged = runtime.run(source, model, messages, blank, [kept])
    places = inputs["input_ids"] == np.bincount(inputs["input_ids"][0]).argmax()
    assert np.array_equal(merged[places], kept) and not merged[~places].any() and not blank.any()
    refusal("invalid_embeddings", inputs.merge, blank, [kept[:4]])


def test_a_uuid_is_enough_while_its_features_are_kept(model):
    first = model.generate([user(image(RED, uuid="red"), "Hi")], **SHORT)
    assert model.generate([user(image(None, uuid="red"), "Hi")], **SHORT).token_ids == first.token_ids


def test_weights_in_external_files_give_the_same_tokens(runtime, tmp_path):
    checkpoint = tiny_llava(tmp_path / "checkpoint")
    split = export(checkpoint, tmp_path / "split", dtypes=["fp32"], progress=False, max_file_bytes=40_000)
    whole = export(checkpoint, tmp_path / "whole", dtypes=["fp32"], progress=False)
    assert list(split.glob("onnx/*_data_1")) and not list(whole.glob("onnx/*_data*"))
    ours, theirs = (
        m.generate([user(RED, "Hi")], **SHORT) for m in (runtime.model(split), Model.from_pretrained(whole))
    )
    assert ours.token_ids == theirs.token_ids


def test_a_size_that_the_encoder_cannot_give_is_refused_cold_and_warm(model):
    for _ in range(2):
        assert "image_seq_len" in refusal("invalid_option", model.generate, [user(RED)], image_seq_len=2).message
        model.generate([user(RED)], max_new_tokens=1)
    refusal("invalid_option", model.generate, [user(RED)], max_image_size={"longest_edge": 32})


def test_a_device_that_is_not_there_is_an_error(runtime, tiny_folder):
    with pytest.raises(InlaidError) as caught:
        runtime.model(tiny_folder, device="cuda")
    assert caught.value.code == "device_unavailable"
    assert "it has fp32, int8" in refusal("invalid_option", runtime.model, tiny_folder, dtype="q4").message
