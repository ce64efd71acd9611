"""Where a model answers in special tokens, a reply keeps them, and a message may hold them."""

import json

import pytest

from inlaid.export import export
from support.checkpoints import tiny_smolvlm
from support.conversations import assistant, image, noise, user
from support.families import read
from support.tiny import build

PICTURE = image(noise(60, 40))


@pytest.fixture(scope="module")
def docling(tmp_path_factory):
    """Like granite-docling, it has special tokens for DocTags. Only `tokenizer.json` lists them."""
    folder = tiny_smolvlm(tmp_path_factory.mktemp("docling") / "checkpoint")
    for path in folder.glob("tokenizer*.json"):
        text = path.read_text(encoding="utf-8").replace("<row_6_col_6>", "<doctag>")
        path.write_text(text.replace("<row_6_col_5>", "<text>"), encoding="utf-8")
    config = read(folder, "tokenizer_config") | {"added_tokens_decoder": {}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return export(folder, folder.with_name("exported"), dtypes=["fp32"], progress=False)


def test_doctags(runtime, docling):
    model, ids = runtime.model(docling), {t["content"]: t["id"] for t in read(docling, "tokenizer")["added_tokens"]}
    options = {"max_new_tokens": 2, "logit_bias": {str(ids["<text>"]): 100}}
    assert model.generate([user(PICTURE, "Convert.")], **options).text == "<text><text>"
    assert model.generate([user(PICTURE, "Convert.")], skip_special_tokens=True, **options).text == ""
    sent = model.processor([user("<doctag><global-img>"), assistant("<text>"), user("More")])["input_ids"][0].tolist()
    assert [sent.count(ids[tag]) for tag in ("<doctag>", "<text>", "<global-img>")] == [1, 1, 0]


def test_florences_reply_can_be_parsed(python, tmp_path):
    model = python.model(export(build("florence2", tmp_path / "in"), tmp_path / "out", dtypes=["fp32"], progress=False))
    (location,) = model.processor.apply("<loc_1>", add_special_tokens=False)["input_ids"][0].tolist()
    options = {"max_new_tokens": 5, "no_repeat_ngram_size": 0, "logit_bias": {location: 100}}
    reply = model.generate([user(PICTURE, "<REGION_PROPOSAL>")], **options)
    assert reply.text == "<loc_1>" * 4
    parsed = model.processor.parse(reply.text, task="<REGION_PROPOSAL>", size=(2000, 4000))
    assert parsed == {"<REGION_PROPOSAL>": {"bboxes": [[3, 6, 3, 6]], "labels": [""]}}
