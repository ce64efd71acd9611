"""The decoder's states after earlier prompts and replies, found again by the longest prefix that has not changed."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from inlaid.core.cache import OVERHEAD, Cache
from inlaid.core.generation.state import State
from inlaid.core.host.values import Array, Tensor

Snapshots = Mapping[int, Mapping[str, Tensor]]  # the state that cannot be cut, by the length at which it was taken


class History(NamedTuple):
    """What a state was computed from."""

    scope: Hashable  # None for one that is never shared
    ids: Array
    # Placeholder ids are the same for all pictures, so each picture's first position and key are here too, in order.
    pictures: Sequence[tuple[int, Hashable]] = ()
    inputs: Mapping[str, Array] = {}  # the family's inputs for each token of the prompt, such as M-RoPE's positions
    whole_spans: Sequence[range] = ()

    def shared_with(self, other: "History") -> int:
        if self.scope is None or self.scope != other.scope:
            return 0
        length = _first_difference(self.ids, other.ids)
        for name in self.inputs.keys() & other.inputs.keys():
            ours, theirs = self.inputs[name], other.inputs[name]
            if (same := _first_difference(ours, theirs)) < min(ours.shape[-1], theirs.shape[-1]):
                length = min(length, same)
        for mine, other_one in zip_longest(self.pictures, other.pictures):
            if mine != other_one:
                return min(length, *(picture[0] for picture in (mine, other_one) if picture))
        return length

    def reusable(self, old: "History", snapshots: Snapshots | None, most: int | None = None) -> int:
        """How many tokens can be taken from the state of `old`. The last one always runs again, for its logits."""
        length = min(self.shared_with(old), len(self.ids) - 1, len(self.ids) if most is None else most)
        for span in set(self.whole_spans) ^ set(old.whole_spans):
            length = min(length, span.start)
        length = next((span.start for span in self.whole_spans if span.start < length < span.stop), length)
        return length if snapshots is None else max((taken for taken in snapshots if taken <= length), default=0)


class Exchange(NamedTuple):
    """A finished prompt and reply, for a request that has to repeat both before it may go on from them."""

    prompt_tokens: int
    reply_tokens: int
    text: str


class Prefix(NamedTuple):
    history: History
    state: State
    snapshots: Snapshots | None  # None where the state is all keys and values, and so can be cut anywhere
    exchange: Exchange | None = None


class PrefixCache:
    def __init__(self, capacity: int, keeps_latest: bool) -> None:
        """With `keeps_latest`, the newest entry stays even if it is larger than `capacity`."""
        self.capacity, self._keeps_latest = capacity, keeps_latest
        self.cache = Cache(capacity)

    def entries(self) -> list[Prefix]:
        return [prefix for _, prefix in self.cache.values()]

    def find(self, history: History) -> tuple[int, Prefix | None]:
        """The most tokens that an entry can give, and that entry."""
        found = [(history.reusable(old.history, old.snapshots), key, old) for key, old in self.cache.values()]
        known, key, prefix = max(found, key=lambda one: (one[0], -one[2].state.length), default=(0, None, None))
        if not known:
            return 0, None
        self.cache.get(key)  # This marks it as used.
        return known, prefix

    def keep(self, prefix: Prefix) -> None:
        """Store a state, in place of those that it only adds to."""
        history, snapshots = prefix.history, prefix.snapshots or {}
        groups = prefix.state.tensors, *snapshots.values()
        size = sum({id(tensor): tensor.nbytes for group in groups for tensor in group.values()}.values())
        if not self._keeps_latest and size > self.capacity:
            return
        for key, old in self.cache.values():
            # An exchange can be found only by its own text, so a longer one does not stand in for it.
            if history.shared_with(old.history) == len(old.history.ids) and old.exchange == prefix.exchange:
                self.cache.discard(key)
        self.cache.capacity = max(self.capacity, size + OVERHEAD) if self._keeps_latest else self.capacity
        key = object()
        self.cache.put(key, (key, prefix), size)


def _first_difference(ours: Array, theirs: Array) -> int:
    """Along the last axis. Where there is none, it is the shorter length."""
    length = min(ours.shape[-1], theirs.shape[-1])
    differs = np.nonzero(ours[..., :length] != theirs[..., :length])[-1]
    return int(differs.min()) if len(differs) else length
