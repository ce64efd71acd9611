"""The host's tokenizer, which sees plain text alone."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypedDict

from inlaid.core.host.values import Array, Ref


class AddedToken(TypedDict):
    id: int
    content: str
    special: bool
    lstrip: bool
    rstrip: bool


class Tiktoken(TypedDict):
    """What a `tiktoken.model` file leaves unsaid."""

    pattern: str  # the split pattern, in tiktoken's own syntax
    added: dict[str, int]


class Vocabulary(TypedDict):
    ref: Ref
    size: int  # the highest id, plus one
    added: list[AddedToken]
    prefix: list[int]  # ids that the tokenizer's post-processor puts before a text, such as BOS
    suffix: list[int]  # and after it


class Tokenizers(Protocol):
    async def open_tokenizer(self, file: Ref, overrides: Mapping[str, Any], tiktoken: Tiktoken | None) -> Vocabulary:
        """Load a `tokenizer.json` with `overrides` in place of its top-level sections, or a `tiktoken.model`.

        With None for the file, `overrides` are the whole tokenizer.
        """

    async def reserve(self, tokenizer: Ref, ids: Sequence[int]) -> None:
        """Make `encode` treat the spelling of these added tokens, and of every special one, as ordinary text."""

    async def encode(self, tokenizer: Ref, texts: Sequence[str], opening: bool) -> list[Array]:
        """Encode each text with no prefix or suffix: as a prompt's start if `opening`, else as following a token."""

    async def decode_ids(self, tokenizer: Ref, ids: Sequence[int]) -> str:
        """Ids to text, added tokens included. Unknown ids give nothing, and broken UTF-8 gives U+FFFD."""

    async def token_names(self, tokenizer: Ref, ids: Sequence[int] | None) -> list[str]:
        """How the vocabulary itself writes these tokens, or with None all of them. An unknown id gives ""."""

    async def token_ids(self, tokenizer: Ref, tokens: Sequence[str]) -> list[int | None]: ...
