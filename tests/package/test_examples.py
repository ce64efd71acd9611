"""The JavaScript programs in examples/, and those of docs/ai-sdk.md."""

import json
import re
import shutil

from playwright.sync_api import expect

from inlaid import Model
from support.consumers import node, run, watched
from support.conversations import assistant, image, png, user
from support.docs import examples
from support.paths import PHOTOS, ROOT
from support.site import Site


def test_the_providers_page(public, tmp_path):
    for link, target in {
        "node_modules/inlaid": ROOT,
        "node_modules/ai": ROOT / "node_modules/ai",
        "node_modules/zod": ROOT / "node_modules/zod",
        "models/smolvlm": public / "model",
        "coffee.png": PHOTOS / "coffee.png",
    }.items():
        (tmp_path / link).parent.mkdir(exist_ok=True)
        (tmp_path / link).symlink_to(target)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    done = node(tmp_path, "".join(examples("docs/ai-sdk.md", "js")))
    question = user(image(PHOTOS / "coffee.png"), "What is this?")
    reply = Model.from_pretrained(public / "model").generate([question], max_image_tokens=64, max_new_tokens=32)
    assert done.stdout.startswith(re.sub("\r\n?", "\n", reply.text)) and done.stderr == ""
    assert re.search(r"\([1-9]\d* tokens were cached\)$", done.stdout)


def test_alt_text_for_a_folder(public, tmp_path):
    files = {f"{n}.PNG": png(seed=n) for n in range(3)} | {"broken.jpg": b"not a picture", "notes.txt": b"Hi"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    lines = run("node", "examples/alt-text.mjs", public / "model", tmp_path, cwd=ROOT).stdout.rstrip().split("\n")
    rows = {row.pop("file"): row for row in map(json.loads, lines)}
    assert list(rows.pop("broken.jpg")) == ["error"] and sorted(rows) == ["0.PNG", "1.PNG", "2.PNG"]
    assert all(0 < len(row["alt"]) <= 125 and row["hasPeople"] in (True, False) for row in rows.values())


def test_the_chat_page(offline_browser, public, tmp_path):
    app = shutil.copytree(ROOT / "examples/page", tmp_path / "page", ignore=lambda *_: ["node_modules", "public"])
    run("npm", "install", "--no-audit", "--no-fund", "--prefer-offline", cwd=app)
    (app / "node_modules/inlaid").symlink_to(ROOT)
    shutil.copytree(public / "model", app / "public/model")
    (app / "public/model/generation_config.json").write_text('{"max_new_tokens": 12}')
    run("npx", "vite", "build", cwd=app)

    model, chat = Model.from_pretrained(app / "public/model"), [user(image(public / "cup.png"), "What is this?")]
    first = model.generate(chat, max_image_tokens=64).text
    second = model.generate([*chat, assistant(first), user("And?")], max_image_tokens=64).text
    with Site() as site, watched(offline_browser, site.url) as page:
        site.mounts[""] = app / "dist"
        page.goto(site.url)

        def send(question, files=()):
            page.get_by_label("Pictures").set_input_files(files)
            page.get_by_label("Question").fill(question)
            page.get_by_role("button", name="Send").click(timeout=120_000)

        send("What is this?", [{"name": "bad.png", "mimeType": "image/png", "buffer": b"no picture, only words"}])
        expect(page.get_by_role("alert")).to_contain_text("not an image", timeout=120_000)
        send("What is this?", [public / "cup.png"])
        expect(page.locator("article")).to_have_text(["What is this?", first], timeout=120_000)
        send("And?")
        expect(page.locator("article")).to_have_text(["What is this?", first, "And?", second], timeout=120_000)
        expect(page.get_by_role("status")).to_contain_text("on wasm")
        assert {method for method, _, _ in site.requests} <= {"GET", "HEAD"}
