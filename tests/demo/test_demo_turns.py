"""What is on screen is what the model gets, and a visitor loses nothing. The tests share one page."""

import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from support.paths import PHOTOS
from support.picture_files import chunk, exif, save

COFFEE, ASTRONAUT = PHOTOS / "coffee.png", PHOTOS / "astronaut.png"
STORED = """async () => {
    const done = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
    const [{ name }] = await indexedDB.databases();
    const values = await done((await done(indexedDB.open(name))).transaction("chat").objectStore("chat").getAll());
    return values.map((value) => value.name ?? value).join(" ");
}"""
# A file is attached and the message is sent before the page can have looked at it.
ATTACH_AND_SEND = """([name, bytes]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([new Uint8Array(bytes)], name));
    dispatchEvent(new DragEvent("drop", { dataTransfer: transfer }));
    document.querySelector("#composer").requestSubmit();
}"""


def half_a_jpeg():
    whole = save(Image.open(COFFEE).convert("RGB"), "JPEG")
    return whole[: len(whole) // 2]


def huge_png():
    header = chunk(b"IHDR", (30_000).to_bytes(4, "big") * 2 + bytes([1, 0, 0, 0, 0]))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"x") + chunk(b"IEND", b"")


def wait_until_stored(visitor, is_right):
    for _ in range(600):
        if is_right(stored := visitor.page.evaluate(STORED)):
            return
        visitor.page.wait_for_timeout(50)
    pytest.fail(stored)


@pytest.fixture(scope="module")
def shared(host_for_all, visit_for_all):
    return visit_for_all(host_for_all().address).ready()


@pytest.fixture
def visitor(shared):
    return shared.start_over()


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("half.jpg", half_a_jpeg, "is cut short. Save or download it again."),
        ("notes.txt", lambda: b"only some words", "is not a picture. Use a JPEG, PNG or WebP."),
        (
            "menu.pdf",
            lambda: b"%PDF-1.7" + bytes(99),
            "is in a format that cannot be read here. Use a JPEG, PNG or WebP.",
        ),
        ("huge.png", huge_png, "is too large. Use a smaller copy."),
    ],
)
def test_a_refused_turn_returns_with_its_good_pictures_and_the_bad_file_named(visitor, name, make, reason):
    visitor.attach(COFFEE)
    visitor.message.fill("What are these?")
    visitor.page.evaluate(ATTACH_AND_SEND, [name, list(make())])
    expect(visitor.alerts.get_by_role("paragraph")).to_have_text(f"{name} {reason}")
    expect(visitor.message).to_have_value("What are these?")
    expect(visitor.attached).to_contain_text(["coffee.png", name])
    expect(visitor.questions).to_have_count(0)
    expect(visitor.inspector.get_by_role("figure")).to_contain_text("coffee.png")
    if name == "half.jpg":
        visitor.audit("refused")

    visitor.button("Remove it").click()
    visitor.ask("What is this?")
    assert visitor.prompt() == [("What is this?", 1)]


def test_a_message_that_is_too_long_returns_and_its_picture_is_in_the_next(visitor):
    visitor.attach(COFFEE)
    visitor.taken_back("0123456789" * 4000, "too long for the model", "back in the box")
    visitor.ask("What is in the picture?")
    assert visitor.prompt() == [("What is in the picture?", 1)]
    expect(visitor.alerts).to_have_count(0)


def test_a_question_stopped_before_any_text_returns_and_its_picture_can_be_removed(visitor):
    visitor.page.evaluate("window.stalled = 'generate'")
    visitor.attach(COFFEE)
    visitor.send("First")
    visitor.message.fill("and more")
    visitor.button("Stop").dblclick()
    visitor.page.evaluate("window.stalled = undefined")
    expect(visitor.message).to_have_value("First\n\nand more")
    visitor.button("Remove coffee.png").click()
    visitor.attach(ASTRONAUT)
    visitor.ask("Who?")
    assert visitor.prompt() == [("Who?", 1)]


def test_any_turn_can_be_removed_or_edited(visitor):
    visitor.attach(COFFEE)
    for text in ("One", "Two", "Three"):
        visitor.ask(text)
    expect(visitor.inspector).to_contain_text("The last prompt that you sent.")
    visitor.button("Remove").nth(1).click()
    expect(visitor.questions).to_have_text(["One", "Three"])
    expect(visitor.inspector).to_contain_text("The chat so far, as it would be sent now.")
    visitor.audit("removed")
    visitor.button("Undo").click()
    expect(visitor.questions).to_have_text(["One", "Two", "Three"])
    visitor.button("Remove").first.click()
    visitor.ask("Four")
    assert visitor.prompt()[::2] == [("Two", 0), ("Three", 0), ("Four", 0)]

    visitor.message.fill("A draft")
    visitor.button("Edit").nth(1).click()
    expect(visitor.message).to_have_value("Three")
    expect(visitor.page.get_by_text("and removes 1 later turn")).to_be_visible()
    visitor.audit("editing")
    visitor.taken_back("0123456789" * 500, "too long")
    expect(visitor.questions).to_have_text(["Two", "Three", "Four"])
    visitor.send("Drei")
    expect(visitor.questions).to_have_text(["Two", "Drei"])
    visitor.answer(1)
    assert visitor.prompt()[::2] == [("Two", 0), ("Drei", 0)]
    expect(visitor.message).to_have_value("A draft")


