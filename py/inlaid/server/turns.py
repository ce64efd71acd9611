"""Makes running requests take turns at the processor.

More busy threads than cores gain nothing, and the event loop has to win the GIL from all of them after each of its
system calls: with eight on two cores, a health check takes over 100 ms. So only as many compute as there are cores,
each for a short turn, in the order in which they asked.
"""

from collections import deque
from threading import Condition
from time import monotonic

TURN_SECONDS = 0.02
# A thread that has not been back for this long is in a download or a long native call, which do not hold the GIL.
LAPSE_SECONDS = 0.25


class Turns:
    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._began: dict[object, float] = {}  # the jobs whose turn it is
        self._waiting: deque[object] = deque()
        self._changed = Condition()

    def take(self, job: object) -> None:
        """Return when it is this job's turn. A job calls this between its steps."""
        if job in self._began and monotonic() < self._began[job] + TURN_SECONDS:
            return
        with self._changed:
            self.leave(job)
            self._waiting.append(job)
            while (seconds := self._wait_for_lane() if self._waiting[0] is job else None) != 0:
                self._changed.wait(seconds)
            self._began[self._waiting.popleft()] = monotonic()
            self._changed.notify_all()

    def leave(self, job: object) -> None:
        with self._changed:
            self._began.pop(job, None)
            self._changed.notify_all()

    def _wait_for_lane(self) -> float:
        """The most seconds until a lane is free."""
        now = monotonic()
        left = [began + LAPSE_SECONDS - now for began in self._began.values() if began + LAPSE_SECONDS > now]
        return min(left) if len(left) >= self._lanes else 0
