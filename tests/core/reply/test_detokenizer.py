"""Whatever the model writes reaches the reply, in pieces that never split a character or leak a stop string."""

import random
import re

import pytest
from tokenizers import Tokenizer

from support import vocabularies
from support.completions import Writer
from support.conversations import assistant, user, variant
from support.scripted import token_bytes
from support.strings import awkward

SPECIAL = ["<|im_start|>", "<end_of_utterance>", "<image>", "<|mark|>", "<|User|>"]
CONTINUED = {"messages": [user("Hi"), assistant("Yay 🎉")], "continue_final_message": True}
KINDS = {
    "byte level": lambda: vocabularies.byte_level(SPECIAL, ["<é>"]),
    "pieces": lambda: vocabularies.sentencepiece(SPECIAL, ["<é>"]),
    "pieces with a first space": lambda: vocabularies.sentencepiece(SPECIAL, ["<é>"], prepend="always"),
}


@pytest.fixture(scope="module", params=KINDS)
def writer(request, tiny_checkpoint, tmp_path_factory):
    folder = variant(tiny_checkpoint, tmp_path_factory.mktemp("words") / "model")
    (folder / "generation_config.json").unlink()
    (folder / "tokenizer.json").write_bytes(KINDS[request.param]())
    writer = Writer(folder)
    writer.library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    writer.bytes = token_bytes(writer.library)
    return writer


def spell(writer, text, draw):
    """Any of the ways to write a text in the vocabulary, and not only the tokenizer's own."""
    ids, data = [], text.encode()
    plain = [(own, n) for n, own in enumerate(writer.bytes) if n not in writer.tokenizer.special and own in data]
    while data:
        own, token = draw.choice([(own, n) for own, n in plain if data.startswith(own)])
        ids, data = [*ids, token], data[len(own) :]
    return ids


def test_any_spelling_of_a_text_gives_that_text(writer):
    draw = random.Random(0)
    for text in [" 日本語 🧑‍🚀 café " * 9, "😀", "a\ufffd", "  indented", "▁", *awkward(100, seed=1)]:
        assert writer.recite(spell(writer, text, draw), **CONTINUED).text == text


@pytest.mark.parametrize("skip", [True, False])
def test_random_tokens_are_decoded_as_the_tokenizers_library_does(writer, skip):
    draw, library = random.Random(1), writer.library
    tokens = [n for n in range(len(writer.bytes)) if library.id_to_token(n) not in ("<end_of_utterance>", "<é>")]
    pieces = [n for n in tokens if not re.fullmatch("<0x[89A-F].>", library.id_to_token(n))]
    anchor = library.token_to_id("a")
    for _ in range(150):
        # For one bad byte token the library gives up the whole run of them, so those are tested below.
        ids = draw.choices([*pieces, *tokens[-4:] * 20], k=draw.randint(0, 40))
        expected = library.decode([anchor, *ids], skip_special_tokens=skip)[1:]
        assert writer.recite(ids, **CONTINUED, skip_special_tokens=skip).text == expected
        ids = draw.choices(tokens, k=20)
        expected = b"".join(writer.bytes[n] for n in ids).decode(errors="replace")
        assert writer.recite(ids, **CONTINUED, skip_special_tokens=False).text == expected


def test_an_added_token_is_its_own_text(writer):
    assert writer.recite([writer.library.token_to_id("<é>")]).text == "<é>"


def test_only_the_space_that_the_template_writes_is_dropped(writer, tiny_checkpoint, tmp_path):
    assert writer.recite(spell(writer, "   x = 1", random.Random(0))).text == "  x = 1"
    template = "{% for m in messages %}<|im_start|>{{ m.content[0].text }}<end_of_utterance>{% endfor %}<|im_start|>"
    other = Writer(variant(tiny_checkpoint, tmp_path / "model", chat_template={"chat_template": template}))
    assert other.recite(Tokenizer.from_file(str(tmp_path / "model/tokenizer.json")).encode(" x").ids).text == " x"


def test_a_character_that_the_limit_cuts_is_left_out(writer):
    ids = [writer.bytes.index(bytes([byte])) for byte in "a😀".encode()]
    assert writer.recite(ids, max_new_tokens=3).text == "a"
    assert writer.recite(ids[:3]).text == "a\ufffd"


def test_a_reply_ends_at_the_first_stop_string_that_is_whole(writer):
    draw = random.Random(0)
    for _ in range(200):
        text = "".join(draw.choices("ab é", k=30))
        stops = ["".join(draw.choices("ab é", k=draw.randint(1, 5))) for _ in range(draw.randint(1, 3))]
        found = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
        reply = writer.recite(spell(writer, text, draw), **CONTINUED, stop=stops)
        assert (reply.text, reply.finish_reason) == (text[: min(found)[1]] if found else text, "stop")


def test_a_stop_string_does_not_count_before_min_new_tokens(writer):
    ids = [writer.bytes.index(bytes([byte])) for byte in b"ab." * 30]
    for least in range(12):
        reply = writer.recite(ids, stop="b.", min_new_tokens=least)
        count = least // 3 * 3 + 3  # the first "." after that many tokens
        assert (reply.token_ids, reply.text) == (ids[:count], ("ab." * 30)[: count - 2])


def test_a_stop_string_may_be_or_hold_a_special_token(writer):
    a, space, tag, role = (writer.bytes.index(data) for data in (b"a", b" ", b"<|mark|>", b"<|User|>"))
    ids = [a, tag, a, space, role, a]
    assert writer.recite(ids).text == "aa a"
    assert writer.recite(ids, stop="User").text == "aa a"
    for stop, text in (("<|User|>", "aa "), (" <|User|>", "aa"), ("<|User|>a", "aa "), ("aa", "")):
        assert writer.recite(ids, stop=stop).text == text
    assert writer.recite(ids, stop="<|User|>", skip_special_tokens=False).text == "a<|mark|>a "
