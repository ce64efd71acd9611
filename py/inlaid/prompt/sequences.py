"""A prompt's two forms, text and ids, and the conversions between them."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Protocol, TypeAlias

from inlaid.errors import InputError

PromptSeq: TypeAlias = str | list[int]


class TokenizerLike(Hashable, Protocol):
    """The two tokenizer methods that the engine calls. A tokenizer must also be hashable."""

    def encode(self, text: str, /, *, add_special_tokens: bool) -> list[int]: ...

    def decode(self, ids: list[int], /, *, skip_special_tokens: bool) -> str: ...


def as_ids(tokenizer: TokenizerLike | None, seq: PromptSeq) -> Sequence[int]:
    """`seq` as ids, with no special tokens added. The result may be `seq` itself."""
    if not isinstance(seq, str):
        return seq
    if tokenizer is None:
        raise InputError("tokenizer_required", f"Cannot turn the text {seq[:40]!r} into ids: pass a tokenizer, or ids.")
    return _encode(tokenizer, seq)


def as_text(tokenizer: TokenizerLike | None, seq: PromptSeq) -> str:
    """`seq` as text, with its special tokens kept."""
    if isinstance(seq, str):
        return seq
    if tokenizer is None:
        raise InputError("tokenizer_required", f"Cannot turn the ids {seq[:10]} into text: pass a tokenizer, or text.")
    return _decode(tokenizer, tuple(seq))


@lru_cache(maxsize=2048)
def _encode(tokenizer: TokenizerLike, text: str) -> tuple[int, ...]:
    # A tuple, so that no caller can alter the memo.
    return tuple(tokenizer.encode(text, add_special_tokens=False))


@lru_cache(maxsize=2048)
def _decode(tokenizer: TokenizerLike, ids: tuple[int, ...]) -> str:
    return tokenizer.decode(list(ids), skip_special_tokens=False)
