import base64
import io
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

import inlaid
from support.checkpoints import tiny_llava
from support.paths import PHOTOS
from support.picture_files import save

COFFEE = PHOTOS / "coffee.png"
HAND_OVER = """async ([type, name]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([await (await fetch("samples/text.png")).blob()], name));
    const options = { bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer };
    document.body.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
}"""


def test_every_way_in_and_a_file_that_is_no_picture(host, visit):
    camera = "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"
    visitor = visit(host().address, *camera).ready()
    page, markup = visitor.page, "<img src=x onerror=alert(1)>.png"
    page.evaluate(HAND_OVER, ["drop", markup])
    page.evaluate(HAND_OVER, ["paste", "pasted.png"])
    with page.expect_file_chooser() as chooser:
        visitor.button("Add pictures").press("Enter")
    chooser.value.set_files(COFFEE)
    visitor.button("Sample pictures").click()
    visitor.button("Attach Astronaut").click()
    expect(visitor.attached).to_have_count(4)

    visitor.button("Take a photo").click()
    expect(visitor.button("Use this photo")).to_be_enabled()
    visitor.audit("camera")
    track = page.evaluate_handle("document.querySelector('#viewfinder').srcObject.getTracks()[0]")
    visitor.button("Use this photo").click()
    expect(visitor.attached).to_contain_text([markup, "pasted.png", "coffee.png", "astronaut.png", "photo.jpg"])
    expect(visitor.attached).to_contain_text(["Encoded"] * 5)
    colour = """async (image) => {
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        await image.decode();
        context.drawImage(image, 0, 0, 1, 1);
        return [...context.getImageData(0, 0, 1, 1).data];
    }"""
    red, green, blue, _ = visitor.attached.last.locator("img").evaluate(colour)
    assert green > 100 and max(red, blue) < 50  # Chromium's made-up camera shows a green card
    assert track.evaluate("(track) => track.readyState") == "ended"

    visitor.attach({"name": "notes.png", "mimeType": "image/png", "buffer": b"only some words"})
    expect(visitor.alerts).to_contain_text("notes.png is not a picture")
    expect(visitor.button("Send")).to_be_disabled()
    visitor.button("Remove notes.png").click()
    visitor.ask(markup)
    question = page.get_by_role("article", name="Question")
    expect(question).to_have_text(markup)
    expect(question.locator("img[src^='blob:']")).to_have_count(5)
    expect(page.locator("img[src='x']")).to_have_count(0)


def test_the_inspector_shows_the_exact_inputs_while_the_weights_download(host, visit, tiny_folder, tmp_path):
    site = host()
    site.hold_weights()
    visitor = visit(site.address)
    page, inspector = visitor.page, visitor.inspector
    expect(inspector.get_by_role("img", name="The picture, as 5 tiles")).to_be_visible()
    expect(page.get_by_role("progressbar", name="Model download")).to_have_attribute("value", re.compile(r"^0\.\d"))

    visitor.audit("downloading")

    visitor.detail.press("End")
    visitor.attach(PHOTOS / "astronaut.png")
    expect(inspector).to_contain_text("astronaut.png")
    visitor.message.fill("Who?")
    content = [{"type": "image", "image": PHOTOS / "astronaut.png"}, {"type": "text", "text": "Who?"}]
    inputs = inlaid.Processor.from_pretrained(tiny_folder)([{"role": "user", "content": content}])
    (span,) = inputs.placeholders["image"]
    expect(inspector.get_by_role("heading", name="The prompt")).to_contain_text(f"{inputs['input_ids'].size} tokens")
    expect(inspector).to_contain_text(f"tokens {span.offset} to {span.offset + span.length - 1}, of which 20 take")
    expect(inspector).to_contain_text("Cache hits: 1 of 1 picture")
    visitor.button("Time it without the cache").click()
    expect(inspector).to_contain_text("Cache hits: 0 of 1 picture")
    expect(inspector.get_by_role("table", name="Making the inputs")).to_contain_text("Resize")

    visitor.button("See 64×64 at actual size").click()
    url = page.get_by_role("dialog").locator("canvas").evaluate("(canvas) => canvas.toDataURL()")
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"))
    np.testing.assert_array_equal(shown, np.rint((inputs["pixel_values"][0, -1].transpose(1, 2, 0) + 1) * 127.5))
    visitor.button("Close").click()

    def inspect_with(name):
        page.get_by_role("textbox", name="Inspect another model").fill(name)
        visitor.button("Inspect").click()

    visitor.detail.press("Home")  # fewer tokens than LLaVA can do with
    inspect_with(site.mount(tiny_llava(tmp_path / "llava")))
    expect(inspector).to_contain_text("1 tile, 16 tokens")
    assert site.downloads(".safetensors") == 0
    inspect_with("./nowhere/")
    expect(inspector.get_by_role("alert")).to_contain_text("Check the model’s name or address")
    site.routes["/private/"] = lambda request: request.answer(403, headers={"X-Error-Code": "AccessDenied"})
    inspect_with("/private/")
    expect(inspector.get_by_role("alert")).to_have_text(re.compile("^The model’s host refused access.* are public.$"))
    inspect_with(f"{site.host}/models/tiny")
    expect(inspector.get_by_role("alert")).to_contain_text("a whole address that starts with https://")
    visitor.audit("inspector-error")
    site.routes["/slow/"] = lambda request: site.release.wait()
    inspect_with("/slow/")
    expect(inspector).to_contain_text("As /slow/ would see it")
    expect(inspector.get_by_role("alert")).to_have_count(0)
    inspect_with("")
    expect(inspector).to_contain_text("1 tile, 4 tokens")

    # With the inspector out of view, nothing decodes this file until the weights have come.
    page.set_viewport_size({"width": 600, "height": 800})
    jpeg = save(Image.open(COFFEE).convert("RGB"), "JPEG")
    visitor.attach({"name": "half.jpg", "mimeType": "image/jpeg", "buffer": jpeg[: len(jpeg) // 2]})
    visitor.message.press("Enter")
    site.release.set()
    expect(visitor.alerts).to_contain_text("half.jpg is cut short")
    expect(visitor.attached).to_contain_text(["astronaut.png", "half.jpg"])
    expect(visitor.message).to_have_value("Who?")
    visitor.button("Remove it").click()
    visitor.button("Send").click()
    visitor.answer(0)
