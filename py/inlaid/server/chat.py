"""OpenAI's Chat Completions and Models routes."""

import secrets
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from time import time
from typing import Any

from fastapi import APIRouter, Request, Response

from inlaid.core.reply.logprobs import Logprob
from inlaid.core.reply.results import Reply, TokenEvent
from inlaid.errors import InputError
from inlaid.server import replies
from inlaid.server.caller import Caller, Calling, check_name
from inlaid.server.errors import Json
from inlaid.server.schemas import (
    ChatOptions,
    ChatRequest,
    ModelCard,
    ModelList,
    PromptOptions,
    ReplyOptions,
    SamplingOptions,
)
from inlaid.server.streaming import EVENT_STREAM, event, event_stream

router = APIRouter(tags=["OpenAI"])


@router.get("/v1/models")
async def list_models(request: Request) -> ModelList:
    return ModelList(data=[await retrieve_model(request.app.state.settings.name, request)])


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, request: Request) -> ModelCard:
    shared = request.app.state
    check_name(name, shared.settings)
    return ModelCard(
        id=name,
        created=shared.started,
        max_model_len=shared.model.processor.context,
        max_image_tokens=shared.settings.max_image_tokens,
        device=shared.model.device,
    )


@router.post("/v1/chat/completions", responses=EVENT_STREAM)
async def create_chat_completion(body: ChatRequest, caller: Calling, request: Request) -> Response:
    """Answer a conversation with a `chat.completion`, or with `stream`, a run of `chat.completion.chunk` events."""
    if body.stream:
        return await event_stream(caller, request, _chunks(body, caller))
    return await caller.ticket.run(lambda: Json(complete(body, caller)))


def complete(body: ChatRequest, caller: Caller) -> dict[str, Any]:
    head = _head(caller, "chat.completion")
    with caller.streams(body.messages, caller.options(body, _asked(body)), body.n or 1) as streams:
        whole = [stream.reply for stream in streams]
    choices = []
    for index, reply in enumerate(whole):
        message = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else ""), "refusal": None}
        message |= _present(reasoning_content=reply.reasoning, tool_calls=reply.tool_calls)
        ids = _present(token_ids=body.return_token_ids and reply.token_ids)
        choices.append(_choice(index, reply.finish_reason, reply.logprobs, message=message, **ids))
    return head | {"choices": choices, "usage": _usage(whole)} | replies.rest(whole[0])


def _chunks(body: ChatRequest, caller: Caller) -> Iterator[str]:
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    head = _head(caller, "chat.completion.chunk") | ({"usage": None} if with_usage else {})
    with caller.streams(body.messages, caller.options(body, _asked(body)), body.n or 1) as streams:
        for index in range(len(streams)):
            yield event(head | {"choices": [_choice(index, delta={"role": "assistant", "content": ""})]})
        for tokens in zip_longest(*(stream.events() for stream in streams)):
            for index, token in enumerate(tokens):
                if token and (choice := _step(index, token, body.return_token_ids)):
                    yield event(head | {"choices": [choice]})
        whole = [stream.reply for stream in streams]
    ends = [head | {"choices": [_choice(index, reply.finish_reason, delta={})]} for index, reply in enumerate(whole)]
    if with_usage:
        ends.append(head | {"choices": [], "usage": _usage(whole)})
    ends[-1] |= replies.rest(whole[0])
    yield from map(event, ends)
    yield "data: [DONE]\n\n"


def _asked(body: ChatRequest) -> dict[str, Any]:
    if body.stream_options and not body.stream:
        raise InputError("invalid_option", "stream_options needs `stream: true`", {"param": "stream_options"})
    if len(lengths := {body.max_completion_tokens, body.max_tokens} - {None}) > 1:
        raise InputError("invalid_option", "max_tokens and max_completion_tokens differ", {"param": "max_tokens"})
    return body.of(PromptOptions, SamplingOptions, ReplyOptions, ChatOptions) | {
        "images": body.images,
        "max_new_tokens": next(iter(lengths), None),
    }


def _head(caller: Caller, kind: str) -> dict[str, Any]:
    name = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": name, "object": kind, "created": int(time()), "model": caller.settings.name}


def _step(index: int, token: TokenEvent, with_ids: bool | None) -> dict[str, Any] | None:
    """A token's choice in a chunk, unless it has nothing to tell."""
    delta = _present(content=token.text, reasoning_content=token.reasoning, tool_calls=token.tool_calls)
    ids, logprobs = _present(token_ids=with_ids and [token.id]), [token.logprob] if token.logprob else None
    return _choice(index, None, logprobs, delta=delta, **ids) if delta or ids or logprobs else None


def _choice(
    index: int, finish_reason: str | None = None, logprobs: Sequence[Logprob] | None = None, **content: Any
) -> dict[str, Any]:
    listed = None if logprobs is None else {"content": list(map(replies.logprob, logprobs)), "refusal": None}
    return {"index": index, **content, "logprobs": listed, "finish_reason": finish_reason}


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _usage(samples: Sequence[Reply]) -> dict[str, Any]:
    prompt, written = samples[0].prompt_tokens, sum(len(reply.token_ids) for reply in samples)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": written,
        "total_tokens": prompt + written,
        "prompt_tokens_details": {"cached_tokens": samples[0].cached_tokens},
    }
