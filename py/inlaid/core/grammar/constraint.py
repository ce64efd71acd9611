"""Keeps one reply within a grammar.

The model's own choice is tried first, which costs a few steps of the automaton. The whole vocabulary is walked only
when that choice is refused.
"""

from collections.abc import Awaitable, Callable, Set
from typing import NamedTuple

import numpy as np

from inlaid.core.cache import Cache
from inlaid.core.grammar.automaton import TOKEN_WORK, Automaton, Place, State
from inlaid.core.grammar.expressions import Expression, chain
from inlaid.core.grammar.tokens import TokenTable
from inlaid.core.host.values import Array
from inlaid.errors import InputError

_FEW_CANDIDATES = 4_096  # with more, a few further choices are cheaper than a walk
_FURTHER_CHOICES = 4
_LONGEST_FORCED = 1_024  # bytes at a time
_STATE_BYTES = 4_000  # roughly what a state takes

# A string or list that the schema leaves open may take this share of the tokens that were left when it began.
_SHARE = 0.75
_SHARE_ONCE_CUT = 0.25  # a model that has run away once will do so again
_EARLIEST_END = 128  # tokens of the reply, before which none is ended


class Grammar:
    """An expression, and what the replies so far have worked out about it."""

    def __init__(self, expression: Expression) -> None:
        self.expression, self.automaton, self.found = expression, Automaton(TOKEN_WORK), Cache(4 << 20)

    @property
    def nbytes(self) -> int:
        return len(self.automaton.states) * _STATE_BYTES + self.found.size


class Alphabet(NamedTuple):
    """The tokens that one reply is written in."""

    table: TokenTable
    barred: Set[int]  # control tokens, which never count as text
    ends: Set[int]
    encode: Callable[[str], Awaitable[list[int]]]  # exactly a text's tokens, or none


class Constraint:
    def __init__(self, opening: Expression, grammar: Grammar, alphabet: Alphabet, max_tokens: int) -> None:
        """`opening` is what this reply has before the grammar's own text."""
        self.state = grammar.automaton.start(chain(opening, grammar.expression))
        self.cut_short = False  # whether a string or a list was ended for the model
        self._grammar, self._alphabet, self._max_tokens = grammar, alphabet, max_tokens
        self.written = 0
        self._deadlines: dict[Place, int] = {}
        self._is_text = np.ones(len(alphabet.table.tokens), np.bool_)
        self._is_text[[token for token in alphabet.barred if 0 <= token < len(self._is_text)]] = False

    def ends_with(self, token: int) -> bool:
        return token in self._alphabet.ends and self.state.accepts

    def choose(self, scores: Array, logits: Array, pick: Callable[[Array], int]) -> int:
        """`pick` gives an index into any scores. Where options have ruled out all that fits, `logits` decide."""
        if self._permits(token := pick(scores), scores):
            return token
        if token in self._alphabet.ends:  # the model has no more to say, so it is not made to go on with a string
            self.state = self.state.leaving(self.state.places[:1])
        if self._alphabet.table.candidates(self.state) > _FEW_CANDIDATES:
            scores = scores.copy()
            for _ in range(_FURTHER_CHOICES):
                scores[token] = -np.inf
                if self._permits(token := pick(scores), scores):
                    return token
        ids = self._allowed(len(scores))
        own = scores[ids]
        return int(ids[pick(own if own.max() > -np.inf else logits[ids])])

    def accept(self, token: int) -> None:
        self._grammar.automaton.next_token()
        self.state = self.state.read(self._alphabet.table.tokens[token])
        self.written += 1
        if self._deadlines or self.state.places:
            self._end_overdue()

    async def forced(self) -> list[int]:
        """Accept the tokens of any text that must come next.

        The last one is left for the model, since a longer token may begin with it: `"` and `":`, say.
        """
        state, data = self.state, bytearray()
        while len(data) < _LONGEST_FORCED and (only := _only_byte(state)):
            data.append(only[0])
            state = only[1]
        if not data or 0x80 <= data[0] < 0xC0 or (len(data) == 1 and not state.finished):
            return []
        text = data.decode(errors="ignore")  # it may end within a character
        key = text, len(self._alphabet.barred)
        if (tokens := self._grammar.found.get(key)) is None:
            tokens = await self._alphabet.encode(text)
            self._grammar.found.put(key, tokens, 40 * len(tokens))
        kept: list[int] = tokens[: None if state.finished else -1]
        for token in kept:
            self.accept(token)
        return kept

    def _permits(self, token: int, scores: Array) -> bool:
        if scores[token] == -np.inf:
            return False
        is_text = token < len(self._is_text) and self._is_text[token] and (data := self._alphabet.table.tokens[token])
        return self.ends_with(token) or bool(is_text and self.state.read(data))

    def _allowed(self, width: int) -> Array:
        if (ids := self._grammar.found.get(self.state.threads)) is None:
            ids = self._alphabet.table.allowed(self.state)
            self._grammar.found.put(self.state.threads, ids, ids.nbytes)
        ids = ids[self._is_text[ids]]
        if self.state.accepts:
            ids = np.append(ids, np.array(sorted(self._alphabet.ends), ids.dtype))
        if not len(kept := ids[ids < width]):
            raise InputError("unsupported_schema", "the model has no token for the text that the constraint asks for")
        return np.asarray(kept)

    def _end_overdue(self) -> None:
        """Small models can go on with one string or list for ever."""
        share = _SHARE_ONCE_CUT if self.cut_short else _SHARE
        due = max(self.written + int(share * (self._max_tokens - self.written)), _EARLIEST_END)
        places = [place for place in self.state.places if place[0].span == "open"]
        self._deadlines = {place: self._deadlines.get(place, due) for place in places}
        if overdue := [place for place, deadline in self._deadlines.items() if deadline <= self.written]:
            before, self.state = self.state, self.state.leaving(overdue)
            self.cut_short |= before.threads != self.state.threads


def _only_byte(state: State) -> tuple[int, State] | None:
    edges = state.edges()
    first = None if state.accepts else next(edges, None)
    return (first[0].start, first[1]) if first and len(first[0]) == 1 and not any(edges) else None
