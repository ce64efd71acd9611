"""Deadlines for a connection outside any request: while its headers arrive, and while its last bytes leave."""

import asyncio
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from inlaid.server.settings import Settings


def with_deadlines(settings: Settings) -> type[asyncio.Protocol]:
    """A protocol for uvicorn, which by itself would wait for ever in both cases."""

    class Connection(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._deadlines: dict[str, asyncio.TimerHandle] = {}
            transport.set_write_buffer_limits(0)  # Any byte that the system has not taken pauses the writer.
            self._begin("reading", settings.body_seconds)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self.cycle and not self.cycle.response_complete:
                self._end("reading")  # The gate times the body.
            else:
                self._begin("reading", settings.body_seconds)

        def pause_writing(self) -> None:
            super().pause_writing()
            self._begin("writing", settings.send_seconds)

        def resume_writing(self) -> None:
            super().resume_writing()
            self._end("writing")

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            for wait in list(self._deadlines):
                self._end(wait)

        def _begin(self, wait: str, seconds: float) -> None:
            if wait not in self._deadlines:
                self._deadlines[wait] = self.loop.call_later(seconds, self.transport.abort)

        def _end(self, wait: str) -> None:
            if deadline := self._deadlines.pop(wait, None):
                deadline.cancel()

    return Connection
