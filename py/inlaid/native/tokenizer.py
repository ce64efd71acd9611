"""Text to ids and back in CPython. `Tokenizers` in `inlaid.core.host` says what each call means."""

import codecs
import json
import threading
from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers
from tokenizers import pre_tokenizers

from inlaid.core.host.tokenizers import AddedToken, Tiktoken
from inlaid.core.host.values import HostFailure


class Tokenizer:
    """A `tokenizer.json` with `overrides` in place of its sections, or a `tiktoken.model`. Threads may share one."""

    def __init__(self, data: bytes, overrides: Mapping[str, Any], tiktoken: Tiktoken | None) -> None:
        data = data.removeprefix(codecs.BOM_UTF8)
        self._codec = _Ranks(data, tiktoken) if tiktoken else _Pipeline(data, overrides)
        self.size: int = self._codec.size
        self.added: list[AddedToken] = self._codec.added
        self.prefix, self.suffix = self._codec.frame()

    def reserve(self, ids: Sequence[int]) -> None:
        self._codec.reserve(ids)

    def encode(self, texts: Sequence[str], opening: bool) -> list[list[int]]:
        return self._codec.encode(texts, opening)

    def decode(self, ids: Sequence[int]) -> str:
        return self._codec.decode([token for token in ids if 0 <= token < self.size])

    def token_names(self, ids: Sequence[int]) -> list[str]:
        return [self._codec.token_name(token) for token in ids]

    def token_ids(self, tokens: Sequence[str]) -> list[int | None]:
        return [self._codec.token_id(token) for token in tokens]


class _Pipeline:
    """A `tokenizer.json`, run by the tokenizers library."""

    def __init__(self, data: bytes, overrides: Mapping[str, Any]) -> None:
        try:
            self._tokenizer = _parse(data, {**overrides, "truncation": None, "padding": None})
        except Exception as error:  # the library raises no narrower class
            raise HostFailure("damaged", str(error)) from error
        self._tokenizer.encode_special_tokens = True
        self._tokens = dict(sorted(self._tokenizer.get_added_tokens_decoder().items()))
        self.added = [
            AddedToken(id=index, content=token.content, special=token.special, lstrip=token.lstrip, rstrip=token.rstrip)
            for index, token in self._tokens.items()
        ]
        self.size = max(self._tokenizer.get_vocab_size(with_added_tokens=False), max(self._tokens, default=-1) + 1)
        self._first_only = _marking_first_word(self._tokenizer.pre_tokenizer)
        # Reserving and encoding both change the library's settings, which it forbids during another thread's call.
        self._lock = threading.Lock()

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that the post-processor puts on each side of a text."""
        text = tokenizers.Encoding()
        mark = 2**32 - 1
        text.pad(1, pad_id=mark)
        ids = self._tokenizer.post_process(text).ids
        return ids[: ids.index(mark)], ids[ids.index(mark) + 1 :]

    def reserve(self, ids: Sequence[int]) -> None:
        # The library leaves the spelling of special tokens alone, so these become special to it.
        tokens = [self._tokens[index] for index in ids if index in self._tokens and not self._tokens[index].special]
        with self._lock:
            self._tokenizer.add_special_tokens(tokens)

    def encode(self, texts: Sequence[str], opening: bool) -> list[list[int]]:
        with self._lock:
            for step in self._first_only:
                step.prepend_scheme = "first" if opening else "never"
            # A batch of one releases the GIL, and does not need the library's threads, which a forked child lacks.
            return [self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids for text in texts]

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def token_name(self, token: int) -> str:
        return self._tokenizer.id_to_token(token) or ""

    def token_id(self, token: str) -> int | None:
        index: int | None = self._tokenizer.token_to_id(token)
        return index


def _parse(data: bytes, sections: Mapping[str, Any]) -> tokenizers.Tokenizer:
    # A repeated key's last value wins, so appending the sections spares Python a pass over the vocabulary.
    body = data.rstrip()
    if not body.endswith(b"}"):
        raise ValueError("the file is not a whole JSON object")
    return tokenizers.Tokenizer.from_buffer(b"".join([memoryview(body)[:-1], b",", json.dumps(sections)[1:].encode()]))


def _marking_first_word(step: Any) -> list[Any]:
    """The pre-tokenizer's steps that put a space before a prompt's first word only."""
    if isinstance(step, pre_tokenizers.Sequence):
        steps: Any = step  # it can be iterated, though its type stub does not say so
        return [found for inner in steps for found in _marking_first_word(inner)]
    return [step] if isinstance(step, pre_tokenizers.Metaspace) and step.prepend_scheme == "first" else []


class _Ranks:
    """A `tiktoken.model`, run by the tiktoken library. Every added token is special."""

    def __init__(self, data: bytes, settings: Tiktoken) -> None:
        try:
            import tiktoken
        except ImportError as error:
            raise HostFailure("unavailable", "pip install 'inlaid[tiktoken]'") from error
        try:
            self._ranks = _read_ranks(data)
            self._encoding = tiktoken.Encoding(
                "inlaid", pat_str=settings["pattern"], mergeable_ranks=self._ranks, special_tokens=settings["added"]
            )
        except ValueError as error:
            raise HostFailure("damaged", str(error)) from error
        self._added = settings["added"]
        self._known = {*self._ranks.values(), *self._added.values()}
        self.size = self._encoding.n_vocab
        self.added = [
            AddedToken(id=index, content=content, special=True, lstrip=False, rstrip=False)
            for content, index in sorted(self._added.items(), key=lambda item: item[1])
        ]

    def frame(self) -> tuple[list[int], list[int]]:
        return [], []

    def reserve(self, ids: Sequence[int]) -> None:
        """Nothing changes: `encode` already reads every added token's spelling as text."""

    def encode(self, texts: Sequence[str], opening: bool) -> list[list[int]]:
        return [self._encoding.encode_ordinary(text) for text in texts]

    def decode(self, ids: list[int]) -> str:
        return self._encoding.decode([token for token in ids if token in self._known])

    def token_name(self, token: int) -> str:
        """A character for each byte."""
        return self._encoding.decode_single_token_bytes(token).decode("latin-1") if token in self._known else ""

    def token_id(self, token: str) -> int | None:
        return self._added.get(token, self._ranks.get(token.encode()))


def _read_ranks(data: bytes) -> dict[bytes, int]:
    lines = (line.split() for line in data.splitlines() if line.strip())
    ranks = {b64decode(token, validate=True): int(rank) for token, rank in lines}
    # The library would panic on either fault, the first only once a text has such a byte.
    if any(bytes([byte]) not in ranks for byte in range(256)):
        raise ValueError("some bytes have no token")
    if len(set(ranks.values())) < len(ranks):
        raise ValueError("two tokens have the same rank")
    return ranks
