"""What `Tokenizers` in `host.py` promises, in each host."""

import codecs
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers

from inlaid.core.host.values import HostFailure
from inlaid.native.tokenizer import Tokenizer
from support import vocabularies
from support.strings import awkward

WORDS = {"pattern": r"\S+|\s+", "added": {}}


def whole(data):
    return tokenizers.Tokenizer.from_buffer(data)


def test_describes_the_vocabulary(host):
    mask = tokenizers.AddedToken("<mask>", lstrip=True)
    data = vocabularies.byte_level(["<s>", "</s>", mask], ["<table>"], bos="<s>", eos="</s>")
    calls = [("size",), ("prefix",), ("suffix",), ("token_ids", ["<table>", "!", "no such token"]), ("added",)]
    *facts, added = host(data, calls)
    assert facts == [1504, [1500], [1501], [1503, 0, None]]
    assert added[2:] == [
        {"id": 1502, "content": "<mask>", "special": True, "lstrip": True, "rstrip": False},
        {"id": 1503, "content": "<table>", "special": False, "lstrip": False, "rstrip": False},
    ]


def test_control_tokens_are_spelled_as_text(host):
    data = vocabularies.byte_level(["<s>"], ["<think>", "<table>"])
    text = "a<s>b<think>c<table>"
    calls = [("encode", [text], True), ("reserve", [1501, 7]), ("encode", [text], True), ("decode", [1500, 1501])]
    before, _, after, decoded = host(data, calls)
    plain = whole(vocabularies.byte_level())
    assert before == [[*plain.encode("a<s>b").ids, 1501, *plain.encode("c").ids, 1502]]
    assert after == [[*plain.encode("a<s>b<think>c").ids, 1502]]
    assert decoded == "<s><think>"


@pytest.mark.parametrize("prepend", ["never", "first", "always"])
def test_runs_join_into_the_whole_prompt(host, prepend):
    data = vocabularies.sentencepiece(["<mark>"], ["\n\n"], prepend=prepend)
    reference = whole(data)
    starts, ends = awkward(300, seed=3), awkward(300, seed=4)
    opened, followed = host(data, [("encode", starts, True), ("encode", ends, False)])
    joined = [[*one, reference.token_to_id("<mark>"), *other] for one, other in zip(opened, followed, strict=True)]
    assert joined == [reference.encode(f"{start}<mark>{end}").ids for start, end in zip(starts, ends, strict=True)]


def test_ignores_a_byte_order_mark_truncation_and_padding(host):
    stored = whole(vocabularies.byte_level())
    texts = ["", "What is in this picture?"]
    expected = [stored.encode(text).ids for text in texts]
    stored.enable_truncation(2)
    stored.enable_padding(length=40)
    data = codecs.BOM_UTF8 + stored.to_str().encode() + b"\r\n"
    assert host(data, [("encode", texts, True), ("prefix",), ("suffix",)]) == [expected, [], []]


def test_decodes_unknown_ids_and_broken_text(host):
    data = vocabularies.byte_level()
    half = whole(data).token_to_id("ä")  # the first byte of a three-byte character
    calls = [("decode", []), ("decode", [-200, 0, 2**40, 1500]), ("decode", [half, 0])]
    assert host(data, calls) == ["", "!", "\ufffd!"]


@pytest.mark.parametrize("data", [b"", b"<!doctype html>", b"{}", b"[]", b'{"model": {"type": "BPE", "vocab": {}'])
def test_refuses_damaged_json(host, data):
    with pytest.raises(HostFailure) as caught:
        host(data, [])
    assert caught.value.kind == "damaged"
    assert caught.value.detail


@pytest.mark.parametrize(
    "damage", [lambda data: data[:500], lambda data: data + b"<html>", lambda data: data + b"enp6enp6 7\n"]
)
def test_refuses_damaged_ranks(host, damage):
    with pytest.raises(HostFailure) as caught:
        host(damage(vocabularies.tiktoken_model()[0]), [], tiktoken=WORDS)
    assert caught.value.kind == "damaged"


def test_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    with pytest.raises(HostFailure, match=r"unavailable.*inlaid\[tiktoken\]"):
        Tokenizer(vocabularies.tiktoken_model()[0], {}, WORDS)


def test_threads_share_a_tokenizer():
    tokenizer = Tokenizer(vocabularies.sentencepiece(added=["<unused>"], prepend="first"), {}, None)
    texts = awkward(50, seed=5)

    def work(opening):
        tokenizer.reserve([tokenizer.size - 1])
        encoded = tokenizer.encode(texts, opening)
        return encoded, tokenizer.decode(encoded[1])

    expected = [work(True), work(False)]
    assert expected[0] != expected[1]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [True, False] * 50)) == expected * 50
