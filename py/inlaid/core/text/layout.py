"""One prompt's final ids: each item's tokens written at its tag, and the place of each.

The reference expands tags in the text and tokenizes afterwards, so text at the edge of an item may merge with the
text beside it. To match that, the prompt-update engine runs on symbols: a control token is its id, while a stretch
of plain text, or a run of one token, is a single number that stands for it. Text is tokenized last.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from inlaid.core.cache import ScopedCache
from inlaid.core.family.family import Family
from inlaid.core.family.plan import Plan
from inlaid.core.host.values import Array
from inlaid.core.text.reply_spans import common_length
from inlaid.core.text.tokenizer import UNLISTED, Tokenizer
from inlaid.errors import InlaidError, InputError
from inlaid.prompt import (
    PlaceholderRange,
    PromptIndex,
    PromptReplacement,
    ResolvedPromptUpdate,
    apply_updates,
    iter_token_matches,
    replace_token_matches,
)

STAND_IN = 2 * UNLISTED

_PIECE, _CUT_COST = 8192, 64  # the characters that `overflow` tokenizes at a time, and the tokens that a cut may add


class Prompt(NamedTuple):
    content: str | Sequence[int]
    chat: bool = False
    restore: Callable[[str], str] = str  # gives plain text back the characters that were hidden from `split`
    edges: Sequence[int] = ()  # the offsets in its text at which each reply starts and stops


class Row(NamedTuple):
    ids: Array
    spans: list[PlaceholderRange]  # in the order of the plans
    replies: Sequence[range] = ()  # the tokens that a model in training should write


class Layout:
    """Lays out one row."""

    def __init__(self, tokenizer: Tokenizer, family: Family, cache: ScopedCache) -> None:
        self.tokenizer, self.family, self.cache = tokenizer, family, cache
        self.stand_ins: list[str | Array] = []
        self._edges: set[int] = set()  # the empty stand-ins that mark where a reply starts or stops

    async def row(self, prompt: Prompt, plans: Sequence[tuple[str, Plan]], add_special_tokens: bool) -> Row:
        """`plans` has each item's modality and plan."""
        contents = [self._content(plan) for _, plan in plans]
        if isinstance(prompt.content, str):
            symbols = self._symbols(prompt.content, prompt.restore, prompt.edges)
            if add_special_tokens:
                prefix = self.tokenizer.prefix
                symbols = ([] if symbols[: len(prefix)] == prefix else prefix) + symbols + self.tokenizer.suffix
        else:
            symbols = list(prompt.content)
            hidden = any(self.tokenizer.control.get(self.family.tags[m], 0) >= UNLISTED for m, _ in plans)
            if hidden or any(self._is_text(edge) for content in contents for edge in (content[0], content[-1])):
                symbols = await self._through_text(symbols)

        counts = Counter(modality for modality, _ in plans)
        targets: dict[str, list[int] | PromptIndex] = {}
        for modality in self.family.tags:
            symbols, targets[modality] = self._one_target(symbols, modality)
        self._check_counts(symbols, {m: t for m, t in targets.items() if isinstance(t, list)}, counts, prompt)
        updates: dict[str, list[list[ResolvedPromptUpdate]]] = {modality: [] for modality in counts}
        for (modality, _), content in zip(plans, contents, strict=True):
            rule = PromptReplacement(modality, targets[modality], content)
            updates[modality].append([rule.resolve(len(updates[modality]))])
        symbols, found = apply_updates(symbols, updates) if plans else (symbols, {})

        ids, starts = await self._tokenize(symbols)
        spans = []
        placeholders = {modality: iter(infos) for modality, infos in found.items()}
        for (modality, plan), content in zip(plans, contents, strict=True):
            at = next(placeholders[modality]).start_idx
            # Text at an edge may have merged with its neighbours, so a span runs from one control token to another.
            first, stop = at + self._is_text(content[0]), at + len(content) - self._is_text(content[-1])
            offset, end = int(starts[first]), int(starts[stop])
            mask = ids[offset:end] == self.tokenizer.control[plan.embed]
            spans.append(PlaceholderRange(offset, end - offset, None if mask.all() else mask))
        edges = [at for at, symbol in enumerate(symbols) if symbol in self._edges] if self._edges else []
        places = [await self._edge(symbols, at, ids, starts, closing=n % 2 == 1) for n, at in enumerate(edges)]
        return Row(ids, spans, list(map(range, places[::2], places[1::2])))

    async def overflow(self, prompt: Prompt, limit: int) -> int:
        """A number above `limit` that a far too long prompt's tokens are sure to reach, and 0 for any other prompt.

        It reads only as much of the text as it takes to know.
        """
        text, least = prompt.content, 0
        if not isinstance(text, str) or len(text.encode(errors="replace")) <= max(8 * _PIECE, 6 * limit):
            return 0
        for start in range(0, len(text), _PIECE):
            least += len(await self.plain(prompt._replace(content=text[start : start + _PIECE]))) - _CUT_COST
            if least > limit:
                return least
        return 0

    async def plain(self, prompt: Prompt) -> list[int]:
        """A prompt's ids, with nothing expanded or added."""
        if not isinstance(prompt.content, str):
            return list(prompt.content)
        return list((await self._tokenize(self._symbols(prompt.content, prompt.restore)))[0].tolist())

    async def answered(self, row: Row, answer: str | Prompt) -> Row:
        """A row with a reply and the end token after it. A bare string stays plain text."""
        if isinstance(answer, Prompt):
            ids = await self.plain(answer)
        else:
            ids = (await self.tokenizer.encode([answer], True, self.cache))[answer].tolist()
        if (end := self.tokenizer.named_id("eos_token")) is not None:
            ids.append(end)
        return Row(
            np.concatenate([row.ids, np.array(ids, np.int64)]),
            row.spans,
            [range(len(row.ids), len(row.ids) + len(ids))],
        )

    def _one_target(self, symbols: list[int], modality: str) -> tuple[list[int], list[int] | PromptIndex]:
        """Respell a modality's texts as its last one, so that items keep their order where a prompt mixes them."""
        given = self.family.targets(modality)
        texts = [self._symbols(target) for target in given if isinstance(target, str)]
        for other in texts[:-1]:
            symbols = replace_token_matches(symbols, other, texts[-1])
        if isinstance(given[-1], str) or (texts and any(iter_token_matches(symbols, texts[-1]))):
            return symbols, texts[-1]
        return symbols, given[-1]

    def _stand_in(self, value: str | Array) -> int:
        self.stand_ins.append(value)
        return STAND_IN + len(self.stand_ins) - 1

    def _is_text(self, symbol: int) -> bool:
        return symbol >= STAND_IN and isinstance(self.stand_ins[symbol - STAND_IN], str)

    def _symbols(self, text: str, restore: Callable[[str], str] = str, edges: Sequence[int] = ()) -> list[int]:
        """An edge inside a control token moves to that token's start."""
        symbols, left, start = [], deque(edges), 0
        for at, piece in enumerate(self.tokenizer.split(text)):
            stop = start + len(piece)
            while left and left[0] < stop + (not at % 2):
                if (edge := left.popleft()) > start and not at % 2:
                    symbols.append(self._stand_in(restore(text[start:edge])))
                    start = edge
                symbols.append(self._stand_in(""))
                self._edges.add(symbols[-1])
            if start < stop:
                symbols.append(self.tokenizer.control[piece] if at % 2 else self._stand_in(restore(text[start:stop])))
            start = stop
        return symbols

    async def _edge(self, symbols: list[int], at: int, ids: Array, starts: Array, closing: bool) -> int:
        """The token at which an edge falls. One that it cuts through is the reply's, unless only its space is."""
        first = at
        while first and self._is_text(symbols[first - 1]):
            first -= 1
        start = int(starts[first])
        before = "".join(str(self.stand_ins[symbol - STAND_IN]) for symbol in symbols[first:at])

        async def shared(text: str) -> tuple[int, bool]:
            """How many tokens the text has in common with the row, and whether those are all of its own."""
            text = text.lstrip() if first and self.tokenizer.strips(symbols[first - 1], "rstrip") else text
            own = (await self.tokenizer.encode([text], self._opens(symbols, first), self.cache))[text].tolist()
            common = common_length(own, ids[start : start + len(own)].tolist())
            return common, common == len(own)

        common, _ = await shared(before)
        if not closing:
            return start + common
        solid, is_whole = await shared(before.rstrip())
        return start + max(common, solid + (not is_whole))

    def _opens(self, symbols: list[int], at: int) -> bool:
        """Whether a text here is tokenized as a prompt's start."""
        prefix = self.tokenizer.prefix
        opening = len(prefix) if symbols[: len(prefix)] == prefix else 0
        return at == opening or (at > 0 and symbols[at - 1] in self.family.sentinels.values())

    def _content(self, plan: Plan) -> list[int]:
        embed = self.tokenizer.control.get(plan.embed, UNLISTED)
        if embed >= UNLISTED:
            raise InlaidError("model_format", f"the model's tokenizer has no added token {plan.embed!r}")
        if plan.embed not in plan.text:
            raise InputError("placeholder_count", "an item is too small to take any token")
        symbols = []
        for at, piece in enumerate(re.split(f"((?:{re.escape(plan.embed)})++)", plan.text)):
            if piece == plan.embed:
                symbols.append(embed)
            elif at % 2:
                symbols.append(self._stand_in(np.full(len(piece) // len(plan.embed), embed, np.int64)))
            else:
                symbols += self._symbols(piece)
        return symbols

    async def _through_text(self, ids: list[int]) -> list[int]:
        """Turn the ids between control tokens back into text, in which only unlisted tags count as markers."""
        symbols: list[int] = []
        for is_control, run in groupby(ids, self.tokenizer.spelling.__contains__):
            if is_control:
                symbols += run
                continue
            for symbol in self._symbols(await self.tokenizer.decode(list(run))):
                symbols.append(symbol if symbol >= UNLISTED else self._stand_in(self.tokenizer.spelling[symbol]))
        return symbols

    def _check_counts(
        self, symbols: list[int], targets: dict[str, list[int]], counts: Counter[str], prompt: Prompt
    ) -> None:
        for modality, target in targets.items():
            expected = sum(counts[other] for other in targets if targets[other] == target)
            found = sum(1 for _ in iter_token_matches(symbols, target))
            if found == expected:
                continue
            if prompt.chat:
                cause = "the chat template does not write one tag for each item, in these roles"
            elif found > 3 * expected > 0:
                cause = "the prompt has been expanded already, and should have one tag for each item"
            else:
                cause = "an item was left out" if found > expected else "a tag is missing or misspelled"
            name = next((other for other in counts if targets.get(other) == target), modality)
            raise InputError(
                "placeholder_count",
                f"expected {expected} {self.family.tags[modality]!r} for {expected} {name} item(s), "
                f"and found {found}. Most likely {cause}",
                {"modality": name, "expected": expected, "found": found},
            )

    async def _tokenize(self, symbols: list[int]) -> tuple[Array, Array]:
        """The ids, and where each symbol starts in them. Adjoining texts are tokenized as one."""
        array = np.array(symbols, np.int64)
        values: dict[int, str | Array] = {}
        text_at = -1
        for at in np.flatnonzero(array >= STAND_IN).tolist():
            values[at] = value = self.stand_ins[symbols[at] - STAND_IN]
            if isinstance(value, str) and at and self._is_text(symbols[at - 1]):
                values[text_at], values[at] = f"{values[text_at]}{value}", ""
            elif isinstance(value, str):
                text_at = at

        texts = {at: self._stripped(value, symbols, at) for at, value in values.items() if isinstance(value, str)}
        fresh = {at for at in texts if self._opens(symbols, at)}
        for opening in (True, False):
            chosen = {at: text for at, text in texts.items() if (at in fresh) == opening}
            encoded = await self.tokenizer.encode(chosen.values(), opening, self.cache)
            values |= {at: encoded[text] for at, text in chosen.items()}

        lengths = np.ones(len(array), np.intp)
        lengths[list(values)] = [len(value) for value in values.values()]
        starts = np.concatenate(([0], lengths.cumsum()))
        ids = array.repeat(lengths)
        for at, value in values.items():
            ids[starts[at] : starts[at + 1]] = value
        return ids, starts

    def _stripped(self, text: str, symbols: list[int], at: int) -> str:
        after = at + 1
        while after < len(symbols) and self._is_text(symbols[after]) and text:
            after += 1
        if at and self.tokenizer.strips(symbols[at - 1], "rstrip"):
            text = text.lstrip()
        return text.rstrip() if after < len(symbols) and self.tokenizer.strips(symbols[after], "lstrip") else text
