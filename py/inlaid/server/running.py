"""Runs the app under uvicorn, and lets its requests finish when the process is told to stop."""

import asyncio
import gc
import logging
import signal
import socket
from time import monotonic
from typing import Any

import uvicorn
from fastapi import FastAPI

from inlaid.server.connections import with_deadlines
from inlaid.server.work import Work

_log = logging.getLogger("inlaid.server")


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, drain_seconds: float) -> None:
        # uvicorn's access log would hold paths and queries, which are the client's words.
        quiet: dict[str, Any] = {"access_log": False, "log_level": "warning"}
        http = with_deadlines(app.state.settings)
        super().__init__(uvicorn.Config(app, http=http, ws="none", timeout_graceful_shutdown=5, **quiet))
        self._work: Work = app.state.work
        self._drain_seconds = drain_seconds

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keep the port open while draining, so that /health passes, /ready fails and newcomers are told why."""
        self._work.draining = True
        _log.info("Finishing %d request(s)", len(self._work.tickets))
        deadline = monotonic() + self._drain_seconds
        while self._work.tickets and monotonic() < deadline and not self.force_exit:
            await asyncio.sleep(0.05)
        self._work.stop()
        await super().shutdown(sockets)


def serve(app: FastAPI, listener: socket.socket, drain_seconds: float) -> None:
    # Once it has shut down, uvicorn raises the signal again for the earlier handler. A clean stop should exit with 0.
    server = Server(app, drain_seconds)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    # A full collection stops every thread, and would walk all that the imports made: that can fail a health check.
    gc.collect()
    gc.freeze()
    server.run([listener])
