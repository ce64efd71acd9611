"""JavaScript gives Python's ids and text, and `tiktoken.model` gives tiktoken's."""

import json
import random
import runpy

import pytest
import tiktoken
from tokenizers import AddedToken

from support import vocabularies
from support.overrides import overrides_for
from support.paths import ROOT
from support.strings import awkward

TEXTS = awkward(10_000, seed=1)
FEW = TEXTS[:1500]

KIMI_PATTERN = "|".join(
    [
        r"[\p{Han}]+",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    ]
)


@pytest.fixture
def agree(python, node):
    def check(data, texts, **settings):
        size, encoded = python(data, [("size",), ("encode", texts, True)], **settings)
        rng = random.Random(2)
        # Random ids make broken UTF-8. The low ones are bytes, and the high ones are added tokens or unknown.
        pool = [*range(min(400, size)), *range(size - 30, size + 3), *rng.choices(range(size), k=300)]
        sequences = [*encoded, *(rng.choices(pool, k=rng.randrange(8)) for _ in range(1000))]
        calls = [("encode", texts, True), ("encode", texts[:300], False), ("size",), ("added",), ("prefix",)]
        calls += [("suffix",), ("token_ids", texts[:300]), *(("decode", ids) for ids in sequences)]
        found, expected = node(data, calls, **settings), python(data, calls, **settings)
        assert [ascii(text) for text, ids, wanted in zip(texts, found[0], encoded, strict=True) if ids != wanted] == []
        assert [call for call, one, other in zip(calls, found, expected, strict=True) if one != other] == []

    return check


@pytest.mark.parametrize(
    ("name", "model_type"),
    [("smolvlm", "idefics3"), ("smolvlm", "smolvlm"), ("llava-1.5-7b-hf", "llava"), ("qwen3-vl", "qwen3_vl")],
)
def test_published_vocabularies(agree, published, name, model_type):
    folder = published(name)
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    agree((folder / "tokenizer.json").read_bytes(), TEXTS, overrides=overrides_for(model_type, config))


ADDED = [
    "\n",
    "\n\n",
    "<table>",
    "naïve",
    "你好",
    "im_e",
    AddedToken("<think>", lstrip=True, rstrip=True, normalized=False),
    AddedToken("the", single_word=True, normalized=False),
    AddedToken("... ", normalized=True),
]


@pytest.mark.parametrize("prepend", ["never", "first", "always"])
def test_sentencepiece_with_added_tokens(agree, prepend):
    agree(vocabularies.sentencepiece(["<s>", "<|im_end|>"], ADDED, bos="<s>", prepend=prepend), FEW)


def test_byte_level_with_added_tokens(agree):
    agree(vocabularies.byte_level(["<s>", "</s>", "<|im_end|>"], ADDED, bos="<s>", eos="</s>"), FEW)


@pytest.mark.parametrize("model_type", ["qwen2_vl", "florence2"])
def test_rebuilt_pipelines(agree, model_type):
    agree(vocabularies.byte_level(), TEXTS[:4000], overrides=overrides_for(model_type, {"add_prefix_space": True}))


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_forms(agree, form):
    agree(vocabularies.byte_level(), FEW, overrides={"normalizer": {"type": form}})


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"])
def test_split_behaviours(agree, behavior, invert):
    steps = [
        {"type": "Split", "pattern": {"Regex": r"[\s\p{P}]"}, "behavior": behavior, "invert": invert},
        {"type": "Digits", "individual_digits": False},
        {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True, "use_regex": False},
    ]
    agree(
        vocabularies.byte_level(), FEW[:400], overrides={"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    )


def test_metaspace_that_splits(agree):
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    agree(vocabularies.sentencepiece(), FEW, overrides={"normalizer": None, "pre_tokenizer": step, "decoder": step})


def test_merges_across_a_space(agree):
    file = json.loads(vocabularies.sentencepiece())
    file["model"]["vocab"]["e▁"] = len(file["model"]["vocab"])
    file["model"]["merges"].insert(0, ["e", "▁"])
    agree(json.dumps(file).encode(), [*vocabularies.PROSE, *FEW])


def test_merges_written_as_strings(agree):
    file = json.loads(vocabularies.byte_level())
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    agree(json.dumps(file).encode(), FEW)


def test_added_tokens_whose_ids_leave_gaps(agree):
    file = json.loads(vocabularies.byte_level(["<s>", "</s>"], ["<table>"]))
    for token in file["added_tokens"][1:]:
        token["id"] += 100
    agree(json.dumps(file).encode(), FEW)


def test_tiktoken_model(agree, python):
    data, added = vocabularies.tiktoken_model(["<|im_end|>", "<think>", "<é>"])
    added["[PAD]"] = max(added.values()) + 10
    settings = {"pattern": KIMI_PATTERN, "added": added}
    ranks = vocabularies.tiktoken_ranks()
    reference = tiktoken.Encoding("stand-in", pat_str=KIMI_PATTERN, mergeable_ranks=ranks, special_tokens=added)
    encoded, ids, size = python(
        data, [("encode", TEXTS, True), ("token_ids", list(added)), ("size",)], tiktoken=settings
    )
    assert encoded == [reference.encode(text, disallowed_special=()) for text in TEXTS]
    assert (ids, size) == (list(added.values()), reference.n_vocab)
    agree(data, TEXTS, tiktoken=settings)


def test_unicode_tables_are_the_librarys():
    script = runpy.run_path(str(ROOT / "build/unicode_tables.py"))
    assert json.loads(script["TARGET"].read_text()) == script["tables"](), "run build/unicode_tables.py"


@pytest.mark.parametrize("build", [vocabularies.byte_level, vocabularies.sentencepiece])
@pytest.mark.parametrize("unit", ["thethe", "   \n  ", "Is it 12? <table>"])
def test_a_million_characters_in_one_run(python, node, build, unit):
    """Quadratic work would not end at this length."""
    data, calls = build(added=["<table>"]), [("encode", [unit * (1_000_000 // len(unit))], True)]
    assert node(data, calls) == python(data, calls)


@pytest.mark.parametrize("build", [vocabularies.byte_level, vocabularies.sentencepiece])
def test_long_words_are_cut_only_where_nothing_merges(python, node, build):
    letters = ["the", "picture", "你好", "é", "𠀀", "東", "assistant"]
    calls = [("encode", ["".join(random.Random(seed).choices(letters, k=15_000)) for seed in range(3)], True)]
    assert node(build(), calls) == python(build(), calls)
