"""OpenAI's Chat Completions and Models routes."""

import secrets
from collections.abc import AsyncIterator, Iterator
from time import time
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from inlaid.core.reply.results import Reply
from inlaid.errors import InputError
from inlaid.server.caller import Caller, Calling, check_name
from inlaid.server.errors import Json, describe, dump
from inlaid.server.schemas import ChatRequest, ModelCard, ModelList, PromptOptions, SamplingOptions

router = APIRouter(tags=["OpenAI"])


@router.get("/v1/models")
async def list_models(request: Request) -> ModelList:
    return ModelList(data=[await retrieve_model(request.app.state.settings.name, request)])


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, request: Request) -> ModelCard:
    shared = request.app.state
    check_name(name, shared.settings)
    context = shared.model.processor.context
    return ModelCard(id=name, created=shared.started, max_model_len=context, device=shared.model.device)


@router.post("/v1/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
async def create_chat_completion(body: ChatRequest, caller: Calling, request: Request) -> Response:
    """Answer a conversation with a `chat.completion`, or with `stream`, a run of `chat.completion.chunk` events."""
    options = caller.options(body, _asked(body))
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time()), "model": caller.settings.name}
    if not body.stream:
        reply = await caller.ticket.run(lambda: caller.model.generate(body.messages, **options))
        caller.metrics.replied(reply)
        message = {"role": "assistant", "content": reply.text, "refusal": None}
        choices = _choices(reply.finish_reason, message=message)
        return Json(head | {"object": "chat.completion", "choices": choices, "usage": _usage(reply)} | _rest(reply))

    steps = caller.ticket.iterate(_write(caller, body.messages, options))
    await anext(steps)  # A bad request fails here, while the status can still say so.
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    events = _events(_chunks(steps, head, with_usage), request)
    # The second header keeps nginx from holding the pieces back.
    headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=headers)


def _asked(body: ChatRequest) -> dict[str, Any]:
    if body.stream_options and not body.stream:
        raise InputError("invalid_option", "stream_options needs `stream: true`", {"param": "stream_options"})
    if len(lengths := {body.max_completion_tokens, body.max_tokens} - {None}) > 1:
        raise InputError("invalid_option", "max_tokens and max_completion_tokens differ", {"param": "max_tokens"})
    return body.of(PromptOptions, SamplingOptions) | {
        "images": body.images,
        "max_new_tokens": next(iter(lengths), None),
    }


def _write(caller: Caller, messages: Any, options: dict[str, Any]) -> Iterator[str | Reply]:
    """An empty piece once the request is known to be good, then the text, then the whole reply."""
    with caller.model.stream(messages, **options) as stream:
        yield ""
        yield from stream
        caller.metrics.replied(stream.reply)
        yield stream.reply


async def _chunks(
    steps: AsyncIterator[str | Reply], head: dict[str, Any], with_usage: bool
) -> AsyncIterator[dict[str, Any]]:
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})
    yield head | {"choices": _choices(None, delta={"role": "assistant", "content": ""})}
    async for step in steps:
        if isinstance(step, str):
            yield head | {"choices": _choices(None, delta={"content": step})}
            continue
        last = head | {"choices": _choices(step.finish_reason, delta={})}
        if with_usage:
            yield last
            last = head | {"choices": [], "usage": _usage(step)}
        yield last | _rest(step)


async def _events(chunks: AsyncIterator[dict[str, Any]], request: Request) -> AsyncIterator[str]:
    try:
        async for chunk in chunks:
            yield f"data: {dump(chunk)}\n\n"
    except Exception as error:  # The status has been sent. OpenAI's clients raise on an event that holds `error`.
        request.state.ended, body = describe(error)
        yield f"data: {dump(body)}\n\n"
    else:
        yield "data: [DONE]\n\n"


def _choices(finish_reason: str | None, **content: Any) -> list[dict[str, Any]]:
    return [{"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}]


def _usage(reply: Reply) -> dict[str, Any]:
    return {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": len(reply.token_ids),
        "total_tokens": reply.prompt_tokens + len(reply.token_ids),
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    }


def _rest(reply: Reply) -> dict[str, Any]:
    """What a reply holds that OpenAI's format has no place for."""
    names = "token_ids", "encoded_tiles", "dropped", "timings", "device"
    return {"inlaid": {name: getattr(reply, name) for name in names}}
