"""Sends what a job makes as server-sent events."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from inlaid.server.caller import Caller
from inlaid.server.errors import describe, dump

EVENT_STREAM: dict[int | str, Any] = {200: {"content": {"text/event-stream": {}}}}  # for the OpenAPI document


def event(data: dict[str, Any]) -> str:
    """An event, which is named after its `type` if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {dump(data)}\n\n"


async def event_stream(
    caller: Caller, request: Request, job: Iterator[str], failure: Callable[[dict[str, Any]], str] = event
) -> Response:
    """`job` gives its first event once the request is known to be good. `failure` writes a later error's body."""
    events = caller.ticket.iterate(job)
    first = await anext(events)  # A bad request fails here, while the status can still say so.

    async def content() -> AsyncIterator[str]:
        yield first
        try:
            async for text in events:
                yield text
        except Exception as error:  # OpenAI's clients raise on an event that holds `error`.
            request.state.ended, body = describe(error)
            yield failure(body)

    # The second header keeps nginx from holding the pieces back.
    headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
    return StreamingResponse(content(), media_type="text/event-stream", headers=headers)
