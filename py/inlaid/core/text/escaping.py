"""Keeps message text from spelling a control token.

Every control token has a character such as `<` that it cannot do without. Before the template runs, those characters
in the caller's strings are swapped for ones that appear nowhere else; once the rendered prompt has been split at
its control tokens, they are swapped back. That also holds for a token spelled across two parts, or in capitals that
the template lowers.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from inlaid.core.text.tokenizer import alternatives
from inlaid.errors import InputError

_SPARE = range(0x20000, 0x110000)  # starts with printable letters that have no case, which `repr` leaves alone
_OTHERS = re.compile(f"[^{chr(_SPARE[0])}-{chr(_SPARE[-1])}]+")


def key_characters(tokens: Iterable[str]) -> list[str]:
    return sorted({next((c for c in token if not (c.isalnum() or c.isspace())), token[0]) for token in tokens})


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from strings(list(value.items()))
    elif isinstance(value, list | tuple):
        for member in value:
            yield from strings(member)


class Escaper:
    def __init__(self, characters: list[str], texts: Iterable[str]) -> None:
        used = set().union(*(_OTHERS.sub("", text) for text in texts if not text.isascii()))
        spare = (letter for letter in map(chr, _SPARE) if letter not in used)
        self._pairs = list(zip(characters, spare, strict=False))
        self.mark = next(spare, "")  # one more character that appears nowhere
        if not self.mark:
            raise InputError("invalid_message", "the messages use every character that Unicode has")

    def escape(self, value: Any, live: Iterable[str] = ()) -> Any:
        """A copy of plain data with its strings escaped, except where they spell one of `live`."""
        if isinstance(value, str):
            if live:
                pieces = alternatives(live).split(value)
                return "".join(piece if at % 2 else self.escape(piece) for at, piece in enumerate(pieces))
            for character, spare in self._pairs:
                value = value.replace(character, spare)
            return value
        if isinstance(value, Mapping):
            return {self.escape(key): self.escape(member) for key, member in value.items()}
        return [self.escape(member) for member in value] if isinstance(value, list | tuple) else value

    def restore(self, text: str) -> str:
        for character, spare in self._pairs:
            text = text.replace(spare, character)
        return text

    def restore_escaped(self, text: str) -> str:
        """`restore`, for a template that writes JSON in ASCII."""
        for character, spare in self._pairs:
            text = text.replace(json.dumps(spare)[1:-1], json.dumps(character)[1:-1])
        return self.restore(text)
