"""Turns tokens into text as they come. A piece never ends inside a character, or inside what may be a stop string."""

from codecs import getincrementaldecoder
from collections.abc import Sequence, Set

from inlaid.core.reply.token_bytes import TokenBytes


class Detokenizer:
    def __init__(self, spelling: TokenBytes, hidden: Set[int], lead: str) -> None:
        """`lead` is what the template writes before a reply. A reply that is sent back must not bring it too."""
        self.spelling, self._hidden, self._lead = spelling, hidden, lead
        self._decoder = getincrementaldecoder("utf-8")("replace")

    async def add(self, token: int) -> str:
        if token in self._hidden:
            return ""
        (data,) = await self.spelling.of([token])
        text = self._decoder.decode(data)
        if text and self._lead:
            text, self._lead = text.removeprefix(self._lead), ""
        return text

    def finish(self) -> str:
        """U+FFFD, if the model ended its reply within a character."""
        return self._decoder.decode(b"", final=True)


class Stops:
    """Passes text on, up to the first stop string."""

    def __init__(self, strings: Sequence[str]) -> None:
        self.found = False
        self._strings, self._held = strings, ""

    def add(self, fresh: str, armed: bool = True, final: bool = False) -> str:
        """A stop string counts only if it is completed by text that is added `armed`."""
        if not self._strings:
            return fresh
        text, old = self._held + fresh, len(self._held)
        places = [(at + len(stop), at) for stop in self._strings if (at := _find_new(text, stop, old)) >= 0]
        if armed and places:
            self.found, end = True, min(places)[1]
        else:
            end = len(text) if final else min(partial_start(text, stop) for stop in self._strings)
        self._held = text[end:]
        return text[:end]


def _find_new(text: str, stop: str, old: int) -> int:
    return text.find(stop, max(old - len(stop) + 1, 0))


def partial_start(text: str, marker: str) -> int:
    """Where the end of `text` may be the beginning of `marker`, or else its length."""
    starts = range(max(len(text) - len(marker) + 1, 0), len(text))
    return next((at for at in starts if text[at] == marker[0] and marker.startswith(text[at:])), len(text))
