"""The bytes that each token stands for. A tokenizer's own decoding loses those that are not whole characters."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from inlaid.core.cache import Cache, ScopedCache
from inlaid.core.text.tokenizer import Tokenizer, alternatives
from inlaid.errors import InlaidError

if TYPE_CHECKING:
    from inlaid.core.grammar.tokens import TokenTable

# A byte-level vocabulary writes printable bytes as themselves, and the others in order from U+0100.
_UNPRINTABLE = dict(enumerate([*range(33), *range(127, 161), 173], 256))
_BYTE = re.compile("<0x([0-9A-F]{2})>")
_PROBE = "a photographer's view"
_UNCACHED = ScopedCache(Cache(0), None)


def _byte_level(name: str) -> bytes:
    return name.translate(_UNPRINTABLE).encode("latin-1", "replace")


def _sentencepiece(name: str) -> bytes:
    return bytes.fromhex(byte[1]) if (byte := _BYTE.fullmatch(name)) else name.replace("▁", " ").encode()


class TokenBytes:
    """Tokens are looked up as they are met. Only a grammar needs them all."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._added = {token["id"]: text.encode() for text, token in tokenizer.added.items()}
        self._known = dict(self._added)
        self._read: Callable[[str], bytes] | None = None
        self._table: TokenTable | None = None

    async def of(self, ids: Sequence[int]) -> list[bytes]:
        if missing := [token for token in ids if token not in self._known]:
            self._known.update(zip(missing, await self._look_up(missing), strict=True))
        return [self._known[token] for token in ids]

    async def table(self) -> "TokenTable":
        from inlaid.core.grammar.tokens import TokenTable

        if self._table is None:
            tokens = await self._look_up(None)
            tokens += [b""] * (self.tokenizer.size - len(tokens))
            for token, data in self._added.items():
                tokens[token] = data
            self._table = TokenTable(tokens)
        return self._table

    async def encode(self, text: str, markers: Sequence[str]) -> list[int]:
        """The tokens of `text` in the middle of a reply, or none if the tokenizer would change it."""
        ids: list[int] = []
        for index, piece in enumerate(alternatives(markers).split(text)):
            if index % 2:
                ids.append(self.tokenizer.added[piece]["id"])
            elif piece:
                # Some tokenizers put a space before any text. It goes to a first character that joins no other.
                led = ("0" if piece[0] == "\n" else "\n") + piece
                own = (await self.tokenizer.encode([led], False, _UNCACHED))[led].tolist()
                data = await self.of(own)
                ids += own[next((n for n in range(1, 4) if b"".join(data[n:]) == piece.encode()), len(own)) :]
        return ids if b"".join(await self.of(ids)) == text.encode() else []

    async def _look_up(self, ids: Sequence[int] | None) -> list[bytes]:
        self._read = read = self._read or await self._find_reading()
        return list(map(read, await self.tokenizer.host.token_names(self.tokenizer.ref, ids)))

    async def _find_reading(self) -> Callable[[str], bytes]:
        """The way of reading tokens' names that agrees with the tokenizer's own decoder."""
        tokenizer = self.tokenizer
        ids = (await tokenizer.encode([_PROBE], False, _UNCACHED))[_PROBE].tolist()
        names, decoded = await tokenizer.host.token_names(tokenizer.ref, ids), await tokenizer.decode(ids)
        for read in (_byte_level, _sentencepiece):
            if b"".join(map(read, names)).strip() == decoded.strip().encode():
                return read
        raise InlaidError("unsupported_setting", "replies need a byte-level or SentencePiece-style vocabulary")
