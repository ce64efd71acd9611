"""The model menu over a hub with HTTPS and redirects, and what its models can do. The tests share one page."""

import json
import math
import re
import ssl

import pytest
import trustme
from playwright.sync_api import expect

import inlaid
from inlaid.export import export
from support.hub import Hub
from support.scripted import say, scripted_model
from support.tiny import build
from support.videos import make_video

CLIP = {"name": "clip.mp4", "mimeType": "video/mp4"}


def serve_https(*sites):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1", "localhost").configure_cert(context)
    for site in sites:
        listener = site._server.socket

        def accept(listener=listener):
            connection, address = listener.accept()
            return context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), address

        site._server.get_request, site.url = accept, f"https://{site.host}"


@pytest.fixture(scope="module")
def folders(tiny_with, tmp_path_factory):
    root = tmp_path_factory.mktemp("menu")
    video = export(build("qwen2-vl", root / "checkpoint"), root / "video", dtypes=["fp32"], progress=False)
    (video / "inlaid.json").unlink()  # it has a digest of the file that changes here
    (video / "generation_config.json").write_text(json.dumps({"min_new_tokens": 8, "max_new_tokens": 8}))
    return {"Tiny": tiny_with(), "Scripted": scripted_model(root / "scripted"), "Video": video}


@pytest.fixture(scope="module")
def hub():
    with Hub() as started:
        serve_https(started, started.storage)
        yield started


@pytest.fixture(scope="module")
def shared(host_for_all, visit_for_all, hub, folders):
    site = host_for_all()
    serve_https(site)
    models = [{"model": hub.publish(folder), "title": title, "megabytes": 270} for title, folder in folders.items()]
    site.settings = {"models": models, "endpoint": hub.url}
    return visit_for_all(f"{site.url}/apps/inlaid/", "--ignore-certificate-errors").ready()


@pytest.fixture
def visitor(shared, hub):
    hub.reset()
    shared.page.keyboard.press("Escape")
    return shared.start_over()


def open_menu(visitor):
    visitor.page.get_by_role("button", name=re.compile("^Model: ")).click()


def choose(visitor, title):
    open_menu(visitor)
    visitor.page.get_by_role("radio", name=title).check()
    visitor.page.keyboard.press("Escape")
    return visitor


def weights(hub):
    return [name for name in hub.downloaded() if ".onnx" in name]


def test_a_model_is_stored_until_it_is_freed_and_a_cut_download_keeps_whole_files(visitor, hub):
    page = visitor.page
    hub.fault = lambda request: 503
    page.reload()
    visitor.ready().ask("Hello")
    assert weights(hub) == []

    open_menu(visitor)
    tiny = page.get_by_role("radio", name="Tiny")
    expect(tiny).to_have_accessible_name(re.compile(r"270 MB download · <?\d+ MB stored"))
    visitor.audit("models")
    visitor.button("Free Tiny").click()
    expect(tiny).to_have_accessible_name(re.compile("not stored"))
    visitor.button("Free all").click()
    expect(page.get_by_text("No model is stored")).to_be_visible()

    hub.reset()
    hub.ranges = False
    decoder = "storage:onnx/decoder_model_merged_int8.onnx"
    hub.fault = lambda request: "cut" if request.method == "GET" and decoder in request.file else None
    page.reload()
    expect(visitor.alerts).to_contain_text("download broke off. Check your connection. The files that arrived whole")
    fetched = set(weights(hub))
    hub.reset()
    visitor.button("Try again").click()
    visitor.ready().ask("Again")
    expect(visitor.alerts).to_have_count(0)
    assert fetched & set(weights(hub)) == {"onnx/decoder_model_merged_int8.onnx"} != fetched


def test_each_tokens_probability_is_the_models_own(visitor, folders):
    choose(visitor, "Video").ready()
    tokens = visitor.ask("Hello").locator(".text span")
    model = inlaid.Model.from_pretrained(folders["Video"])
    chance, expected = 1, []
    for event in model.stream([{"role": "user", "content": "Hello"}], logprobs=True).events():
        chance *= math.exp(event.logprob.logprob)
        if event.text:
            expected.append(pytest.approx(100 * chance, rel=0.06, abs=0.1))
            chance = 1

    tip, shown = visitor.page.get_by_role("tooltip"), []
    visitor.answers.locator(".text").focus()
    for _ in range(tokens.count()):
        visitor.page.keyboard.press("ArrowRight")
        shown.append(float(tip.locator("span").first.inner_text().strip("<%")))
    assert shown == expected
    visitor.message.focus()
    expect(tip).to_be_hidden()
    tokens.last.hover()
    assert float(tip.locator("span").first.inner_text().strip("<%")) == expected[-1]


def test_a_video_is_taken_only_by_a_model_that_can_and_its_frames_are_shown(visitor):
    choose(visitor, "Scripted").ready()
    visitor.attach(CLIP | {"buffer": make_video(90)})
    expect(visitor.alerts).to_contain_text("clip.mp4 is a video, and this model takes only pictures")
    expect(visitor.button("Add pictures")).to_be_visible()

    choose(visitor, "Video").ready()
    expect(visitor.button("Add pictures or videos")).to_be_visible()
    visitor.button("Send").click()
    visitor.answer(0)
    assert visitor.prompt() == [("Describe this video.", 1)]
    # Six of the 90 frames are sampled, evenly from first to last, and this model takes them in pairs.
    frames = visitor.inspector.get_by_role("list", name="Sampled frames").get_by_role("listitem")
    expect(frames).to_have_text(["frame 0", "frame 36", "frame 71"])
    visitor.audit("video")


def test_an_answer_as_json_fits_the_edited_schema(visitor):
    choose(visitor, "Scripted").ready()
    expect(visitor.ask(say(""))).to_contain_text("an empty answer")
    visitor.button("Answer as JSON").click()
    schema = {"type": "object", "properties": {"drink": {"enum": ["tea", "café"]}}, "required": ["drink"]}
    visitor.page.get_by_role("textbox", name="JSON schema").fill(json.dumps(schema, indent=2))
    answer = visitor.ask(say('{"drank": "café", "more": 1}'))
    assert json.loads(answer.locator(".text").inner_text()) == {"drink": "café"}
    answer.locator(".text span").nth(3).hover()
    visitor.audit("json")
    visitor.button("Answer as JSON").click()
