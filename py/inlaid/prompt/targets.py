"""Where an update goes: at a sequence, or at a position."""

from collections.abc import Callable
from typing import TypeAlias

from inlaid.prompt.sequences import PromptSeq, TokenizerLike, as_ids, as_text


class PromptIndex:
    """A zero-width target. `get_match_index(tokenizer, prompt, start_idx)` gives a position, or None."""

    def __init__(self, get_match_index: Callable[..., int | None]) -> None:
        self.get_match_index = get_match_index

    def __repr__(self) -> str:
        return f"PromptIndex({self.get_match_index!r})"


class PrefixIndex(PromptIndex):
    """A target that cannot match further on once it has failed, so the engine need not ask again."""


class PromptIndexTargets:
    """The usual index targets."""

    @staticmethod
    def start() -> PromptIndex:
        """Before the first token, even in an empty prompt."""
        return PromptIndex(lambda tokenizer, prompt, start_idx=0: 0)

    @staticmethod
    def prefix(seq: PromptSeq) -> PromptIndex:
        """Just after `seq`, if the prompt opens with it."""

        def after_prefix(tokenizer: TokenizerLike | None, prompt: PromptSeq, start_idx: int = 0) -> int | None:
            if start_idx != 0:
                return None
            prefix = as_text(tokenizer, seq) if isinstance(prompt, str) else list(as_ids(tokenizer, seq))
            return len(prefix) if prompt[: len(prefix)] == prefix else None

        return PrefixIndex(after_prefix)

    @staticmethod
    def end() -> PromptIndex:
        """After the last token, even in an empty prompt."""
        return PromptIndex(lambda tokenizer, prompt, start_idx=0: len(prompt))


UpdateTarget: TypeAlias = PromptSeq | PromptIndex
PromptUpdateTarget: TypeAlias = Callable[[int], UpdateTarget] | UpdateTarget
