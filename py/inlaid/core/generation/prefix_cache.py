"""KV caches of earlier prompts and replies, found again by the longest prefix that has not changed."""

from collections.abc import Hashable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from inlaid.core.cache import Cache
from inlaid.core.generation.decoder import Past
from inlaid.core.host.values import Array


class History(NamedTuple):
    """What a KV cache was computed from. Every picture has the same ids, so each is named too."""

    scope: str | None
    ids: Array
    pictures: tuple[tuple[int, Hashable], ...]  # where each one's features start, rising, and what they depend on

    def shared_with(self, other: "History") -> int:
        if self.scope != other.scope:
            return 0
        length = min(len(self.ids), len(other.ids))
        differs = np.flatnonzero(self.ids[:length] != other.ids[:length])
        length = int(differs[0]) if len(differs) else length
        for ours, theirs in zip_longest(self.pictures, other.pictures):
            if ours != theirs:
                return min(length, *(picture[0] for picture in (ours, theirs) if picture))
        return length


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        self.cache = Cache(capacity)

    def find(self, history: History) -> tuple[int, Past | None]:
        """How many tokens are known, and a cache that holds at least those."""
        entries = [(history.shared_with(old), -past.length, key, past) for key, old, past in self.cache.values()]
        shared, _, key, past = max(entries, key=lambda entry: entry[:2], default=(0, 0, None, None))
        if shared:
            self.cache.get(key)  # which marks it as used
        return shared, past

    def keep(self, history: History, past: Past) -> None:
        """Store a cache, in place of those that it only adds to."""
        history = history._replace(ids=history.ids[: past.length])
        size = sum(tensor.nbytes for tensor in past.tensors.values())
        if history.scope is None or not past.length or size > self.cache.capacity:
            return
        for key, old, _ in self.cache.values():
            if history.shared_with(old) == len(old.ids):
                self.cache.discard(key)
        key = object()
        self.cache.put(key, (key, history, past), size)
