"""Chooses the next token. A seed gives the same draws in every runtime."""

from collections import Counter
from random import Random

import numpy as np

from inlaid.core.generation.options import Sampling
from inlaid.core.host.values import Array
from inlaid.errors import InlaidError


class Sampler:
    def __init__(self, options: Sampling, prompt: Array, ends: set[int]) -> None:
        self.options, self.ends = options, ends
        self.random = Random(options.seed)
        self.written: Counter[int] = Counter()
        self.seen = set(prompt.tolist()) if options.repetition_penalty != 1 else set()

    def choose(self, logits: Array) -> int:
        if not np.isfinite(logits[token := int(logits.argmax())]):  # argmax stops at any NaN
            raise InlaidError("runtime", "the decoder gave values that are not finite: try another dtype or device")
        options = self.options
        penalised = options.repetition_penalty != 1 or options.frequency_penalty or options.presence_penalty
        if penalised or self.written.total() < options.min_new_tokens:
            logits = self._penalise(logits.astype(np.float64))
            token = int(logits.argmax())
        if options.do_sample and options.temperature > 1e-5:
            token = self._draw(logits.astype(np.float64))
        self.written[token] += 1
        self.seen.add(token)
        return token

    def _penalise(self, scores: Array) -> Array:
        options = self.options
        seen = [token for token in self.seen if token < len(scores)]
        scores[seen] *= np.where(scores[seen] < 0, options.repetition_penalty, 1 / options.repetition_penalty)
        counts = np.array(list(self.written.values()))
        scores[list(self.written)] -= counts * options.frequency_penalty + options.presence_penalty
        if self.written.total() < options.min_new_tokens:
            scores[[token for token in self.ends if token < len(scores)]] = -np.inf
        return scores

    def _draw(self, scores: Array) -> int:
        """Temperature, then top-k, top-p and min-p, in transformers' order."""
        options = self.options
        scores = (scores - scores.max()) / options.temperature
        # Tokens this unlikely add up to less than a draw can resolve, and leaving them out makes the sort short.
        floor = -40.0
        if 0 < options.top_k < len(scores):
            floor = max(floor, np.partition(scores, -options.top_k)[-options.top_k])
        tokens = np.flatnonzero(scores >= floor)
        if options.top_p < 1:
            tokens = tokens[np.argsort(-scores[tokens], kind="stable")]
            mass = np.exp(scores[tokens]).cumsum()
            tokens = tokens[: np.searchsorted(mass, options.top_p * mass[-1]) + 1]
        weights = np.exp(scores[tokens])
        mass = np.where(weights >= options.min_p, weights, 0).cumsum()
        return int(tokens[np.searchsorted(mass, self.random.random() * mass[-1], side="right")])
