"""Chooses the next token, with transformers' rules in its order. A seed gives the same draws in every runtime."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from random import Random

import numpy as np

from inlaid.core.host.values import Array
from inlaid.core.reply.options import Sampling
from inlaid.errors import InlaidError, InputError


class Sampler:
    def __init__(self, options: Sampling, prompt: Array, ends: Set[int]) -> None:
        self.options, self.ends = options, ends
        self.min_tokens = options.min_new_tokens or options.min_length - len(prompt)
        # Tokens that the options force. As in transformers, the first is so only after a prompt of one token.
        self.first_token = options.forced_bos_token_id if len(prompt) == 1 else None
        last = options.forced_eos_token_id
        self.last_token = last if isinstance(last, int) else min(last or (), default=None)
        self.draws = options.do_sample and options.temperature > 1e-5
        self._random = Random(options.seed)
        self._count = 0
        self._written: Counter[int] = Counter()

        # Each bias is for a token, where it would follow some others. A ban is an infinite one.
        biases: list[tuple[Sequence[int], float]] = [([int(id)], bias) for id, bias in options.logit_bias.items()]
        biases += [(ids, -np.inf) for ids in options.bad_words_ids if len(ids) > 1 or ids[0] not in ends]
        biases += [([token], -np.inf) for token in options.suppress_tokens]
        self._biases: defaultdict[tuple[int, ...], defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
        for (*before, token), bias in [*biases, *options.sequence_bias]:
            self._biases[tuple(before)][token] += bias
        self._lengths = {len(before) for before in self._biases}

        self._penalised = options.repetition_penalty != 1 or options.frequency_penalty or options.presence_penalty
        self._plain = not (self._penalised or self._biases or options.no_repeat_ngram_size)
        self._ids: list[int] = []  # of the prompt and the reply
        self._seen: set[int] = set()
        self._followers: defaultdict[tuple[int, ...], set[int]] = defaultdict(set)
        for token in () if self._plain else prompt.tolist():
            self._remember(token)

    @property
    def logits_needed(self) -> int:
        """How many of the greatest logits settle its next choice."""
        if not self._plain or (self.draws and not self.options.top_k):
            return sys.maxsize
        return (self.options.top_k if self.draws else 1) + len(self._barred())

    def add(self, token: int) -> None:
        """Note a token of the reply, whoever chose it."""
        self._count += 1
        if not self._plain:
            self._written[token] += 1
            self._remember(token)

    def choose(self, logits: Array) -> int:
        if self._plain and not self.draws and (best := best_token(logits)) not in self._barred():
            return best
        token = self.pick(scores := self.scores(logits))
        if scores[token] == -np.inf:
            raise InputError("invalid_option", "the options have ruled out every token")
        return token

    def scores(self, logits: Array) -> Array:
        """The logits with biases, penalties and bans. The array that is given stays as it is."""
        best_token(logits)
        barred, options = self._barred(), self.options
        if self._plain and not barred:
            return logits
        scores = logits.astype(np.float64)
        for length in self._lengths:
            if biases := self._biases.get(self._last(length)):
                ids = _within(biases, scores)
                scores[ids] += [biases[token] for token in ids]
        if self._penalised:
            seen, written = _within(self._seen, scores), _within(self._written, scores)
            scores[seen] *= np.where(scores[seen] < 0, options.repetition_penalty, 1 / options.repetition_penalty)
            counts = np.array([self._written[token] for token in written])
            scores[written] -= counts * options.frequency_penalty + options.presence_penalty
        repeats = self._followers.get(self._last(options.no_repeat_ngram_size - 1), ())
        scores[_within([*barred, *repeats], scores)] = -np.inf
        return scores

    def pick(self, scores: Array) -> int:
        """The index of the best score, or of a drawn one."""
        best = int(scores.argmax())
        if not self.draws or scores[best] == -np.inf:
            return best
        tokens, weights = self.candidates(scores)
        mass = weights.cumsum()
        return int(tokens[np.searchsorted(mass, self._random.random() * mass[-1], side="right")])

    def candidates(self, scores: Array) -> tuple[Array, Array]:
        """The indices that may be drawn, and their weights."""
        options = self.options
        scores = (scores.astype(np.float64) - scores.max()) / options.temperature
        # Tokens this unlikely add up to less than a draw can resolve, and leaving them out makes the sort short.
        floor = -40.0
        if 0 < options.top_k < len(scores):
            floor = max(floor, np.partition(scores, -options.top_k)[-options.top_k])
        tokens = np.flatnonzero(scores >= floor)
        if options.top_p < 1:
            tokens = _first_by(tokens, -scores[tokens], np.exp(scores[tokens]), options.top_p)
        if options.min_p:
            tokens = tokens[np.exp(scores[tokens]) >= options.min_p]
        if options.typical_p < 1:
            chances, entropy = _distribution(scores[tokens])
            tokens = _first_by(tokens, np.abs(np.log(chances) + entropy), chances, options.typical_p)
        for cutoff, adaptive in ((options.epsilon_cutoff, False), (options.eta_cutoff, True)):
            if 0 < cutoff < 1:
                chances, entropy = _distribution(scores[tokens])
                least = min(cutoff, cutoff**0.5 * np.exp(-entropy)) if adaptive else cutoff
                tokens = tokens[chances >= min(least, chances.max())]
        return tokens, np.exp(scores[tokens])

    def _barred(self) -> list[int]:
        """The tokens that may not stand this early."""
        barred = [*self.ends] if self._count < self.min_tokens else []
        begins = self._count == (0 if self.first_token is None else 1)
        return [*barred, *self.options.begin_suppress_tokens] if begins else barred

    def _remember(self, token: int) -> None:
        size = self.options.no_repeat_ngram_size
        if size and len(self._ids) >= size - 1:
            self._followers[self._last(size - 1)].add(token)
        self._ids.append(token)
        self._seen.add(token)

    def _last(self, count: int) -> tuple[int, ...]:
        return tuple(self._ids[-count:]) if count > 0 else ()


def best_token(logits: Array) -> int:
    if not np.isfinite(logits[token := int(logits.argmax())]):  # argmax stops at any NaN
        raise InlaidError("runtime", "the decoder gave values that are not finite: try another dtype or device")
    return token


def _within(tokens: Iterable[int], scores: Array) -> list[int]:
    """A prompt may have ids that the model never writes, even negative ones."""
    return [token for token in tokens if 0 <= token < len(scores)]


def _first_by(tokens: Array, keys: Array, weights: Array, share: float) -> Array:
    """The fewest tokens, in the order of their keys, that have this share of the weight."""
    order = np.argsort(keys, kind="stable")
    mass = weights[order].cumsum()
    return tokens[order[: np.searchsorted(mass, share * mass[-1]) + 1]]


def _distribution(scores: Array) -> tuple[Array, float]:
    """Probabilities, and their entropy."""
    chances = np.exp(scores) / np.exp(scores).sum()
    return chances, float(-(chances * np.log(chances)).sum())
