"""Builds a response from a reply's tokens, and gives the events that tell of each step."""

import secrets
from collections.abc import Iterator, Mapping
from copy import deepcopy
from itertools import count
from typing import Any

from inlaid.core.reply.results import Reply, TokenEvent
from inlaid.server import replies

Event = dict[str, Any]


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


class Output:
    """A reply is a run of items: reasoning, a message, function calls. Only the last item is ever open."""

    def __init__(self, head: dict[str, Any]) -> None:
        self.items: list[dict[str, Any]] = []
        self._head = head | {"error": None, "incomplete_details": None, "usage": None}
        self._numbers = count()
        self._logprobs: list[dict[str, Any]] = []  # of the tokens whose text is still to come
        self._reasoning_tokens = 0

    def begin(self) -> Iterator[Event]:
        for kind in ("response.created", "response.in_progress"):
            yield self._event(kind, response=self._head | {"status": "in_progress", "output": []})

    def add(self, token: TokenEvent) -> Iterator[Event]:
        if token.logprob:
            self._logprobs.append(replies.logprob(token.logprob))
        if token.reasoning:
            yield from self._reason(token.reasoning)
        if token.text:
            yield from self._say(token.text)
        for delta in token.tool_calls:
            yield from self._call(delta)
        if token.reasoning or token.text or token.tool_calls:
            self._logprobs = []

    def end(self, reply: Reply) -> Iterator[Event]:
        status = "incomplete" if reply.finish_reason == "length" else "completed"
        if not self.items or (self._logprobs and self._is_open("message")):  # The last tokens may have had no text.
            yield from self._say("")
        yield from self._close(status)
        usage = {
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": len(reply.token_ids),
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": reply.prompt_tokens + len(reply.token_ids),
        }
        response = self._head | {"status": status, "output": self.items, "usage": usage} | replies.rest(reply)
        if status == "incomplete":
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._event(f"response.{status}", response=response)

    def failure(self, body: Mapping[str, Any]) -> Event:
        """The protocol has the error's fields in the event itself, and clients look for them under `error`."""
        return self._event("error", **body, **{name: body["error"][name] for name in ("code", "message", "param")})

    def _reason(self, text: str) -> Iterator[Event]:
        # As a summary, which is the only form of reasoning that all clients show.
        if not self._is_open("reasoning"):
            yield from self._open({"type": "reasoning", "id": new_id("rs"), "summary": []})
            self.items[-1]["summary"].append(part := {"type": "summary_text", "text": ""})
            yield self._step("reasoning_summary_part.added", summary_index=0, part=deepcopy(part))
        self.items[-1]["summary"][0]["text"] += text
        self._reasoning_tokens += 1
        yield self._step("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _say(self, text: str) -> Iterator[Event]:
        if not self._is_open("message"):
            yield from self._open({"type": "message", "id": new_id("msg"), "role": "assistant", "content": []})
            self.items[-1]["content"].append({"type": "output_text", "text": "", "annotations": [], "logprobs": []})
            yield self._step("content_part.added", content_index=0, part=deepcopy(self.items[-1]["content"][0]))
        part = self.items[-1]["content"][0]
        part["text"] += text
        part["logprobs"] += self._logprobs
        yield self._step("output_text.delta", content_index=0, delta=text, logprobs=self._logprobs)

    def _call(self, delta: Mapping[str, Any]) -> Iterator[Event]:
        if "id" in delta:
            call = {"call_id": delta["id"], "name": delta["function"]["name"], "arguments": ""}
            yield from self._open({"type": "function_call", "id": new_id("fc"), **call})
        if piece := delta["function"]["arguments"]:
            self.items[-1]["arguments"] += piece
            yield self._step("function_call_arguments.delta", delta=piece)

    def _is_open(self, kind: str) -> bool:
        return bool(self.items) and self.items[-1]["type"] == kind

    def _open(self, item: dict[str, Any]) -> Iterator[Event]:
        if self.items:
            yield from self._close("completed")
        self.items.append(item | {"status": "in_progress"})
        yield self._event("response.output_item.added", output_index=len(self.items) - 1, item=deepcopy(self.items[-1]))

    def _close(self, status: str) -> Iterator[Event]:
        item = self.items[-1]
        if item["type"] == "reasoning":
            (part,) = item["summary"]
            yield self._step("reasoning_summary_text.done", summary_index=0, text=part["text"])
            yield self._step("reasoning_summary_part.done", summary_index=0, part=part)
        elif item["type"] == "message":
            (part,) = item["content"]
            yield self._step("output_text.done", content_index=0, text=part["text"], logprobs=part["logprobs"])
            yield self._step("content_part.done", content_index=0, part=part)
        else:
            yield self._step("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        item["status"] = status
        yield self._event("response.output_item.done", output_index=len(self.items) - 1, item=item)

    def _step(self, kind: str, **fields: Any) -> Event:
        """An event within the open item."""
        return self._event(f"response.{kind}", item_id=self.items[-1]["id"], output_index=len(self.items) - 1, **fields)

    def _event(self, kind: str, **fields: Any) -> Event:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}
