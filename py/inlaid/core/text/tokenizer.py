"""Text to ids. The core alone turns spellings into control tokens; the host's tokenizer sees only what lies between."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, Self

import numpy as np

from inlaid.core.cache import ScopedCache
from inlaid.core.family.family import Family
from inlaid.core.folder import Folder
from inlaid.core.host.tokenizers import AddedToken, Vocabulary
from inlaid.core.host.values import Array, HostFailure
from inlaid.core.text import sentencepiece, tokenizer_overrides

# A tag that the vocabulary lacks still has to be found and replaced. It gets an id from here on, until it is.
UNLISTED = 1 << 40

# Markers that a model writes itself, and that therefore stay live when its turn is sent back.
_MODELS_OWN = re.compile("think|tool_call|reasoning|channel", re.IGNORECASE)


class Tokenizer:
    def __init__(self, folder: Folder, family: Family, vocabulary: Vocabulary) -> None:
        self.host, self.ref = folder.host, vocabulary["ref"]
        self.size, self.prefix, self.suffix = vocabulary["size"], vocabulary["prefix"], vocabulary["suffix"]
        self.added = {token["content"]: token for token in vocabulary["added"]}
        self.named = {**tokenizer_overrides.implied_tokens(family, folder.tokenizer)} | {
            name: _content(token)
            for name, token in {**_mapping(folder.tokenizer.get("extra_special_tokens")), **folder.tokenizer}.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        # In the order in which transformers adds those that the vocabulary lacks.
        first = [self.named.get(f"{kind}_token") for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
        more = [folder.tokenizer.get(f"{kind}_special_tokens") for kind in ("extra", "additional")]
        last = [_content(token) for tokens in more if isinstance(tokens, list) for token in tokens]
        self._listed = dict.fromkeys(filter(None, [*first, *self.named.values(), *last]))
        self.control: dict[str, int] = {}
        self._unknown_to_host: dict[int, str] = {}
        self._lead = ""  # what goes before a prompt's first text, where the host's tokenizer does not put it there

    @classmethod
    async def load(cls, folder: Folder, family: Family) -> Self:
        if folder.tokenizer.get("split_special_tokens"):
            raise folder.error("unsupported_setting", "its tokenizer's split_special_tokens would spell out every tag")
        tiktoken = family.tiktoken(folder)
        usual, lead = "tiktoken.model" if tiktoken else "tokenizer.json", ""
        name = await _first_of(folder, family.tokenizer_files(folder)) or usual
        (file,) = await folder.require([name])
        ref, sections = file["ref"], tokenizer_overrides.overrides(family, folder.tokenizer)
        if name == sentencepiece.FILE:
            ref, (sections, lead) = None, await sentencepiece.convert(folder, file)
        try:
            vocabulary = await folder.host.open_tokenizer(ref, sections, tiktoken if name == "tiktoken.model" else None)
        except HostFailure as failure:
            if failure.kind == "unavailable":
                raise folder.error("unavailable", f"reading {name} needs {failure.detail}") from None
            raise await folder.damaged(name, failure.detail) from None
        tokenizer = cls(folder, family, vocabulary)
        tokenizer._lead = lead
        await tokenizer._add_tokens(folder, family)
        await tokenizer._find_control_tokens(folder, family)
        await tokenizer._find_words(family)
        return tokenizer

    async def _add_tokens(self, folder: Folder, family: Family) -> None:
        """Tokens that only the config has, or that the makers' code adds. The host does not know these."""

        def add(number: int, text: str, flags: Mapping[str, Any]) -> None:
            if text not in self.added:
                special, lstrip, rstrip = (bool(flags.get(name)) for name in ("special", "lstrip", "rstrip"))
                self.added[text] = AddedToken(id=number, content=text, special=special, lstrip=lstrip, rstrip=rstrip)
                self._unknown_to_host[number], self.size = text, max(self.size, number + 1)

        for number, entry in folder.tokenizer.get("added_tokens_decoder", {}).items():
            add(int(number), entry["content"], entry)
        for text, number in zip(self._listed, await self.host.token_ids(self.ref, [*self._listed]), strict=True):
            if number is None:
                add(self.size, text, {"special": True})
        for text in family.added_tokens(folder, self.size):
            add(self.size, text, {"special": True})

    async def _find_control_tokens(self, folder: Folder, family: Family) -> None:
        """Control tokens are the special ones, and the added ones that the template or the family writes.

        The family's words are never among them, so a message may hold those.
        """
        words = set(family.words)
        listed = [text for text in self._listed if text not in words]
        written = "\0".join([*family.templates(folder).values(), *family.tags.values(), *family.markers, *listed])
        for text, token in self.added.items():
            if not text.isspace() and text not in words and (token["special"] or text in written):
                self.control[text] = token["id"]
        self.special = {token["id"] for text, token in self.added.items() if token["special"] or text in self._listed}

        tags = [tag for tag in family.tags.values() if not any(text in tag for text in self.control)]
        others = [text for text in dict.fromkeys([*listed, *tags]) if text and text not in self.control]
        for text, number in zip(others, await self.host.token_ids(self.ref, others), strict=True):
            if number is not None or text in tags:
                self.control[text] = UNLISTED + len(self.control) if number is None else number
        await self.host.reserve(self.ref, [self.added[text]["id"] for text in self.control if text in self.added])

        self.control |= family.sentinels
        self.spelling = {number: text for text, number in self.control.items()}
        self.models_own = [text for text in self.control if _MODELS_OWN.search(text)]
        self._pattern = alternatives(self.control)
        self._is_control = np.zeros(self.size, np.bool_)
        self._is_control[[number for number in self.spelling if 0 <= number < self.size]] = True
        if family.frame:
            self.prefix, self.suffix = ([self.control[t]] if t in self.control else [] for t in family.frame)

    async def _find_words(self, family: Family) -> None:
        """Tokens that plain text may spell, and that the host would not match."""
        added = {text: token["id"] for text, token in self.added.items() if text not in self.control}
        unmatched = self.special | self._unknown_to_host.keys()
        others = [word for word in family.words if word not in self.added]
        numbers = await self.host.token_ids(self.ref, others) if others else []
        self._words = {word: number for word, number in zip(others, numbers, strict=True) if number is not None}
        self._words |= {text: n for text, n in added.items() if n in unmatched and not text.isspace()}
        self._word_pattern = alternatives(self._words)
        self.has_special_markup = any(added.get(word) in self.special for word in family.words)

    def split(self, text: str) -> list[str]:
        """Plain text and control tokens in turn, starting and ending with plain text, which may be empty."""
        return self._pattern.split(text)

    def strips(self, number: int, side: str) -> bool:
        """Whether a control token swallows the white space on its "lstrip" or "rstrip" side."""
        token: Mapping[str, Any] = self.added.get(self.spelling.get(number, ""), {})
        return bool(token.get(side))

    def named_id(self, name: str) -> int | None:
        return self.control.get(self.named.get(name, ""))

    @property
    def pad_id(self) -> int:
        return next((n for n in map(self.named_id, ("pad_token", "eos_token")) if n is not None), 0)

    async def encode(self, texts: Iterable[str], opening: bool, cache: ScopedCache) -> dict[str, Array]:
        """Plain texts' ids. They are remembered, so that a conversation's history is not tokenized again."""
        found = {text: cache.get("text", opening, text) for text in texts}
        if missing := [text for text, ids in found.items() if ids is None]:
            lead = self._lead if opening else ""
            encoded = await self._encode([text and lead + _well_formed(text) for text in missing], opening)
            for text, ids in zip(missing, encoded, strict=True):
                found[text] = await self._spell_out(ids) if self._is_control[ids].any() else ids.copy()
                cache.put("text", opening, text, value=found[text], size=found[text].nbytes + 4 * len(text))
        return found

    async def _encode(self, texts: Sequence[str], opening: bool) -> list[Array]:
        if not self._words:
            return await self.host.encode(self.ref, texts, opening)
        split = [self._word_pattern.split(text) for text in texts]
        encoded = await self.host.encode(self.ref, [pieces[0] for pieces in split], opening)
        later = iter(await self.host.encode(self.ref, [text for pieces in split for text in pieces[2::2]], False))
        return [
            np.concatenate([ids, *(run for word in pieces[1::2] for run in ([self._words[word]], next(later)))])
            for ids, pieces in zip(encoded, split, strict=True)
        ]

    async def _spell_out(self, ids: Array) -> Array:
        """Some vocabularies can merge their way to a control token. Its letters then go one by one."""
        plain: list[int] = []
        for number in ids.tolist():
            if number in self.spelling and number != self.named_id("unk_token"):
                for letter in await self.host.encode(self.ref, list(self.spelling[number]), False):
                    plain += letter.tolist()
            else:
                plain.append(number)
        return np.array(plain, np.int32)

    async def decode(self, ids: Sequence[int]) -> str:
        if self._unknown_to_host.keys().isdisjoint(ids):
            return await self.host.decode_ids(self.ref, ids)
        # Some decoders drop the space that a text starts with, so a run after the first is decoded behind a token.
        anchor = [token["id"] for token in self.added.values() if token["id"] not in self._unknown_to_host][:1]
        text, skipped = "", len(await self.host.decode_ids(self.ref, anchor))
        for unknown, run in groupby(ids, self._unknown_to_host.__contains__):
            if unknown:
                text += "".join(self._unknown_to_host[number] for number in run)
            elif text:
                text += (await self.host.decode_ids(self.ref, [*anchor, *run]))[skipped:]
            else:
                text = await self.host.decode_ids(self.ref, list(run))
        return text


async def _first_of(folder: Folder, names: Sequence[str]) -> str | None:
    for name in names:
        if (await folder.has([name]))[0]:
            return name
    return None


def alternatives(texts: Iterable[str]) -> re.Pattern[str]:
    """A pattern whose one group is the longest of `texts` at the leftmost place."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})")


def _content(token: str | Mapping[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _well_formed(text: str) -> str:
    """Half of a surrogate pair, as cutting a JavaScript string leaves, becomes U+FFFD."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
