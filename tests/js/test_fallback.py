"""A JavaScript model with a server behind it."""

import json
import runpy
import threading
from contextlib import suppress

import numpy as np
import pytest

from inlaid import InlaidError, Model
from inlaid.export import export
from server.harness import command, serving
from support import runtimes
from support.conversations import assistant, image, noise, png, refusal, user, variant
from support.paths import PHOTOS, ROOT
from support.site import Site
from support.tiny import build
from support.videos import make_video

MESSAGES = [user(png(), "Hi")]
SHORT = {"max_new_tokens": 10}
OVERFLOW = {"rescale_factor": 1e36}  # which makes the encoder's values infinite
KEY = "a-key-for-the-tests"


@pytest.fixture(scope="module")
def page(browser):
    opened = runtimes.Browser(browser)
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def server(tiny_folder, chromium, page, tmp_path_factory):
    origins = [f"--allow-origin={opened.site.url}" for opened in (chromium, page)]
    flags = "--port=0", "--dtype=fp32", f"--api-key={KEY}", *origins
    with command(tmp_path_factory.mktemp("server") / "log", tiny_folder, *flags) as (_, client):
        yield {"url": client.url, "apiKey": KEY}


@pytest.fixture(scope="module")
def direct(tiny_folder):
    return Model.from_pretrained(tiny_folder, dtype="fp32", cache_bytes=0)


@pytest.fixture(scope="module")
def model(javascript, tiny_folder, server):
    return javascript.model(tiny_folder, dtype="fp32", fallback=server)


