"""A least-recently-used cache, bounded in bytes, that threads may share. What it holds is never changed."""

from _thread import allocate_lock
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

OVERHEAD = 512  # bytes charged for an entry's key and bookkeeping


class Cache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = allocate_lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        """Store `value`. One too large to keep still displaces what the key held, which would now be stale."""
        size += OVERHEAD
        with self._lock:
            self._drop(key)
            if size <= self.capacity:
                self._entries[key] = value, size
                self.size += size
            while self.size > self.capacity:
                self._drop(next(iter(self._entries)))

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._drop(key)

    def values(self) -> list[Any]:
        with self._lock:
            return [value for value, _ in self._entries.values()]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.size = 0

    def _drop(self, key: Hashable) -> None:
        self.size -= self._entries.pop(key, (None, 0))[1]


class ScopedCache:
    """The entries of one scope, which no other sees. With no scope, nothing is found and nothing is kept."""

    def __init__(self, cache: Cache, scope: str | None) -> None:
        self._cache, self._scope = cache, scope

    def get(self, *key: Hashable) -> Any:
        return self._cache.get((self._scope, *key))

    def put(self, *key: Hashable, value: Any, size: int) -> None:
        if self._scope is not None:
            self._cache.put((self._scope, *key), value, size)

    def discard(self, *key: Hashable) -> None:
        self._cache.discard((self._scope, *key))
