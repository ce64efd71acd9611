"""The middleware that every request passes: access, a place in the queue, bounded transfers, and one line of log."""

import asyncio
import logging
from collections.abc import Iterator
from time import perf_counter

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from inlaid.server import access
from inlaid.server.errors import CLIENT_GONE, Refusal, respond
from inlaid.server.metrics import Metrics
from inlaid.server.settings import Settings
from inlaid.server.work import Ticket, Work

# Parsing holds the GIL, on whatever thread. Long strings parse quickly, and millions of tiny values do not.
JSON_MARKS = 200_000
# An ASGI server takes a message of any size at once, and then keeps it for as long as the client likes.
PIECE_BYTES = 256 << 10

_log = logging.getLogger("inlaid.server")


def _gone() -> Refusal:
    return Refusal(CLIENT_GONE, "cancelled", "the client went away")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, work: Work, metrics: Metrics, public: set[str]) -> None:
        """The paths in `public` can be read without an API key."""
        self.app, self.settings, self.work, self.metrics, self.public = app, settings, work, metrics, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        began, status = perf_counter(), 0
        state = scope.setdefault("state", {})

        async def sending(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._serve(scope, receive, sending)
        except Exception as error:  # Left to the ASGI server, it would be logged with its message.
            response = respond(error)
            if not status:
                await response(scope, receive, sending)
        finally:
            # The route's pattern: the path and the query are the client's words.
            route = getattr(scope.get("route"), "path", "other")
            status, seconds = state.get("ended", status or CLIENT_GONE), perf_counter() - began
            self.metrics.answered(route, status, seconds)
            level = logging.INFO if scope["method"] == "POST" else logging.DEBUG
            _log.log(level, "%s %d %.3f s", route, status, seconds)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, posted = Headers(scope=scope), scope["method"] == "POST"
        access.check_host(headers, self.settings)
        access.check_origin(headers, self.settings)
        if posted or scope["path"].removeprefix(scope.get("root_path", "")) not in self.public:
            scope["state"]["key"] = access.check_key(headers, self.settings)
        if not posted:
            await self.app(scope, receive, send)
            return
        # No HTML form can send this type, and a script on another origin must first ask by a preflight.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "unsupported_media_type", "the body must be sent as `Content-Type: application/json`")
        with self.work.admit() as ticket:
            scope["state"]["ticket"] = ticket
            await self._attend(scope, [await self._read(Request(scope, receive))], ticket, receive, send)

    async def _read(self, request: Request) -> bytes:
        most, seconds = self.settings.body_bytes, self.settings.body_seconds
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > most:
            raise _too_large(most, "bytes")
        chunks, size, marks = [], 0, 0
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.stream():
                    size += len(chunk)
                    marks += sum(map(chunk.count, b",[{"))
                    if size > most:
                        raise _too_large(most, "bytes")
                    if marks > JSON_MARKS:
                        raise _too_large(JSON_MARKS, "commas and brackets")
                    chunks.append(chunk)
        except TimeoutError:
            raise Refusal(408, "body_timeout", f"the body did not arrive within {seconds:g} seconds") from None
        except ClientDisconnect:
            raise _gone() from None
        return b"".join(chunks)

    async def _attend(self, scope: Scope, unread: list[bytes], ticket: Ticket, receive: Receive, send: Send) -> None:
        """Run the route until its answer has left. Stop its job if the client leaves, or does not read."""
        left, complete, seconds_left = asyncio.Event(), False, self.settings.send_seconds

        def leave() -> None:
            if not complete:
                scope["state"]["ended"] = CLIENT_GONE
            ticket.stop(_gone())
            left.set()

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            leave()

        async def replay() -> Message:
            if unread:
                return {"type": "http.request", "body": unread.pop()}
            await left.wait()
            return {"type": "http.disconnect"}

        async def sending(message: Message) -> None:
            nonlocal complete, seconds_left
            for piece in _pieces(message):
                if seconds_left <= 0:
                    return
                complete, began = piece["type"] == "http.response.body" and not piece.get("more_body"), perf_counter()
                try:
                    async with asyncio.timeout(seconds_left):
                        await send(piece)
                    seconds_left = max(seconds_left - (perf_counter() - began), 1e-6)
                except TimeoutError:
                    complete, seconds_left = False, 0
                    leave()

        watcher = asyncio.create_task(watch())
        try:
            await self.app(scope, replay, sending)
        except asyncio.CancelledError:  # Ray's way of saying that the client has left
            leave()
            raise
        finally:
            watcher.cancel()
            ticket.stop(_gone())


def _pieces(message: Message) -> Iterator[Message]:
    """A body in pieces. The message itself comes last and empty, so it is sent only when the rest has left."""
    body = message.get("body", b"")
    for start in range(0, len(body), PIECE_BYTES):
        yield {"type": message["type"], "body": body[start : start + PIECE_BYTES], "more_body": True}
    if not (body and message.get("more_body")):
        yield {**message, "body": b""} if body else message


def _too_large(most: int, what: str) -> Refusal:
    return Refusal(413, "body_too_large", f"the body has more than {most:,} {what}", {"allowed": most})
