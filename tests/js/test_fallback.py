"""A JavaScript model with a server behind it."""

import numpy as np
import pytest

from inlaid import InlaidError, Model
from server.harness import command
from support import runtimes
from support.conversations import assistant, image, noise, png, refusal, user, variant
from support.paths import PHOTOS

MESSAGES = [user(png(), "Hi")]
SHORT = {"max_new_tokens": 10}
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
    wrong = variant(tiny_folder, tmp_path / "model", processor_config={"image_seq_len": 3})
    model = javascript.model(wrong, fallback=server)
    assert [model.generate(m, **SHORT).ran_on for m in ([user("Hi")], MESSAGES)] == ["device", "server"]


def test_the_app_chooses_the_place_and_every_source_travels(javascript, tiny_folder, server, direct):
    model = javascript.model(tiny_folder, dtype="fp32", fallback=server | {"runOn": "server"})
    assert model.device == "server"
    pixels = noise(30, 20)
    messages = [
        user(PHOTOS / "text.png", pixels, image(pixels.transpose(2, 0, 1), layout="CHW"), pixels[:, :, 0]),
        assistant("x"),
        {"role": "user", "content": "a <image> b", "images": [png()]},
    ]
    expected = direct.generate(messages, max_image_tokens=4, **SHORT).token_ids
    for place in ("server", "device", "split"):
        reply = model.generate(messages, run_on=place, max_image_tokens=4, **SHORT)
        assert (reply.ran_on, reply.token_ids) == (place, expected)
    assert reply.encoded_tiles == 0


def test_a_strangers_path_is_not_read_on_its_way_to_the_server(node, tiny_folder, server):
    model = node.model(tiny_folder, fallback=server | {"runOn": "server"})
    refusal("source_refused", model.generate, [user(PHOTOS / "text.png")], trusted=False)
    refusal("source_refused", model.generate, [user({"type": "image_url", "image_url": str(PHOTOS / "text.png")})])
