import re

from playwright.sync_api import expect

from support.paths import PHOTOS

COFFEE, ASTRONAUT = PHOTOS / "coffee.png", PHOTOS / "astronaut.png"


def test_the_real_model_answers_about_a_sample_and_a_follow_up(host, visit, real_model_folder):
    site = host(real_model_folder)
    visitor = visit(site.address)
    visitor.button("Coffee: What is on the table?").click()  # before the model has loaded
    first = visitor.answer(0)
    assert re.search("cup|coffee", first.locator(".text").inner_text(), re.IGNORECASE)
    expect(first).to_contain_text(re.compile(r"s to first token.*\d tokens/s.*WebAssembly on this device"))
    first.locator(".text span").nth(3).hover()
    visitor.audit("answered")

    visitor.attach(ASTRONAUT)
    expect(visitor.attached).to_contain_text("Encoded")
    second = visitor.ask("Is there a person in this picture? Answer in one word.")
    assert "yes" in second.locator(".text").inner_text().lower()
    expect(second).to_contain_text(re.compile(r"\d+ of \d+ tokens cached"))
    expect(visitor.inspector).to_contain_text("No tile was left to encode")
    assert visitor.hosts() == {site.host}


def test_pictures_are_encoded_on_attach_at_the_chosen_detail(host, visit):
    visitor = visit(host().address).ready()
    expect(visitor.page.get_by_role("group", name="Run on")).to_be_hidden()
    visitor.detail.press("End")
    visitor.attach(COFFEE, ASTRONAUT)
    expect(visitor.attached).to_contain_text(["Encoded · 20 tokens"] * 2)
    expect(visitor.detail).to_have_attribute("aria-valuetext", "40 tokens")  # and no time, since nothing is left to do
    visitor.ask("Compare them")
    expect(visitor.inspector).to_contain_text("No tile was left to encode")

    visitor.detail.press("Home")
    expect(visitor.page.get_by_text("also encodes 2 earlier pictures again")).to_be_visible()
    visitor.ask("And now?")
    expect(visitor.inspector).to_contain_text("2 tiles had to be encoded")
    assert [call["options"]["maxImageTokens"] for call in visitor.calls("generate")] == [20, 4]

    visitor.page.evaluate("window.stalled = 'encode'")
    visitor.attach(PHOTOS / "text.png")
    expect(visitor.attached).to_contain_text("Encoding")
    assert not visitor.calls("encode")[-1]["cancelled"]
    visitor.button("Remove text.png").click()
    assert visitor.calls("encode")[-1]["cancelled"]

    visitor.button("New chat").click()
    expect(visitor.answers).to_have_count(0)
    expect(visitor.page.get_by_role("list", name="Samples")).to_be_visible()


def test_the_default_detail_follows_the_measured_pace(host, visit):
    visitor = visit(host().address).ready()
    assert len(visitor.calls("encode")) == 1
    for seconds_per_token, tokens in [(0.1, "≤ 20 tokens · ≈2 s"), (0.9, "4 tokens · ≈4 s")]:
        (key,) = visitor.page.evaluate("Object.keys(localStorage)")
        visitor.page.evaluate("([key, pace]) => localStorage.setItem(key, pace)", [key, seconds_per_token])
        visitor.page.reload()
        expect(visitor.ready().detail).to_have_attribute("aria-valuetext", tokens)
        assert visitor.calls("encode") == []
    visitor.button("Ready on WebAssembly").click()
    expect(visitor.page.get_by_role("definition").last).to_have_text("1 image token a second")


def test_a_stop_or_a_reload_keeps_the_text_so_far(host, visit, tiny_with):
    visitor = visit(host(tiny_with(tokens=4000)).address, script="window.stalled = 'generate'").ready()
    visitor.send("Go on")
    expect(visitor.answers).to_contain_text("Reading the prompt")
    visitor.page.keyboard.press("Escape")
    expect(visitor.message).to_have_value("Go on")

    visitor.page.evaluate("window.stalled = undefined")
    visitor.button("Send").click()
    expect(visitor.answers.locator(".text")).not_to_be_empty()
    visitor.message.fill("half a tho")
    visitor.audit("writing")
    visitor.button("Stop").dblclick()
    expect(visitor.answer(0, "stopped").locator(".text")).not_to_be_empty()
    expect(visitor.message).to_have_value("half a tho")
    expect(visitor.message).to_be_focused()
    assert [call["cancelled"] for call in visitor.calls("generate")] == [True, True]

    visitor.button("Retry").click()
    expect(visitor.answers).to_have_attribute("data-state", "writing")
    visitor.page.reload()
    expect(visitor.answer(0, "stopped").locator(".text")).not_to_be_empty()


def test_a_long_chat_drops_old_turns_and_outlives_a_refused_one(host, visit, tiny_with):
    visitor = visit(host(tiny_with(context=200), isolated=False).address).ready()
    visitor.button("Ready on WebAssembly").click()
    expect(visitor.page.get_by_role("term")).to_contain_text(["Why not WebGPU", "Threads"])
    visitor.audit("status")
    visitor.page.keyboard.press("Escape")

    visitor.ask("1234567890" * 11)
    visitor.taken_back("1234567890" * 50, "Shorten the message")
    expect(visitor.ask("0987654321" * 11)).to_contain_text("without its first 2 messages")

    visitor.button("Retry").click()
    visitor.answer(1)
    assert ["temperature" in call["options"] for call in visitor.calls("generate")] == [False, False, False, True]


def test_a_phone_that_saves_data_upright_and_on_its_side(host, visit):
    site = host()
    saving = "Object.defineProperty(navigator.connection, 'saveData', { value: true })"
    phone = {"viewport": {"width": 340, "height": 640}, "is_mobile": True, "has_touch": True}
    visitor = visit(site.address, script=saving, **phone)
    expect(visitor.detail).to_be_visible()
    assert site.downloads(".onnx") == 0

    with visitor.page.expect_file_chooser() as chooser:
        visitor.button("Take a photo").tap()
    assert chooser.value.element.get_attribute("capture") == "environment"
    chooser.value.set_files(COFFEE)
    visitor.attach(ASTRONAUT, PHOTOS / "text.png")
    visitor.attach({"name": "menu.pdf", "mimeType": "application/pdf", "buffer": b"%PDF-1.7" + bytes(100)})
    expect(visitor.alerts).to_contain_text("menu.pdf is in a format")
    for needed in (visitor.alerts, visitor.button("Send")):
        expect(needed).to_be_in_viewport(ratio=1)
    visitor.audit("phone-refused")
    visitor.button("Remove it").tap()
    visitor.button("Send").tap()
    visitor.answer(0)
    for button in visitor.page.get_by_role("button").all():
        assert min(button.bounding_box()["width"], button.bounding_box()["height"]) >= 44, button
    visitor.audit("phone-answer")

    visitor.page.set_viewport_size({"width": 667, "height": 340})
    assert visitor.page.locator("#scroller").bounding_box()["height"] > 340 / 2
    assert visitor.page.evaluate("document.documentElement.scrollWidth") == 667
    visitor.audit("phone-landscape")
    visitor.page.set_viewport_size(phone["viewport"])
    expect(visitor.inspector).to_be_hidden()
    visitor.page.get_by_role("radio", name="What the model sees").tap()
    expect(visitor.inspector).to_contain_text("text.png")
    visitor.audit("phone-inspector")
    assert visitor.page.evaluate("document.documentElement.scrollWidth") == 340
