"""The docs' examples run as they stand, and their links lead somewhere."""

import base64
import re
import shlex
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from inlaid import Model, Processor
from inlaid.cli import main
from server.harness import serving
from support import families
from support.conversations import noise
from support.docs import examples
from support.paths import PHOTOS, ROOT, SMOLVLM
from support.site import Site


@pytest.fixture(autouse=True)
def beside_the_photos(monkeypatch):
    monkeypatch.chdir(PHOTOS)


def run(blocks, **names):
    assert blocks
    for block in blocks:
        exec(block, names)
    return names


@pytest.mark.parametrize("page", ["docs/api.md", "docs/loading.md", "docs/prompt-engine.md", "docs/training.md"])
def test_pages_whose_examples_check_themselves(page):
    blocks = examples(page, "python")
    assert all("assert" in block for block in blocks)
    run(blocks)


def test_the_readme_in_python(capsys):
    assert run(examples("README.md", "python"))["inputs"]["pixel_values"].shape == (1, 13, 3, 512, 512)
    assert "coffee" in capsys.readouterr().out.lower()


@pytest.mark.parametrize("page", ["README.md", "docs/javascript.md", "docs/start-node.md"])
def test_the_javascript_quick_starts(page, real_model_folder, tmp_path):
    for link, target in {"node_modules/inlaid": ROOT, "models/smolvlm": real_model_folder}.items():
        (tmp_path / link).parent.mkdir()
        (tmp_path / link).symlink_to(target)
    shutil.copy("coffee.png", tmp_path)
    (tmp_path / "chat.mjs").write_text(examples(page, "js")[0])
    printed = subprocess.run(["node", "chat.mjs"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "coffee" in printed.lower()


def test_the_families_examples(tmp_path):
    data = base64.b64encode((PHOTOS / "coffee.png").read_bytes()).decode()
    instance = {"prompt": "Hi", "base64_image": data}
    names = {"data": data, "instance": instance, "other": instance, "frames": [noise(30, 20)] * 4}
    results = []
    for name, block in zip(
        ("janus-pro", "llava-original", "kimi", "florence2"), examples("docs/families.md", "python"), strict=False
    ):
        results.append(
            run([block], processor=Processor.from_pretrained(families.build(name, tmp_path / name)), **names)
        )
    assert -200 in results[1]["inputs"]["input_ids"]


def test_the_servers_examples(tiny_folder):
    *clients, own_app, _ = examples("docs/server.md", "python")  # the last needs Ray
    with serving(Model.from_pretrained(tiny_folder), name=SMOLVLM, api_keys=["my-secret"]) as client:
        names = run([block.replace("http://127.0.0.1:8000", str(client.base_url).rstrip("/")) for block in clients])
    assert names["answer"].usage.completion_tokens and names["features"].shape == (20, 64)
    assert callable(run([own_app])["app"])


def test_the_guide_to_the_server(tiny_folder):
    (block,) = examples("docs/start-server.md", "python")
    with serving(Model.from_pretrained(tiny_folder)) as client:
        names = run([block.replace("http://127.0.0.1:8000", str(client.base_url).rstrip("/"))])
    assert names["answer"].usage.completion_tokens == 32


def test_the_guide_to_a_page(browser, tiny_folder):
    (script,) = examples("docs/start-page.md", "js")
    imports = '<script type="importmap">{"imports": {"inlaid": "/dist/browser.js"}}</script>'
    html = f'<!doctype html>{imports}<input type="file"><output></output><script type="module">{script}</script>'
    with closing(Site()) as site, closing(browser.new_page()) as page:
        site.mounts |= {"/dist": ROOT / "dist", "/smolvlm": tiny_folder}
        site.routes["/page"] = lambda request: request.answer(200, html.encode(), {"Content-Type": "text/html"})
        page.goto(f"{site.url}/page")
        page.set_input_files("input", PHOTOS / "coffee.png")
        assert page.wait_for_selector("output[data-finished=length]", timeout=120_000).text_content()


def test_the_command_lines_examples(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PHOTOS, tmp_path / "photos"))
    for line in examples("docs/cli.md", "sh")[0].splitlines():
        assert main([*shlex.split(line)[1:], "--model", str(tiny_folder), "--max-new-tokens", "4"]) == 0
    assert len(Path("alt.jsonl").read_text().splitlines()) == len(list(PHOTOS.glob("*.png")))


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings], anchor