@pytest.fixture
def listener():
    """A server that notes each request. It sends a reply's first `pieces`, or with None not even headers, and hangs."""
    cors = {"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "*"}
    chunk = b'data: {"choices": [{"delta": {"content": "x"}, "token_ids": [1], "logprobs": null}]}\n\n'
    over = threading.Event()

    def hang(request):
        if request.command == "OPTIONS":
            return request.answer(204)
        if site.pieces is not None:
            request.answer(200, b"", {"Content-Type": "text/event-stream"}, length=10**6)
            for _ in range(site.pieces):  # In all, they take longer than the silence that the test allows.
                request.wfile.write(chunk)
                over.wait(0.25)
        return over.wait()

    with Site(cors) as site:
        site.pieces, site.routes["/"] = None, hang
        yield site
        over.set()


@pytest.fixture(scope="module")
def broken_folder(tiny_folder, tmp_path_factory):
    folder = variant(tiny_folder, tmp_path_factory.mktemp("broken") / "model")
    for path in folder.glob("onnx/decoder*"):
        path.write_bytes(bytes(path.stat().st_size))
    return folder


def test_a_model_that_cannot_load_answers_from_the_server(javascript, broken_folder, server, direct):
    model = javascript.model(broken_folder, fallback=server)
    assert model.device == "server" and "decoder_model_merged" in model.device_notes[-1]
    reply, expected = model.generate(MESSAGES, **SHORT), direct.generate(MESSAGES, **SHORT)
    assert (reply.ran_on, reply.text, reply.token_ids) == ("server", expected.text, expected.token_ids)
    assert (reply.finish_reason, reply.prompt_tokens) == ("length", expected.prompt_tokens)
    follow_up = model.generate([*MESSAGES, assistant("x"), user("More")], **SHORT)
    assert follow_up.cached_tokens >= reply.prompt_tokens and follow_up.encoded_tiles == 0
    np.testing.assert_array_equal(model.encode([png()])[0], direct.encode([png()])[0])
    refusal("not_an_image", model.generate, [user(b"nothing")])


def test_a_page_that_cannot_start_its_worker_answers_from_the_server(page, tiny_folder, server, direct):
    source = """async (url, fallback, messages) => {
        const model = await inlaid.Model.fromPretrained(url, { fallback });
        const [stream, pieces] = [model.stream(messages, { maxNewTokens: 10 }), []];
        for await (const piece of stream) pieces.push(piece);
        return [pieces.join(""), (await stream.reply).ranOn];
    }"""
    page.site.routes["/dist/assets/"] = lambda request: request.answer(404)
    try:
        assert page.run(source, tiny_folder, server, MESSAGES) == [direct.generate(MESSAGES, **SHORT).text, "server"]
    finally:
        del page.site.routes["/dist/assets/"]


def test_nothing_leaves_the_page_unless_the_app_says_so(page, broken_folder, tiny_folder, server):
    asked = []
    page.page.context.on("request", lambda request: asked.append(request.url))
    with pytest.raises(InlaidError):
        page.model(broken_folder)
    with pytest.raises(InlaidError):
        page.model(broken_folder, fallback=server | {"runOn": "device"})
    refusal("invalid_option", page.model(tiny_folder).generate, MESSAGES, run_on="server")
    working = page.model(tiny_folder, fallback=server)
    assert working.generate(MESSAGES, **SHORT).ran_on == "device"
    refusal("not_an_image", working.generate, [user(b"nothing")])
    assert asked and all(url.startswith(page.site.url) for url in asked)


def test_a_model_that_fails_while_running_moves_to_the_server(javascript, tiny_folder, server, tmp_path):
    overflowing = variant(tiny_folder, tmp_path / "model", preprocessor_config=OVERFLOW)
    model = javascript.model(overflowing, fallback=server)
    places = [model.generate(messages, **SHORT).ran_on for messages in ([user("Hi")], MESSAGES, [user("Hi")])]
    assert places == ["device", "server", "server"] and "not finite" in model.device_notes[-1]


def test_a_mistake_in_a_call_uploads_nothing_then_or_later(javascript, tiny_folder, listener):
    model = javascript.model(tiny_folder, fallback={"url": listener.url})
    features = {"type": "image_embeds", "image_embeds": np.full((4, 64), 3e38, np.float32)}
    mistakes = [{"max_image_size": {"longest_edge": 32}}, {"image_seq_len": 3}, OVERFLOW, {"temprature": 1}]
    for options in mistakes:
        with pytest.raises(InlaidError):
            model.generate(MESSAGES, **SHORT, **options)
    with pytest.raises(InlaidError):
        model.encode([png()], **OVERFLOW)
    with suppress(InlaidError):  # Whether these overflow depends on the runtime.
        model.generate([user(png(), features)], **SHORT)
    assert model.generate(MESSAGES, **SHORT).ran_on == "device"
    refusal("unknown_option", model.generate, MESSAGES, run_on="server", image_seq_len=3)
    refusal("invalid_source", model.generate, [user(png(), features)], run_on="server")
    assert listener.requests == []


def test_a_mistake_in_the_models_address_or_folder_uploads_nothing(javascript, tiny_folder, listener, tmp_path):
    fallback = {"url": listener.url}
    unknown = variant(tiny_folder, tmp_path / "unknown", config={"model_type": "x"})
    (unknown / "preprocessor_config.json").write_text("{}")
    (unknown / "processor_config.json").write_text("{}")
    for folder in (tmp_path / "absent", unknown):
        with pytest.raises(InlaidError):
            javascript.model(folder, fallback=fallback)
    mismatched = variant(tiny_folder, tmp_path / "mismatched", processor_config={"image_seq_len": 3})
    with pytest.raises(InlaidError):
        javascript.model(mismatched, fallback=fallback).generate(MESSAGES, **SHORT)
    assert listener.requests == []


@pytest.mark.parametrize("pieces", [None, 0, 6], ids=["before the headers", "after them", "within the reply"])
def test_a_server_that_falls_silent_is_an_error(javascript, tiny_folder, listener, pieces):
    listener.pieces = pieces
    source = """async (url, fallback) => {
        const model = await inlaid.Model.fromPretrained(url, { fallback });
        let text = "";
        try {
            for await (const piece of model.stream([{ role: "user", content: "Hi" }])) text += piece;
        } catch ({ code, message }) {
            return [text, code, message];
        }
    }"""
    fallback = {"url": listener.url, "runOn": "server", "silenceSeconds": 1}
    text, code, message = javascript.run(source, tiny_folder, fallback)
    assert (text, code) == ("x" * (pieces or 0), "server") and "silent for 1 seconds" in message


def test_a_picture_that_never_arrives_is_an_error(javascript, tiny_folder, listener):
    fallback = {"url": listener.url, "runOn": "server"}
    model = javascript.model(tiny_folder, fallback=fallback, limits={"download_seconds": 0.3})
    error = refusal("limit", model.generate, [user(image(f"{listener.url}/a.png"))])
    assert error.details == {"limit": "download_seconds", "allowed": 0.3}


@pytest.mark.parametrize("place", ["device", "server", "split"])
def test_a_batch_is_the_same_in_every_place(model, direct, place):
    conversations = [[user(png(seed=n % 3), "Hi" * n)] for n in range(8)]
    replies = model.batch(conversations, run_on=place, **SHORT)
    assert [reply.token_ids for reply in replies] == [direct.generate(c, **SHORT).token_ids for c in conversations]
    assert {reply.ran_on for reply in replies} == {place}
    error = refusal("not_an_image", model.batch, [*conversations, [user(b"nothing")]], run_on=place, **SHORT)
    assert place == "split" or error.details["conversation"] == 8
    assert model.batch([], run_on=place) == []


def test_a_split_call_honours_or_refuses_what_bears_on_its_pictures(javascript, model, direct):
    def generate(**options):
        call = (
            "(model, messages, options) => model.generate(messages, { runOn: 'split', maxNewTokens: 10, ...options })"
        )
        return javascript.run(call, model, MESSAGES, options)["tokenIds"]

    expected = direct.generate(MESSAGES, do_image_splitting=False, suppress_tokens=[5], **SHORT).token_ids
    assert generate(doImageSplitting=False, suppressTokens=[5], addSpecialTokens=True) == expected
    for options in ({"image_mean": [0, 0, 0]}, {"imagesKwargs": {"do_normalize": False}}):
        refusal("unknown_option", generate, **options)
    refusal("unknown_option", model.encode, [png()], run_on="split", image_mean=[0, 0, 0])


def test_the_tables_are_those_of_the_core_and_the_server():
    tables = runpy.run_path(str(ROOT / "build/client_tables.py"))["tables"]()
    assert json.loads((ROOT / "js/api/tables.json").read_text()) == tables, "run build/client_tables.py"


def test_the_app_chooses_the_place_and_every_source_travels(javascript, tiny_folder, server, direct):
    model = javascript.model(tiny_folder, dtype="fp32", fallback=server | {"runOn": "server"})
    assert model.device == "server"
    pixels = noise(30, 20)
    messages = [
        user(PHOTOS / "text.png", pixels, image(pixels.transpose(2, 0, 1), layout="CHW"), pixels[:, :, 0]),
        assistant("x"),
        {"role": "user", "content": "a <image> b <image>", "images": [png(), {"path": PHOTOS / "text.png"}]},
    ]
    expected = direct.generate(messages, max_image_tokens=4, **SHORT).token_ids
    for place in ("server", "device", "split"):
        reply = model.generate(messages, run_on=place, max_image_tokens=4, **SHORT)
        assert (reply.ran_on, reply.token_ids) == (place, expected)
    assert reply.encoded_tiles == 0


def test_videos_travel_as_files_frames_or_one_tensor(javascript, tmp_path):
    folder = export(build("qwen2-vl", tmp_path / "checkpoint"), tmp_path / "model", dtypes=["fp32"], progress=False)
    (path := tmp_path / "clip.mp4").write_bytes(make_video(8))
    direct, frames = Model.from_pretrained(folder), np.stack([noise(60, 40, seed) for seed in range(4)])
    sources = [{"path": path}, {"video": path.read_bytes()}, {"video": [png(60, 40), frames[0]], "fps": 2}]
    sources += [{"video": frames, "fps": 2}, {"video": frames.transpose(0, 3, 1, 2), "fps": 2, "layout": "CHW"}]
    with serving(direct, allowed_origins=[javascript.site.url]) as client:
        model = javascript.model(folder, fallback={"url": client.url, "runOn": "server"})
        for source in sources:
            messages = [user({"type": "video", **source}, "Hi")]
            expected = direct.generate(messages, logprobs=True, max_new_tokens=1).logprobs[0].logprob
            reply = model.generate(messages, logprobs=True, max_new_tokens=1)
            assert reply.logprobs[0]["logprob"] == pytest.approx(expected, abs=1e-6)


def test_a_strangers_path_is_not_read_on_its_way_to_the_server(node, tiny_folder, server):
    model = node.model(tiny_folder, fallback=server | {"runOn": "server"})
    refusal("source_refused", model.generate, [user(PHOTOS / "text.png")], trusted=False)
    call = {"type": "function", "id": "1", "function": {"name": "f", "arguments": image(str(PHOTOS / "absent.png"))}}
    # The arguments look like a part, and would be `invalid_source` if their path were opened.
    assert model.generate([user("Hi"), assistant("x") | {"tool_calls": [call]}, user("Hi")], **SHORT).ran_on == "server"
    refusal("source_refused", model.generate, [user({"type": "image_url", "image_url": str(PHOTOS / "text.png")})])
