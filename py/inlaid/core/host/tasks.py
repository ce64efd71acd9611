"""Work that goes on beside the callers: on a thread in CPython, and as a task of the worker in JavaScript."""

from collections.abc import Coroutine
from typing import Any, Protocol


class Event(Protocol):
    """Lets one task sleep until another has news for it."""

    def set(self) -> None: ...

    async def wait(self) -> None:
        """Return once it has been set, and clear it. In JavaScript a call that is cancelled raises here."""


class Tasks(Protocol):
    def event(self) -> Event: ...

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Start `work`, which belongs to no caller and so is never cancelled."""
