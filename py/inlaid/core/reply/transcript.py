"""What a reply's tokens say: its text, its reasoning and its tool calls."""

import json
from hashlib import sha256
from typing import Any

from inlaid.core.reply.detokenizer import Detokenizer, Stops
from inlaid.core.reply.parser import Parser
from inlaid.core.reply.results import TokenEvent
from inlaid.core.reply.tool_calls import Call


class Transcript:
    def __init__(self, detokenizer: Detokenizer, parser: Parser | None, stops: Stops, salt: str) -> None:
        """`salt` makes the ids of this reply's calls differ from those of the conversation's other turns."""
        self.text = self.reasoning = ""
        self.tool_calls: list[dict[str, Any]] = []
        self.spelling = detokenizer.spelling
        self._detokenizer, self._parser, self._stops, self._salt = detokenizer, parser, stops, salt

    @property
    def stopped(self) -> bool:
        return self._stops.found

    async def add(self, token: int, is_text: bool, may_stop: bool, finish_reason: str | None) -> TokenEvent:
        text, final = await self._detokenizer.add(token) if is_text else "", bool(finish_reason)
        if finish_reason == "stop":  # a character that the token limit cut in two is left out
            text += self._detokenizer.finish()
        reasoning, text, calls = self._parser.add(text, final) if self._parser else ("", text, [])
        text = self._stops.add(text, may_stop, final)
        self.text += text
        self.reasoning += reasoning
        return TokenEvent(token, text, reasoning, [delta for call in calls for delta in self._add_call(call)])

    def _add_call(self, call: Call) -> list[dict[str, Any]]:
        index, name, arguments = len(self.tool_calls), call[0], json.dumps(call[1], ensure_ascii=False)
        number = sha256(f"{self._salt} {index} {name} {arguments}".encode()).hexdigest()[:24]
        head = {"id": f"call_{number}", "type": "function"}
        self.tool_calls.append(head | {"function": {"name": name, "arguments": arguments}})
        return [
            {"index": index, **head, "function": {"name": name, "arguments": ""}},
            {"index": index, "function": {"arguments": arguments}},
        ]
