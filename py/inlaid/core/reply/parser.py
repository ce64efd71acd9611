"""Sorts a reply's text, as it comes, into reasoning, tool calls and the rest.

A block of calls is held until it is whole. One that cannot be read is given out as text, so nothing is lost.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from inlaid.core.family.markup import Reasoning
from inlaid.core.reply.detokenizer import partial_start
from inlaid.core.reply.output_format import OutputFormat
from inlaid.core.reply.tool_calls import Call, Malformed, read_calls


class Sorted(NamedTuple):
    reasoning: str
    text: str
    calls: list[Call]


class Parser:
    def __init__(
        self, reasoning: Reasoning | None, within: bool, form: OutputFormat, schemas: Mapping[str, Any]
    ) -> None:
        """The reply starts `within` its reasoning if the prompt has opened that. `schemas` are the tools'."""
        self._reasoning, self._within, self._schemas = reasoning, within, schemas
        self._syntax, self._constrained = form.syntax if form.tools else None, bool(form.kind)
        self._held = ""
        self._skip_newlines = within
        self._has_text = self._after_call = False

    def add(self, text: str, final: bool = False) -> Sorted:
        self._held += text
        reasoning = self._take_reasoning(self._reasoning, final) if self._reasoning else ""
        if self._reasoning:
            return Sorted(reasoning, "", [])
        self._drop_newlines()
        return Sorted(reasoning, *self._take_answer(final))

    def _drop_newlines(self) -> None:
        """Those that follow a marker are the template's, which writes them again when the reply is sent back."""
        if self._skip_newlines:
            self._held = self._held.lstrip("\n")
            self._skip_newlines = not self._held

    def _take(self, marker: str, final: bool) -> tuple[str, bool]:
        """The text up to `marker`, and whether that has come. White space before it waits with it."""
        at = self._held.find(marker)
        end = at if at >= 0 else partial_start(self._held, marker)
        text = self._held if final and at < 0 else self._held[:end].rstrip()
        self._held = self._held[len(text) :]
        return text, at >= 0

    def _take_reasoning(self, markers: Reasoning, final: bool) -> str:
        if not self._within:
            start, opening = self._held.lstrip(), markers.opening.rstrip()
            if not start.startswith(opening):
                if final or not opening.startswith(start):
                    self._reasoning = None
                return ""
            self._held, self._within, self._skip_newlines = start[len(opening) :], True, True
        self._drop_newlines()
        text, closed = self._take(markers.closing, final)
        if closed:
            self._held, self._reasoning, self._skip_newlines = self._held.partition(markers.closing)[2], None, True
        return text

    def _take_answer(self, final: bool) -> tuple[str, list[Call]]:
        text, calls = "", list[Call]()
        while syntax := self._syntax:
            if self._after_call and not self._has_text:
                self._held = self._held.lstrip()
            opening, start = syntax.block[0], self._held.lstrip()
            if self._constrained and not (opening.startswith(start) or start.startswith(opening)):
                self._syntax = None  # constrained text may spell a marker, and is never followed by a call
                break
            if self._after_call and not start:  # white space after a call counts only if text follows
                return text, calls
            piece, opened = self._take(opening, final)
            if piece:
                text, self._has_text, self._after_call = text + piece, True, False
            if not (opened and (final or syntax.block[1] in self._held)):
                return text, calls
            try:
                found, end = read_calls(self._held, syntax, self._schemas, final)
                calls, self._after_call = calls + found, True
            except Malformed:
                if not final:  # the closing marker may have been within a string
                    return text, calls
                end = self._held.index(opening) + len(opening)
                text, self._has_text, self._after_call = text + self._held[:end], True, False
            self._held = self._held[end:]
        text, self._held = text + self._held, ""
        return text, calls
