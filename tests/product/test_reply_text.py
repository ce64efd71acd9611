"""Streamed pieces never split a character or leak part of a stop string."""

import random

import pytest

from inlaid import Processor
from inlaid.core.cache import Cache, Shelf
from inlaid.core.generation.detokenizer import ReplyText
from inlaid.native.sync import finish
from support import vocabularies
from support.conversations import variant
from support.strings import awkward


@pytest.fixture(params=["byte_level", "sentencepiece"])
def lexicon(request, tiny_checkpoint, tmp_path):
    folder = variant(tiny_checkpoint, tmp_path / "model", tokenizer_config={"tokenizer_class": "LlamaTokenizer"})
    tokenizer = getattr(vocabularies, request.param)(["<image>", "<s>"], [])
    (folder / "tokenizer.json").write_bytes(tokenizer)
    return Processor.from_pretrained(folder)._core.lexicon


def pieces(lexicon, words, stops=()):
    ids = finish(lexicon.encode([":" + words], True, Shelf(Cache(0), None)))[":" + words].tolist()
    start = len(finish(lexicon.encode([":"], True, Shelf(Cache(0), None)))[":"])
    text, given = ReplyText(lexicon, stops, continues=True), []
    finish(text.follow(ids[start - 1]))
    for token in ids[start:]:
        if not text.stopped:
            given.append(finish(text.add(token)))
    return [*given, finish(text.finish())]


def test_pieces_add_up_to_the_text_and_hold_whole_characters(lexicon):
    for words in [" 日本語 🧑‍🚀 café " * 9, *(f" a{words}" for words in awkward(200, seed=1))]:
        if "\ufffd" not in words and "▁" not in words:
            assert "".join(pieces(lexicon, words)) == words


def test_nothing_from_a_stop_string_on_is_given_out(lexicon):
    draw = random.Random(0)
    for _ in range(200):
        words, stop = (" " + "".join(draw.choices("ab é", k=30)), "".join(draw.choices("ab é", k=draw.randint(1, 4))))
        assert "".join(pieces(lexicon, words, [stop])) == words.partition(stop)[0]
