"""The threads that decode and resample side by side. Both release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Generic, TypeVar

_T = TypeVar("_T")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PIXEL_WORKERS = min(CORES, 8)  # past that, a picture's bands are too thin to gain from more


@cache
def pool(purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(PIXEL_WORKERS, f"inlaid-{purpose}")


class Errand(Generic[_T]):
    """Work for a pool. If no thread has begun it when its result is wanted, whoever wants that does it."""

    def __init__(self, purpose: str, work: Callable[[], _T]) -> None:
        self._work, self._future = work, pool(purpose).submit(work)

    def result(self) -> _T:
        return self._work() if self._future.cancel() else self._future.result()


# A forked child, such as a data loader's worker, has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
