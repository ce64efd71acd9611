"""One request's work, as both its caller and the scheduler see it.

The scheduler never calls the caller's code, apart from asking whether the call is cancelled. It leaves progress and
results in the job, and the caller collects them on its own thread. So a slow caller delays only itself.
"""

from collections import deque
from collections.abc import Callable, Sequence

from inlaid.core.host.tasks import Tasks
from inlaid.core.host.values import HostFailure
from inlaid.core.progress import Progress, cancelled
from inlaid.errors import InlaidError


class Job:
    def __init__(self, host: Tasks, progress: Progress) -> None:
        self.progress = progress
        self.done = False
        self.error: Exception | None = None
        self._abandoned = False
        self._reports: deque[tuple[str, int, int]] = deque()
        self._awaited: Callable[[], object] = bool
        self._changed = host.event()

    @property
    def remaining(self) -> int:
        """About how many tokens' worth of work is left for `work`."""
        raise NotImplementedError

    async def work(self, others: Sequence["Job"]) -> bool:
        """Do one short piece of the work, perhaps with some of the `others`'. Returns whether it was the last."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise if the caller no longer wants the result."""
        if self._abandoned:
            raise cancelled()
        self.progress.check()

    def report(self, stage: str, done: int, total: int) -> None:
        if self.progress.is_watched:
            self._reports.append((stage, done, total))
            self._changed.set()

    def notify(self) -> None:
        """Wake the caller, if what it waits for has come about."""
        if self.done or self._awaited():
            self._changed.set()

    def finish(self, error: Exception | None = None) -> None:
        if isinstance(error, InlaidError | HostFailure):
            error.__traceback__ = None  # It would keep the scheduler's frames, and with them a batch's tensors.
        self.error, self.done = error, True
        self.notify()

    def abandon(self) -> None:
        """The caller's way to cancel the rest."""
        self._abandoned = True

    async def wait(self, until: Callable[[], object] = bool) -> None:
        """The caller's wait for `until` to hold, or else for the job to end. It raises what the job failed with."""
        self._awaited = until
        try:
            while True:
                ended = self.done
                while self._reports:
                    self.progress.report(*self._reports.popleft())
                self.progress.check()
                if until():
                    return
                if ended:
                    break
                await self._changed.wait()
        except BaseException:
            self.abandon()
            raise
        finally:
            self._awaited = bool
        if self.error:
            raise self.error
