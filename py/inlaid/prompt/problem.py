"""A prompt and its updates, reduced to what deciding on positions needs."""

from typing import TypeAlias

from inlaid.errors import InputError
from inlaid.prompt.search import Symbols, find_all
from inlaid.prompt.sequences import PromptSeq, TokenizerLike, as_ids, as_text
from inlaid.prompt.targets import PromptIndex
from inlaid.prompt.updates import MultiModalPromptUpdates, UpdateMode

Target: TypeAlias = Symbols | PromptIndex
# (start, end, match start, item, alternative): write that content over prompt[start:end], which an insertion leaves
# empty. The match's start orders insertions that share a position.
Edit: TypeAlias = tuple[int, int, int, int, int]

_AT_CURSOR = PromptIndex(lambda tokenizer, prompt, start_idx: start_idx)


class Problem:
    """Items are numbered across modalities, so that a lower number is a higher priority."""

    def __init__(self, prompt: PromptSeq, updates: MultiModalPromptUpdates, tokenizer: TokenizerLike | None) -> None:
        self._prompt = prompt
        self._tokenizer = tokenizer
        self.updates = [alternatives for items in updates.values() for alternatives in items]
        # Per item and alternative: whether it inserts, and its target in the prompt's form.
        self.options: list[list[tuple[bool, Target]]] = []
        # Whether every item has just one alternative, which replaces a sequence.
        self.only_replaces = True
        patterns: set[Symbols] = set()
        is_text, insert = isinstance(prompt, str), UpdateMode.INSERT
        for alternatives in self.updates:
            options: list[tuple[bool, Target]] = []
            for update in alternatives:
                target: Target = update.target
                if not isinstance(update.target, PromptIndex):
                    seq = update.target
                    target = (as_text(tokenizer, seq) or _AT_CURSOR) if is_text else tuple(as_ids(tokenizer, seq))
                inserts = update.mode == insert
                if isinstance(target, PromptIndex):
                    self.only_replaces = False
                elif target:
                    patterns.add(target)
                if inserts or options:
                    self.only_replaces = False
                options.append((inserts, target))
            self.options.append(options)
        # Tuple slices can be looked up and compared with the patterns as they are.
        self.starts = find_all(prompt if is_text or len(patterns) <= 1 else tuple(prompt), patterns)
        self.starts[()] = []

    def position(self, target: PromptIndex, cursor: int) -> int | None:
        index = target.get_match_index(self._tokenizer, self._prompt, cursor)
        if index is not None and not 0 <= index <= len(self._prompt):
            raise InputError(
                "invalid_index", f"A PromptIndex gave {index}; expected None, or 0 to {len(self._prompt)}."
            )
        return index
