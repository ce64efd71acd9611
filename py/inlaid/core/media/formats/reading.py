"""Reads fields out of a file that stays with the host."""

import re
import struct
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from inlaid.core.host.values import HostFailure

_FIRST_WINDOW, _LARGEST_WINDOW = 1 << 15, 1 << 21
_MOST_READS = 1_000_000  # far more than a real file has parts


class EndsEarly(Exception):
    """A field lies past the end of the file."""


class Reader:
    """`fetch(start, count)` gets bytes from the host. It is asked for more each time, as a walk goes on."""

    def __init__(self, size: int, fetch: Callable[[int, int], Awaitable[bytes]]) -> None:
        self.size, self._fetch = size, fetch
        self._start, self._window, self._next, self._reads = 0, b"", _FIRST_WINDOW, 0

    @classmethod
    def over(cls, data: bytes) -> "Reader":
        async def fetch(start: int, count: int) -> bytes:
            return data[start : start + count]

        return cls(len(data), fetch)

    async def some(self, at: int, most: int) -> bytes:
        """Bytes from `at` on, which are fewer than `most` only at the end of the file."""
        self._reads += 1
        if self._reads > _MOST_READS:
            raise HostFailure("damaged", "it has too many parts")
        if (stop := min(at + most, self.size)) <= at:
            return b""
        if at < self._start or stop > self._start + len(self._window):
            self._start, self._window = at, await self._fetch(at, max(stop - at, self._next))
            self._next = min(4 * self._next, _LARGEST_WINDOW)
        return self._window[at - self._start : stop - self._start]

    async def fields(self, layout: str, at: int) -> tuple[Any, ...]:
        size = struct.calcsize(layout)
        if at + size > self.size:
            raise EndsEarly
        return struct.unpack(layout, await self.some(at, size))

    async def number(self, layout: str, at: int) -> int:
        return int((await self.fields(layout, at))[0])

    async def recognise(self, signatures: Mapping[str, bytes]) -> str:
        """The name of the first pattern that the file starts with."""
        start = await self.some(0, 1024)
        for name, pattern in signatures.items():
            if re.match(pattern, start, re.DOTALL):
                return name
        raise HostFailure("unknown")
