"""What a caller gets: the whole reply, and an event for each of its tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from inlaid.core.reply.logprobs import Logprob


class Reply(NamedTuple):
    text: str
    token_ids: list[int]
    finish_reason: str  # "stop", "length" or "tool_calls"
    prompt_tokens: int
    cached_tokens: int  # those of the prompt's that came from the KV cache
    encoded_tiles: int  # what went through the image encoder for this reply
    dropped: list[int]  # the messages that truncation left out
    timings: dict[str, float]  # seconds by stage, and `first_token` from the start of the call
    device: str
    logprobs: list[Logprob] | None = None  # one for each of `token_ids`
    parsed: Any = None  # the value of a finished reply to `response_format`
    tool_calls: Sequence[dict[str, Any]] = ()  # in OpenAI's form
    reasoning: str | None = None
    notes: Sequence[str] = ()  # where the reply was not written as the call or the model's folder asked


class TokenEvent(NamedTuple):
    """One token of a reply, and what became certain with it, which may be nothing."""

    id: int
    text: str
    reasoning: str = ""
    tool_calls: Sequence[dict[str, Any]] = ()  # OpenAI's stream deltas
    logprob: Logprob | None = None
