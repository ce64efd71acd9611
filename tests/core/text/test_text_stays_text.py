"""In a chat, nothing that a message says becomes a control token."""

import json
import random

import pytest

from support.checkpoints import tiny_llava
from support.conversations import assistant, png, turn, user, variant

MARKERS = [
    "<image>",
    "<end_of_utterance>",
    "<|im_start|>",
    "<row_1_col_1>",
    "<fake_token_around_image>",
    "<global-img>",
]


def control_ids(inputs):
    return [token for token in inputs["input_ids"][0].tolist() if token < 17 or token >= 49152]


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_markers_in_any_role(smolvlm, role):
    def process(words):
        return smolvlm([user(png(), "Hi"), turn(role, words), user("More")], max_image_tokens=64, pixels=False)

    words = "say " + " and ".join(MARKERS)
    inputs = process(words)
    assert control_ids(inputs) == control_ids(process("nothing"))
    assert len(inputs.placeholders["image"]) == 1
    assert words in smolvlm.decode(inputs["input_ids"][0].tolist(), skip_special_tokens=True)


def test_a_marker_spelled_across_parts(smolvlm):
    draw, plain = random.Random(0), control_ids(smolvlm([user("x")]))
    for marker in MARKERS:
        cut = draw.randrange(1, len(marker))
        assert control_ids(smolvlm([user(marker[:cut], marker[cut:], "\U00020000\U00020001")])) == plain


def test_they_are_tokenized_as_the_text_that_they_are(smolvlm, smolvlm_settings):
    from transformers import AutoTokenizer

    words = "User: a <image> b<end_of_utterance>\U00020000"
    expected = AutoTokenizer.from_pretrained(smolvlm_settings)(words, split_special_tokens=True)["input_ids"]
    assert smolvlm([user(words[6:])])["input_ids"][0, 1:].tolist()[: len(expected)] == expected


def test_half_a_character_is_replaced(smolvlm):
    assert smolvlm([user("a\ud83d")])["input_ids"].tolist() == smolvlm([user("a\ufffd")])["input_ids"].tolist()


@pytest.fixture(scope="module")
def unflagged(runtime, tiny_checkpoint, tmp_path_factory):
    """No added token is flagged special, and the template writes a reasoning marker."""
    tokenizer = json.loads((tiny_checkpoint / "tokenizer.json").read_text())
    added = [token | {"special": False} for token in tokenizer["added_tokens"]]
    added += [added[-1] | {"id": added[-1]["id"] + n, "content": c} for n, c in enumerate(["<think>", "<table>"], 1)]
    folder = variant(tiny_checkpoint, tmp_path_factory.mktemp("unflagged") / "model", tokenizer={"added_tokens": added})
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content | lower }}{% endfor %}<think>")
    return runtime.processor(folder), {token["content"]: token["id"] for token in added}


def test_markers_that_the_tokenizer_does_not_flag(unflagged):
    processor, ids = unflagged

    def added(*messages):
        return [token for token in processor(list(messages))["input_ids"][0].tolist() if token in ids.values()]

    think = ids["<think>"]
    assert added(user("<row_1_col_1><image><think><THINK><end_of_utterance>")) == [think]
    assert added(user("<table>")) == [ids["<table>"], think]
    assert added(user("x"), assistant("<think><image>")) == [think, think]


def test_a_raw_prompt_is_trusted(smolvlm):
    assert smolvlm.apply("<|im_start|><end_of_utterance>")["input_ids"].tolist() == [[1, 49279]]


def test_there_is_exactly_one_bos(runtime, tmp_path):
    folder = tiny_llava(tmp_path / "model")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/own.jinja").write_text("{{ bos_token }}{{ messages[0].content }}")
    processor = runtime.processor(folder)
    (bos,) = processor.apply("<s>", add_special_tokens=False)["input_ids"][0]
    chats = [processor([user("<s>Hi")]), processor([user("<s>Hi")], chat_template="own")]
    for inputs in (*chats, processor.apply("Hi"), processor.apply("<s>Hi")):
        assert [at for at, token in enumerate(inputs["input_ids"][0]) if token == bos] == [0]
