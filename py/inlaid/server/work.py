"""Which requests are let in, and the threads that run them.

A request holds a `Ticket` from before its body is read until its answer has left, so the number of tickets
bounds the memory that requests take. Each one that runs has a thread, which prepares it and then waits for the model's
scheduler. Apart from the jobs and `is_set`, everything here happens on the event loop.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from inlaid.server.errors import Refusal

_T = TypeVar("_T")


def shutting_down() -> Refusal:
    return Refusal(503, "shutting_down", "the server is shutting down")


class Ticket:
    def __init__(self, threads: ThreadPoolExecutor, large_answers: asyncio.Semaphore) -> None:
        self._threads, self._large_answers = threads, large_answers
        self._room: asyncio.Future[Any] | None = None
        self._job: Future[Any] | None = None
        self._reason: Refusal | None = None

    @property
    def running(self) -> bool:
        return self._job is not None and self._job.running()

    def is_set(self) -> bool:
        """A ticket is the core's `cancel` event. It is asked between tiles and tokens."""
        return self._reason is not None

    def stop(self, reason: Refusal) -> None:
        """End the job, or take it out of the queue. Whoever waits for it gets `reason`."""
        self._reason = self._reason or reason
        if self._room:
            self._room.cancel()
        if self._job:
            self._job.cancel()

    async def make_room(self) -> None:
        """Wait until a large answer may be made. The room is the ticket's until that answer has left."""
        self._room = asyncio.ensure_future(self._large_answers.acquire())
        await self._outcome(self._room)

    def release(self) -> None:
        if self._room and not self._room.cancel() and not self._room.cancelled():
            self._large_answers.release()

    async def run(self, job: Callable[[], _T]) -> _T:
        return await self._outcome(self._start(job))

    async def iterate(self, job: Iterator[_T]) -> AsyncIterator[_T]:
        """Run a generator to its end at its own pace: a client that reads slowly must not hold up a thread."""
        loop = asyncio.get_running_loop()
        made: asyncio.Queue[tuple[_T] | None] = asyncio.Queue()

        def forward() -> None:
            for value in job:
                loop.call_soon_threadsafe(made.put_nowait, (value,))

        running = self._start(forward)
        running.add_done_callback(lambda _: made.put_nowait(None))
        while boxed := await made.get():
            yield boxed[0]
            if not made.empty():
                await asyncio.sleep(0)  # A backlog would otherwise hold the loop, and hide a disconnect from it.
        await self._outcome(running)

    def _start(self, job: Callable[[], _T]) -> asyncio.Future[_T]:
        if self._reason:
            raise self._reason
        self._job = self._threads.submit(job)
        running = asyncio.wrap_future(self._job)
        # asyncio logs an exception that nobody asked for, message and all.
        running.add_done_callback(lambda done: done.cancelled() or done.exception())
        return running

    async def _outcome(self, running: asyncio.Future[_T]) -> _T:
        await asyncio.wait([running])
        if self._reason:
            raise self._reason
        return running.result()


class Work:
    def __init__(self, concurrency: int, queue: int) -> None:
        self.tickets: set[Ticket] = set()
        self.draining = False
        self._capacity = concurrency + queue
        self._threads = ThreadPoolExecutor(concurrency, "inlaid-request")
        self._large_answers = asyncio.Semaphore(concurrency)

    @contextmanager
    def admit(self) -> Iterator[Ticket]:
        if self.draining:
            raise shutting_down()
        if len(self.tickets) >= self._capacity:
            raise Refusal(429, "busy", f"the server has {self._capacity} requests already: try again shortly")
        self.tickets.add(ticket := Ticket(self._threads, self._large_answers))
        try:
            yield ticket
        finally:
            self.tickets.remove(ticket)
            ticket.release()

    async def close(self) -> None:
        self.stop()
        await asyncio.to_thread(self._threads.shutdown)

    def stop(self) -> None:
        self.draining = True
        for ticket in self.tickets:
            ticket.stop(shutting_down())
