"""Turns tokens into text as they come. A piece never ends inside a character, or inside what may be a stop string."""

from collections.abc import Sequence

from inlaid.core.text.tokenizer import Tokenizer

_WINDOW = 16  # tokens that are decoded together, since a token's text can depend on those before it


class Detokenizer:
    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], continues: bool) -> None:
        self.tokenizer, self.stops = tokenizer, stops
        self.text = ""  # what has been given out
        self.stopped = False
        self._continues = continues
        self._held = ""
        self._window: list[int] = []
        self._known = 0  # tokens of the window whose text has been taken
        self._taken = 0  # and the characters of that text

    async def follow(self, token: int) -> None:
        """Decode the reply as what comes after `token`, so that its first word keeps its space."""
        self._window, self._known = [token], 1
        self._taken = len(await self.tokenizer.decode([token]))

    async def add(self, token: int) -> str:
        if token in self.tokenizer.special:
            return ""
        self._window.append(token)
        decoded = await self.tokenizer.decode(self._window)
        if decoded.endswith("\ufffd"):
            return ""
        fresh = decoded[self._taken :]
        if len(self._window) > _WINDOW:
            del self._window[: self._known]
            decoded = await self.tokenizer.decode(self._window)
        self._known, self._taken = len(self._window), len(decoded)
        return self._release(fresh, final=False)

    async def finish(self) -> str:
        """What was held back, less a character that the reply ended in the middle of."""
        if self.stopped:
            return ""
        rest = await self.tokenizer.decode(self._window) if len(self._window) > self._known else ""
        return self._release(rest[self._taken :].rstrip("\ufffd"), final=True)

    def _release(self, fresh: str, final: bool) -> str:
        text = self._held + fresh
        if found := [at for stop in self.stops if (at := text.find(stop)) >= 0]:
            self.stopped, end = True, min(found)
        else:
            starts = range(max(len(text) - max(map(len, self.stops), default=0), 0), 0 if final else len(text))
            end = next((at for at in starts if any(stop.startswith(text[at:]) for stop in self.stops)), len(text))
        piece, self._held = text[:end], text[end:]
        # Templates write the space after "Assistant:" themselves, so a reply that is sent back must not bring it.
        if not (self.text or self._continues):
            piece = piece.lstrip(" ")
        self.text += piece
        return piece
