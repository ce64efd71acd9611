"""Streamed pieces never split a character or leak part of a stop string."""

import random

import pytest

from inlaid import Processor
from inlaid.core.cache import Cache, ScopedCache
from inlaid.core.generation.detokenizer import Detokenizer
from inlaid.native.sync import run_sync
from support import vocabularies
from support.conversations import variant
from support.strings import awkward


@pytest.fixture(params=["byte_level", "sentencepiece"])
def tokenizer(request, tiny_checkpoint, tmp_path):
    folder = variant(tiny_checkpoint, tmp_path / "model", tokenizer_config={"tokenizer_class": "LlamaTokenizer"})
    tokenizer = getattr(vocabularies, request.param)(["<image>", "<s>"], [])
    (folder / "tokenizer.json").write_bytes(tokenizer)
    return Processor.from_pretrained(folder)._core.tokenizer


def pieces(tokenizer, words, stops=()):
    ids = run_sync(tokenizer.encode([":" + words], True, ScopedCache(Cache(0), None)))[":" + words].tolist()
    start = len(run_sync(tokenizer.encode([":"], True, ScopedCache(Cache(0), None)))[":"])
    text, given = Detokenizer(tokenizer, stops, continues=True), []
    run_sync(text.follow(ids[start - 1]))
    for token in ids[start:]:
        if not text.stopped:
            given.append(run_sync(text.add(token)))
    return [*given, run_sync(text.finish())]


def test_pieces_add_up_to_the_text_and_hold_whole_characters(tokenizer):
    for words in [" 日本語 🧑‍🚀 café " * 9, *(f" a{words}" for words in awkward(200, seed=1))]:
        if "\ufffd" not in words and "▁" not in words:
            assert "".join(pieces(tokenizer, words)) == words


def test_nothing_from_a_stop_string_on_is_given_out(tokenizer):
    draw = random.Random(0)
    for _ in range(200):
        words, stop = (" " + "".join(draw.choices("ab é", k=30)), "".join(draw.choices("ab é", k=draw.randint(1, 4))))
        assert "".join(pieces(tokenizer, words, [stop])) == words.partition(stop)[0]
