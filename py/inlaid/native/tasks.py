"""The core's background tasks, each on a thread."""

import atexit
import threading
from collections.abc import Coroutine
from typing import Any

from inlaid.native import forks
from inlaid.native.sync import run_sync

_NAME = "inlaid-scheduler"

# While this is set, no graph starts to run, so every task soon ends.
exiting = threading.Event()


class Event:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        while not self._event.wait(0.2):  # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
            pass
        self._event.clear()


class Tasks:
    def event(self) -> Event:
        return Event()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        begun = threading.Event()

        def run() -> None:
            with forks.held_off(helping=True):
                begun.set()
                run_sync(work)

        # It is a daemon so that a reply which nobody reads does not keep the program running.
        threading.Thread(target=run, name=_NAME, daemon=True).start()
        begun.wait()  # From here on a fork waits for it, and so never copies a scheduler that has no thread.


@atexit.register
def _end_tasks() -> None:
    """A daemon thread that is inside ONNX Runtime when the interpreter ends would abort the process."""
    exiting.set()
    for thread in threading.enumerate():
        if thread.name == _NAME:
            thread.join()
    exiting.clear()
