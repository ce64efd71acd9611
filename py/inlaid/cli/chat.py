"""`inlaid chat`: one answer, or a conversation at a prompt."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from inlaid.cli.media import opening, part
from inlaid.cli.terminal import printable
from inlaid.core.reply.results import Reply
from inlaid.errors import InputError
from inlaid.native.api import Model
from inlaid.types import Message, Part

HELP = """\
/add FILE…     attach pictures or clips to the next question
/system TEXT   set the system prompt, or with no text remove it
/undo          take back the last question and its reply
/new           start again
/exit          leave, as Ctrl-D does. Ctrl-C stops a reply"""


class Chat:
    def __init__(self, model: Model, system: str | None, attached: list[Part], options: dict[str, Any]) -> None:
        self.model, self.system, self.attached, self.options = model, system, attached, options
        self.turns: list[Message] = []

    def ask(self, question: str) -> Reply:
        """Print the reply as it comes. Whatever was printed stays in the conversation, even if it is interrupted."""
        asked: Message = {"role": "user", "content": [*self.attached, question]}
        pieces = []
        with tqdm(desc="Encoding", unit=" tiles", leave=False, disable=None if self.attached else True) as bar:

            def show(progress: dict[str, Any]) -> None:
                if progress["stage"] == "encode":
                    bar.total = progress["total"]
                    bar.update(progress["done"] - bar.n)

            stream = self.model.stream([*opening(self.system), *self.turns, asked], on_progress=show, **self.options)
        try:
            with stream:
                for piece in stream:
                    pieces.append(piece)
                    print(printable(piece), end="", flush=True)
                return stream.reply
        finally:
            print()
            if pieces:
                self.turns += [asked, {"role": "assistant", "content": "".join(pieces)}]
                self.attached = []

    def converse(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401  (Importing it gives `input` line editing and a history.)
        self.options["truncation"] = True
        _note(f"Running on {self.model.device}. Ask a question, or type /help.")
        while True:
            try:
                if (line := input("> " if sys.stdin.isatty() else "").strip()) == "/exit":
                    return
                if line.startswith("/"):
                    self._command(*line.partition(" ")[::2])
                elif line:
                    _note(_summary(self.ask(line)))
            except EOFError:
                return
            except KeyboardInterrupt:
                _note("Stopped.")
            except InputError as error:
                _note(f"inlaid: {error}")

    def _command(self, name: str, rest: str) -> None:
        match name:
            case "/add":
                self._add(rest.strip())
            case "/system":
                self.system = rest.strip() or None
            case "/undo":
                del self.turns[-2:]
            case "/new":
                self.turns, self.attached = [], []
            case _:
                _note(HELP)

    def _add(self, text: str) -> None:
        """A file that cannot be read is refused now, so that it does not spoil every later question."""
        try:
            names = [text] if Path(text).is_file() else shlex.split(text)
        except (OSError, ValueError) as error:
            raise InputError("invalid_source", f"cannot read those names: {error}") from None
        parts = [part(str(Path(name).expanduser()) if name.startswith("~") else name) for name in names]
        asked: Message = {"role": "user", "content": [*self.attached, *parts, "?"]}
        self.model.processor([asked], max_image_tokens=self.options.get("max_image_tokens"))
        self.attached += parts
        _note(f"{len(self.attached)} attached to the next question.")


def _summary(reply: Reply) -> str:
    facts = [
        f"{reply.cached_tokens} of {reply.prompt_tokens} prompt tokens cached",
        f"{reply.encoded_tiles} tiles encoded",
        f"first token in {reply.timings['first_token']:.2f} s",
        f"{len(reply.token_ids) / reply.timings['generate']:.0f} tokens a second",
        *[f"{len(reply.dropped)} old messages left out"] * bool(reply.dropped),
        *["cut at the token limit"] * (reply.finish_reason == "length"),
    ]
    return f"[{', '.join(facts)}]"


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
