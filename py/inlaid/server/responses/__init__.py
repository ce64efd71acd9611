"""OpenAI's Responses route. It keeps no conversations: each request brings the whole of its own."""

from collections.abc import Iterator
from time import time
from typing import Any

from fastapi import APIRouter, Request, Response

from inlaid.core.cache import ScopedCache
from inlaid.server.caller import Calling
from inlaid.server.errors import Json, dump
from inlaid.server.responses.output import Output, new_id
from inlaid.server.responses.request import ResponseRequest
from inlaid.server.streaming import EVENT_STREAM, event, event_stream

# The AI SDK, by default, sends an earlier reply back as its items' ids alone. So the latest items are kept.
ITEM_BYTES = 32 << 20

router = APIRouter(tags=["OpenAI"])


@router.post("/v1/responses", responses=EVENT_STREAM)
async def create_response(body: ResponseRequest, caller: Calling, request: Request) -> Response:
    """Answer an input with a `response`, or with `stream`, a run of `response.*` events."""
    # An item's id is random and as long as a salt, so it is a secret of its own where the request has no other.
    items = ScopedCache(request.app.state.items, caller.scope(body) or "")
    messages, options = body.messages(items), caller.options(body, body.options())
    head = {"id": new_id("resp"), "object": "response", "created_at": int(time()), "model": caller.settings.name}
    output = Output(head | body.echo())

    def write() -> Iterator[dict[str, Any]]:
        with caller.streams(messages, options) as (stream,):
            yield from output.begin()
            for token in stream.events():
                yield from output.add(token)
            last = list(output.end(stream.reply))
        if body.store is not False:
            for item in output.items:
                items.put(item["id"], value=(text := dump(item)), size=len(text))
        yield from last

    if body.stream:
        return await event_stream(caller, request, map(event, write()), lambda error: event(output.failure(error)))
    return await caller.ticket.run(lambda: Json(list(write())[-1]["response"]))
