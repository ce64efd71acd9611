"""With `overrides`, a tokenizer gives the ids of transformers' `AutoTokenizer`."""

import json

import pytest
import tokenizers
from transformers import AutoTokenizer

from inlaid import InlaidError, Processor
from inlaid.native.tokenizer import Tokenizer
from support import families, vocabularies
from support.overrides import overrides_for
from support.strings import awkward

TEXTS = awkward(1000, seed=6)
SPECIAL = ["<s>", "</s>", "<bos>", "<eos>", "<pad>", "<mask>", "<unk>", "<|endoftext|>"]


def assert_matches_transformers(folder, model_type):
    reference = AutoTokenizer.from_pretrained(folder)
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    ours = Tokenizer((folder / "tokenizer.json").read_bytes(), overrides_for(model_type, config), None)
    framed = [[*ours.prefix, *ids, *ours.suffix] for ids in ours.encode(TEXTS, True)]
    assert framed == reference(TEXTS, split_special_tokens=True).input_ids
    assert [ours.decode(ids) for ids in framed] == reference.backend_tokenizer.decode_batch(framed, False)
    assert {token["content"]: token["id"] for token in ours.added} == reference.get_added_vocab()


@pytest.mark.parametrize("name", ["smolvlm", "llava-1.5-7b-hf", "qwen2-vl", "qwen2.5-vl", "qwen3-vl"])
def test_published(published, name):
    folder = published(name)
    assert_matches_transformers(folder, json.loads((folder / "config.json").read_bytes())["model_type"])


@pytest.mark.parametrize("listed", [False, True], ids=["bare config", "config lists tokens"])
@pytest.mark.parametrize(
    ("model_type", "tokenizer_class", "build"),
    [
        ("idefics3", "GPT2Tokenizer", vocabularies.byte_level),
        ("idefics3", "PreTrainedTokenizerFast", vocabularies.byte_level),
        ("smolvlm", "GPT2Tokenizer", vocabularies.byte_level),
        ("llava", "LlamaTokenizer", vocabularies.sentencepiece),
        ("llava", "Qwen2Tokenizer", vocabularies.byte_level),
        ("llava_next", "LlamaTokenizerFast", vocabularies.sentencepiece),
        ("janus", "LlamaTokenizerFast", vocabularies.byte_level),
        ("multi_modality", "LlamaTokenizer", vocabularies.byte_level),
        ("qwen2_vl", "Qwen2TokenizerFast", vocabularies.byte_level),
        ("qwen2_5_vl", None, vocabularies.byte_level),
        ("qwen3_vl", "PreTrainedTokenizerFast", vocabularies.byte_level),
        ("qwen3_5", "Qwen2Tokenizer", vocabularies.byte_level),
        ("qwen3_5", None, vocabularies.byte_level),
        ("gemma3", "GemmaTokenizer", vocabularies.sentencepiece),
        ("gemma3", None, vocabularies.sentencepiece),
        ("paligemma", "GemmaTokenizer", vocabularies.sentencepiece),
        ("florence2", "BartTokenizer", vocabularies.byte_level),
        ("florence2", None, vocabularies.byte_level),
        ("kimi_k25", "GPT2Tokenizer", vocabularies.byte_level),
    ],
)
def test_stand_ins(tmp_path, model_type, tokenizer_class, build, listed):
    # The file has steps that no class would build, so that it shows whether transformers kept them.
    odd = tokenizers.Tokenizer.from_buffer(build(SPECIAL, ["\n\n"], bos="<s>", eos=None if listed else "</s>"))
    odd.normalizer = tokenizers.normalizers.Lowercase()
    odd.save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": tokenizer_class, "add_bos_token": False, "add_eos_token": True}
    if listed:
        tokens = json.loads(odd.to_str())["added_tokens"]
        config |= {"added_tokens_decoder": {token.pop("id"): token for token in tokens}, "add_prefix_space": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert_matches_transformers(tmp_path, model_type)


@pytest.mark.parametrize(
    "config",
    [
        {"extra_special_tokens": ["<new>", "<other>"]},
        {"extra_special_tokens": {"new_token": "<new>"}},
        {"additional_special_tokens": ["<other>", "<new>"], "mask_token": "<mask>"},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["llava", "qwen2"])
def test_special_tokens_that_only_the_config_names(tmp_path, name, config):
    folder, text = families.build(name, tmp_path, tokenizer_config=config), "<new> a <other>b<mask>"
    processor, reference = Processor.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = processor.apply(text)["input_ids"][0].tolist()
    assert ids == reference(text).input_ids
    assert processor.decode(ids) == reference.decode(ids)


def test_a_tokenizer_that_would_spell_out_its_tags_is_refused(tmp_path):
    with pytest.raises(InlaidError, match="split_special_tokens"):
        Processor.from_pretrained(families.build("llava", tmp_path, tokenizer_config={"split_special_tokens": True}))
