"""Patterns match what Python's `re` matches, and a state allows exactly the tokens that can follow."""

import random
import re
from itertools import product

import pytest
from tokenizers import Tokenizer

from inlaid.core.grammar.automaton import Automaton
from inlaid.core.grammar.expressions import characters
from inlaid.core.grammar.patterns import pattern
from inlaid.core.grammar.schema import Compiler
from inlaid.core.grammar.tokens import TokenTable
from support import vocabularies
from support.conversations import refusal
from support.random_schemas import compact, random_schema
from support.scripted import token_bytes

ATOMS = ["a", "b", "é", ".", r"\d", r"\W", r"\S", "[^a]", "[a-é]", r"[\d\-b]", r"\x61", r"\u00e9", "😀", "()"]
COUNTS = ["", "", "", "*", "+", "?", "{2}", "{0,2}", "{2,}", "+?"]
TEXTS = ["".join(signs) for size in range(4) for signs in product("ab1é😀", repeat=size)]


def random_pattern(draw, depth=2):
    def item():
        group = depth and draw.random() < 0.3
        atom = f"({draw.choice(['', '?:'])}{random_pattern(draw, depth - 1)})" if group else draw.choice(ATOMS)
        return atom + draw.choice(COUNTS)

    return "|".join("".join(item() for _ in range(draw.randint(1, 3))) for _ in range(draw.choice([1, 1, 2])))


@pytest.mark.parametrize("search", [False, True])
def test_random_patterns(search):
    draw = random.Random(0)
    for _ in range(150):
        look = draw.choice(["", "", f"(?={random_pattern(draw, 0)})", f"(?!{random_pattern(draw, 0)}$)"])
        source = draw.choice(["", "^"]) + look + random_pattern(draw) + draw.choice(["", "$"])
        start, theirs = Automaton().start(pattern(source, Automaton(), search=search)), re.compile(source, re.ASCII)
        for text in TEXTS:
            found = theirs.search(text) if search else theirs.fullmatch(text)
            assert start.read(text.encode()).accepts == bool(found), (source, text)


def test_a_range_of_characters_is_exactly_their_utf_8():
    draw = random.Random(0)
    edges = [0, 0x7F, 0x80, 0x7FF, 0x800, 0xFFF, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x3FFFF, 0x40040, 0x10FFFF]

    def count(state):
        return state.accepts + sum(len(run) * count(after) for run, after in state.edges())

    for _ in range(100):
        low, high = sorted(draw.choice([draw.choice(edges), draw.randrange(1 << draw.randint(7, 15))]) for _ in "ab")
        start = Automaton().start(characters(((low, high),)))
        assert count(start) == high - low + 1 - (2048 if low < 0xD800 < high else 0)
        assert all(start.read(chr(code).encode()).accepts == (low <= code <= high) for code in [*edges, low, high])


@pytest.mark.parametrize("source", [r"\bword", r"(a)\1", r"\p{L}", "(?<=a)b", "(?i)a", "a^b", "(a$)*", "((?=a)b)+"])
def test_what_cannot_be_enforced_is_refused(source):
    assert repr(source) in refusal("unsupported_schema", pattern, source, Automaton()).message


@pytest.mark.parametrize("source", ["(", "a)", "[a", "[b-a]", "*", "a**", "a{2,1}", "\\", r"\u{110000}"])
def test_a_malformed_pattern(source):
    refusal("invalid_option", pattern, source, Automaton())


@pytest.mark.parametrize("source", ["a" * 5000, "(" * 100 + ")" * 100], ids=len)
def test_a_pattern_that_is_too_long_or_too_deep_is_refused(source):
    refusal("limit", pattern, source, Automaton())


def test_the_walk_over_a_vocabulary_finds_exactly_the_tokens_that_may_follow():
    draw, tokens = random.Random(0), [b"", *token_bytes(Tokenizer.from_buffer(vocabularies.byte_level()))]
    table = TokenTable(tokens)
    for _ in range(40):
        schema, value = random_schema(draw)
        data = compact(value).encode()
        state = Automaton().start(Compiler(schema, Automaton()).value()).read(data[: draw.randrange(len(data))])
        assert table.allowed(state).tolist() == [n for n, own in enumerate(tokens) if own and state.read(own)]
