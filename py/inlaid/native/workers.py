"""The threads that decode and resample side by side. Both release the GIL."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LANES = min(CORES, 8)  # past that, a picture's bands are too thin to gain from more


@cache
def pool(purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(LANES, f"inlaid-{purpose}")


# A forked child, such as a data loader's worker, has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
