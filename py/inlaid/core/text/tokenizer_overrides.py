"""Where transformers departs from a model's `tokenizer.json`.

`AutoTokenizer` picks a class from the model type and `tokenizer_config.json`. Most classes keep only the file's
vocabulary, merges and post-processor, and build the other steps themselves. `overrides` gives those steps in the
file's own format, so that every host can load them.

`LlamaTokenizer` is absent because transformers reads the file as it is for each supported model that names it, either
by its model type or because its vocabulary is byte-level.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from inlaid.core.family.family import Family

Config: TypeAlias = Mapping[str, Any]
Sections: TypeAlias = dict[str, Any]

# SentencePiece's way with spaces and bytes, as a normalizer and as a decoder's steps.
MARK_SPACES: Sections = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
JOIN_PIECES: list[Sections] = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]

BART_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}

_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Qwen3.5 counts combining marks as letters.
_QWEN3_5_WORDS = _QWEN_WORDS.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")


def overrides(family: Family, tokenizer_config: Config) -> Sections:
    """The top-level sections of `tokenizer.json` to replace, so that ids equal `AutoTokenizer`'s."""
    if (rebuild := _rebuilder(family, tokenizer_config)) is None:
        return {}
    sections = rebuild(tokenizer_config)
    if added := _added_tokens(tokenizer_config):
        sections["added_tokens"] = added
    return sections


def implied_tokens(family: Family, tokenizer_config: Config) -> Mapping[str, str]:
    """The special tokens that the tokenizer's class has where its config names none."""
    return BART_TOKENS if _rebuilder(family, tokenizer_config) is _roberta else {}


def _rebuilder(family: Family, config: Config) -> Callable[[Config], Sections] | None:
    name = (None if family.tokenizer_class_wins else config.get("tokenizer_class")) or family.tokenizer_class
    return None if family.tokenizer_as_written else _CLASSES.get(name.removesuffix("Fast"))


def _gpt2(config: Config) -> Sections:
    return {"normalizer": None, "pre_tokenizer": _byte_level(config, split=True), "decoder": _byte_level(config)}


def _roberta(config: Config) -> Sections:
    ids = {token["content"]: token["id"] for token in _added_tokens(config)}
    first, last = _spelling(config.get("cls_token", "<s>")), _spelling(config.get("sep_token", "</s>"))
    if first not in ids or last not in ids:
        return _gpt2(config)  # only the file knows the ids, and its own post-processor has them
    frame = {"type": "BertProcessing", "cls": [first, ids[first]], "sep": [last, ids[last]]}
    return {**_gpt2(config), "post_processor": frame}


def _qwen2(config: Config, pattern: str = _QWEN_WORDS) -> Sections:
    words = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [words, _byte_level(config)]},
        "decoder": _byte_level(config),
    }


def _gemma(config: Config) -> Sections:
    # The class also splits at spaces, but its normalizer leaves none.
    return {"normalizer": MARK_SPACES, "pre_tokenizer": None, "decoder": {"type": "Sequence", "decoders": JOIN_PIECES}}


_CLASSES: dict[str, Callable[[Config], Sections]] = {
    "BartTokenizer": _roberta,
    "GemmaTokenizer": _gemma,
    "GPT2Tokenizer": _gpt2,
    "Qwen2Tokenizer": _qwen2,
    "Qwen3_5Tokenizer": lambda config: _qwen2(config, _QWEN3_5_WORDS),
    "RobertaTokenizer": _roberta,
}


def _byte_level(config: Config, split: bool = False) -> Sections:
    space = bool(config.get("add_prefix_space"))
    return {"type": "ByteLevel", "add_prefix_space": space, "trim_offsets": True, "use_regex": split}


def _added_tokens(config: Config) -> list[Sections]:
    """The config's list of added tokens, which a rebuilt tokenizer takes in place of the file's."""
    listed = {int(index): token for index, token in config.get("added_tokens_decoder", {}).items()}
    return [
        {
            "id": index,
            "content": token["content"],
            "normalized": token.get("normalized", not token.get("special")),
            **{flag: token.get(flag, False) for flag in ("special", "lstrip", "rstrip", "single_word")},
        }
        for index, token in sorted(listed.items())
    ]


def _spelling(token: str | Config | None) -> str | None:
    return token["content"] if isinstance(token, Mapping) else token
