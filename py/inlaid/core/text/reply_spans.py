"""Where the assistant's replies stand in a rendered prompt: the parts that a model learns to write.

A reply starts where the generation prompt would have ended, and runs through the token that ends its turn.
"""

import re
from collections.abc import Callable, Collection, Sequence

from inlaid.core.request.messages import Message
from inlaid.core.text.tokenizer import Tokenizer, alternatives

Render = Callable[[Sequence[Message], bool], str]  # messages, and whether to add the generation prompt


class ReplyFinder:
    def __init__(self, render: Render, tokenizer: Tokenizer, ends: Collection[int], mark: str) -> None:
        """`ends` are the model's end tokens, and `mark` is a character that is in no prompt."""
        self._render, self._tokenizer, self._mark = render, tokenizer, mark
        self._ends = {tokenizer.spelling[token] for token in ends if token in tokenizer.spelling}

    def marked(self, text: str, marked: str) -> list[range] | None:
        """The spans from a rendering that has a mark at each edge of a `{% generation %}` block.

        None if there are no marks, or if they changed the text, as they do where a template trims around them.
        """
        plain, offsets = without(marked, self._mark)
        if plain != text or not offsets:
            return None
        ending, spans = re.compile(r"\s*" + alternatives(self._ends).pattern), []
        for start, stop in zip(offsets[::2], offsets[1::2], strict=True):
            left_out = not alternatives(self._ends).search(text, start, stop) and ending.match(text, stop)
            spans.append(range(start, left_out.end() if left_out else stop))
        return spans

    def learn_end(self, question: Message, reply: Message) -> bool:
        """See what the template writes after a reply. Returns whether that is a token which ends the turn."""
        after = self._render([_saying(question, "-"), _saying(reply, self._mark)], False).rpartition(self._mark)[2]
        gap, *tokens = self._tokenizer.split(after)
        closing = [] if gap.strip() else tokens[:1]
        self._ends.update(closing)
        return bool(closing)

    def span(self, text: str, messages: Sequence[Message], number: int, is_closed: bool) -> range:
        """The reply that is message `number`, in the whole conversation's `text`."""
        opening = self._render(messages[:number], True) if number else None
        if is_closed and opening is not None and text.startswith(opening):
            return range(len(opening), self._end(text, len(opening)))
        # Some templates rewrite earlier turns, so the reply is found by what differs when it says something else.
        others = [*messages[:number], _saying(messages[number], self._mark), *messages[number + 1 :]]
        before, _, after = self._render(others, False).partition(self._mark)
        start = len(opening) if opening is not None and text.startswith(opening) else common_length(text, before)
        if is_closed:
            return range(start, self._end(text, start))
        return range(start, len(text) - common_length(text[start:][::-1], after[::-1]))

    def _end(self, text: str, start: int) -> int:
        found = alternatives(self._ends).search(text, start)
        return found.end() if found else len(text)  # The last message may be one that is to be continued.


def common_length(ours: Sequence[object], theirs: Sequence[object]) -> int:
    """The length of the longest prefix that the two share."""
    differing = (at for at, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other)
    return next(differing, min(len(ours), len(theirs)))


def without(text: str, mark: str) -> tuple[str, list[int]]:
    """The text without a mark, and the offsets in it at which one stood."""
    return text.replace(mark, ""), [found.start() - n for n, found in enumerate(re.finditer(mark, text))]


def _saying(message: Message, text: str) -> Message:
    return message._replace(content=[text], extras={})
