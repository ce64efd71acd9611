"""The core's tasks inside Pyodide. JavaScript resumes each with a service's answer, or when another has woken it."""

from collections.abc import Callable, Coroutine, Generator
from itertools import count
from typing import Any

running: dict[int, tuple[Coroutine[Any, Any, Any], list[Any]]] = {}  # each with the events that it has to send
current = 0

# These go to JavaScript with the next message of any task.
spawned: list[int] = []
woken: list[int] = []

_numbers = count(-1, -1)  # JavaScript numbers its calls upwards.


class _Suspension:
    def __init__(self, message: dict[str, Any]) -> None:
        self.message = message

    def __await__(self) -> Generator[Any, Any, Any]:
        return (yield self.message)


class Event:
    def __init__(self) -> None:
        self._is_set = False
        self._sleeper: int | None = None

    def set(self) -> None:
        self._is_set = True
        if self._sleeper is not None:
            woken.append(self._sleeper)
            self._sleeper = None

    async def wait(self) -> None:
        if not self._is_set:
            self._sleeper = current
            try:
                await _Suspension({"sleep": True})
            finally:
                self._sleeper = None
        self._is_set = False


class JavaScriptHost:
    """Every service that is not defined here is a request, which suspends the task until JavaScript has the answer."""

    def __init__(self, pixel_workers: int) -> None:
        self.pixel_workers = pixel_workers

    def event(self) -> Event:
        return Event()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        running[number := next(_numbers)] = work, []
        spawned.append(number)

    def __getattr__(self, service: str) -> Callable[..., _Suspension]:
        return lambda *arguments: _Suspension({"service": service, "arguments": arguments})
