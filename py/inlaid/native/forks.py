"""Makes it safe to fork while other threads use Inlaid, as a data loader does when it starts its workers.

A child inherits every lock as it was, and none of the threads that would release it. Those locks are ours, and also
the tokenizer's, Pillow's, ONNX Runtime's and the import system's. So a fork waits until no other thread is in a call,
and new calls wait for the fork.
"""

import os
from collections.abc import Iterator

# Importing it registers a fork hook that locks all pools. Hooks run last to first, and calls need pools to finish.
from concurrent.futures import thread  # noqa: F401
from contextlib import contextmanager
from threading import Condition, get_ident

from inlaid.errors import InlaidError

PATIENCE_SECONDS = 10.0


class _Threads:
    def __init__(self) -> None:
        self.changed = Condition()
        self.working: set[int] = set()
        self.forks = 0
        self.inherited_locks = False

    def others(self) -> set[int]:
        return self.working - {get_ident()}

    def before_fork(self) -> None:
        self.changed.acquire()  # It stays locked until the fork is over.
        self.forks += 1
        self.changed.wait_for(lambda: not self.others(), PATIENCE_SECONDS)

    def in_parent(self) -> None:
        self.forks -= 1
        self.changed.notify_all()
        self.changed.release()

    def in_child(self) -> None:
        self.inherited_locks |= bool(self.others())
        self.working -= self.others()
        self.changed, self.forks = Condition(), 0


_threads = _Threads()


@contextmanager
def held_off(helping: bool = False) -> Iterator[None]:
    """No other thread forks meanwhile. A thread that is `helping` a call goes ahead of a fork, which waits for both."""
    if _threads.inherited_locks:
        problem = "this process was forked while another thread was in a long call, whose locks it can never take"
        raise InlaidError("forked", f"{problem}: fork before such calls, or use multiprocessing's `spawn`")
    if get_ident() in _threads.working:
        yield
        return
    with _threads.changed:
        _threads.changed.wait_for(lambda: helping or not _threads.forks)
        _threads.working.add(get_ident())
    try:
        yield
    finally:
        with _threads.changed:
            _threads.working.remove(get_ident())
            _threads.changed.notify_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_threads.before_fork, after_in_parent=_threads.in_parent, after_in_child=_threads.in_child
    )