def test_a_double_click_does_one_thing(visitor):
    visitor.button("Sample pictures").click()
    visitor.button("Attach Coffee").dblclick()
    expect(visitor.attached).to_contain_text(["Encoded"])
    expect(visitor.attached).to_have_count(1)
    visitor.ask("Hello")
    visitor.button("New chat").dblclick()
    visitor.button("Undo").click()  # which any new question would have taken away
    expect(visitor.questions).to_have_text(["Hello"])
    assert len(visitor.calls("generate")) == 1


def test_a_file_that_is_deleted_after_it_was_attached_still_works(visitor, tmp_path):
    visitor.attach(copy := shutil.copy(PHOTOS / "text.png", tmp_path / "gone.png"))
    expect(visitor.attached).to_contain_text("Encoded · 4 tokens")
    copy.unlink()
    visitor.detail.press("End")
    expect(visitor.attached).to_contain_text(re.compile(r"Encoded · \d\d tokens"))
    visitor.ask("What is this?")


def test_a_webp_is_shown_turned_as_the_model_sees_it(visitor):
    pixels = np.zeros((60, 120, 3), np.uint8)
    pixels[:, :60] = 255  # the left half, which orientation 6 turns to the top
    webp = save(Image.fromarray(pixels), "WEBP", lossless=True, exif=exif(6))
    visitor.attach({"name": "turned.webp", "mimeType": "image/webp", "buffer": webp})
    expect(visitor.inspector).to_contain_text("60×120")
    url = visitor.inspector.locator("svg image").first.get_attribute("href")
    data = visitor.page.evaluate("async (url) => [...await (await fetch(url)).bytes()]", url)
    shown = np.asarray(Image.open(io.BytesIO(bytes(data))).convert("L"))
    assert shown.shape == (120, 60)
    assert shown[:50].min() > 240 and shown[70:].max() < 15


def test_the_inspector_keeps_its_picture_and_says_what_was_not_sent(visitor):
    visitor.attach(COFFEE, ASTRONAUT)
    visitor.button("Picture 1").click()
    visitor.message.fill("Q")
    expect(visitor.inspector.get_by_role("group", name="Tokens")).to_contain_text("Q")
    expect(visitor.inspector.get_by_role("figure")).to_contain_text("coffee.png")

    visitor.ask("Q")
    visitor.detail.press("End")
    expect(visitor.inspector).to_contain_text(re.compile("The last prompt that you sent.*1 tile, 4 tokens", re.S))
    visitor.page.get_by_label("Full detail").check()
    expect(visitor.inspector).to_contain_text(
        re.compile("A preview at full detail. The model gets less.*5 tiles", re.S)
    )
    visitor.page.get_by_label("Full detail").uncheck()


def test_a_sample_that_cannot_be_fetched_is_named(visitor):
    visitor.page.route("**/samples/*", lambda route: route.abort())
    visitor.button("Coffee: What is on the table?").click()
    expect(visitor.alerts.get_by_role("paragraph")).to_have_text(
        "coffee.png could not be fetched. Check your connection."
    )
    visitor.page.unroute("**/samples/*")


def test_a_schema_that_is_no_json_or_cannot_be_enforced_is_explained(visitor):
    visitor.button("Answer as JSON").click()
    schema = visitor.page.get_by_role("textbox", name="JSON schema")
    visitor.message.fill("Hello")
    schema.fill("{ type: ")
    expect(schema).to_have_accessible_description(re.compile("not a JSON object"))
    expect(visitor.button("Send")).to_be_disabled()
    schema.fill(json.dumps({"type": "string", "not": {"const": "tea"}}))
    visitor.taken_back("Hello", "The schema’s “not” cannot be enforced")
    visitor.button("Answer as JSON").click()


def test_the_chat_and_the_draft_survive_a_reload_until_new_chat(visitor):
    visitor.attach(COFFEE)
    text = visitor.ask("A secret question").locator(".text").text_content()
    visitor.attach(ASTRONAUT)
    visitor.page.evaluate("window.stalled = 'generate'")
    visitor.send("Unanswered")
    visitor.message.fill("Unsent")
    wait_until_stored(visitor, lambda stored: "Unsent" in stored)

    visitor.page.reload()
    expect(visitor.questions).to_have_text(["A secret question"])
    expect(visitor.questions.locator("img[src^='blob:']")).to_have_count(1)
    assert visitor.answer(0).locator(".text").text_content() == text
    expect(visitor.message).to_have_value("Unanswered\n\nUnsent")
    expect(visitor.attached).to_contain_text(["astronaut.png"])
    visitor.ask("Go on")
    assert visitor.prompt() == [("A secret question", 1), (text, 0), ("Go on", 1)]

    visitor.button("New chat").click()
    wait_until_stored(visitor, lambda stored: not re.search("secret|Go on|png", stored))
    visitor.audit("erased")
