"""One call's link to its caller: progress out, cancellation in, and the time that each stage took."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from inlaid.errors import InlaidError


def cancelled() -> InlaidError:
    return InlaidError("cancelled", "the call was cancelled")


class Progress:
    def __init__(
        self,
        on_progress: Callable[[dict[str, Any]], object] | None = None,
        is_cancelled: Callable[[], bool] | None = None,
    ) -> None:
        self.timings: dict[str, float] = {}
        self.tiles = 0  # how many went through the encoder
        self._on_progress = on_progress
        self._is_cancelled = is_cancelled

    @property
    def is_watched(self) -> bool:
        return self._on_progress is not None

    def check(self) -> None:
        if self._is_cancelled and self._is_cancelled():
            raise cancelled()

    def report(self, stage: str, done: int, total: int) -> None:
        if self._on_progress:
            self._on_progress({"stage": stage, "done": done, "total": total})
        self.check()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.check()
        start = perf_counter()
        try:
            yield
        finally:
            self.add(name, perf_counter() - start)

    def add(self, stage: str, seconds: float) -> None:
        self.timings[stage] = self.timings.get(stage, 0.0) + seconds

    def branch(self) -> "Progress":
        """For one of a call's several replies. It is cancelled with the call, has its own timings, and is silent."""
        return Progress(None, self._is_cancelled)
