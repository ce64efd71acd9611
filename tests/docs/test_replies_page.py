"""The examples of docs/replies.md run on the real model, which writes valid alt text for every sample photo."""

import shutil
import subprocess

import pytest

from inlaid.core.grammar.formats import FORMATS
from inlaid.core.grammar.keywords import BY_KIND
from inlaid.core.reply.generation_config import UNSUPPORTED
from inlaid.core.reply.options import Sampling
from support.docs import examples
from support.paths import PHOTOS, ROOT, SMOLVLM

PAGE = "docs/replies.md"


def test_the_python_examples(real_model_folder, monkeypatch):
    monkeypatch.chdir(PHOTOS)
    names = {}
    for block in examples(PAGE, "python"):
        assert "assert" in block
        exec(block.replace(SMOLVLM, str(real_model_folder)), names)
    for photo in PHOTOS.glob("*.png"):
        reply = names["ask"]("Write alt text for this picture as JSON.", photo, response_format=names["AltText"])
        assert reply.parsed == names["AltText"].model_validate_json(reply.text) and reply.parsed.alt, photo


def test_the_javascript_example(real_model_folder, tmp_path):
    links = {
        "node_modules/inlaid": ROOT,
        "node_modules/zod": ROOT / "node_modules/zod",
        "models/smolvlm": real_model_folder,
    }
    for link, target in links.items():
        (tmp_path / link).parent.mkdir(exist_ok=True)
        (tmp_path / link).symlink_to(target)
    shutil.copy(PHOTOS / "coffee.png", tmp_path)
    (tmp_path / "alt.mjs").write_text(examples(PAGE, "js")[0])
    printed = subprocess.run(["node", "alt.mjs"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "coffee" in printed.lower()


@pytest.mark.parametrize(
    "names", [Sampling.names(), UNSUPPORTED, FORMATS, *BY_KIND.values()], ids=lambda names: min(names)
)
def test_the_page_names_every_option_and_keyword(names):
    page = (ROOT / PAGE).read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}" not in page] == []
