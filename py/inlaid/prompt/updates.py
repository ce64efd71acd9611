"""How a model describes the change that each item makes to a prompt."""

from abc import ABC, abstractmethod
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from types import GenericAlias
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from inlaid.prompt.ranges import Mask
from inlaid.prompt.search import PromptTargetMatch, iter_disjoint
from inlaid.prompt.sequences import PromptSeq, TokenizerLike, as_ids, as_text
from inlaid.prompt.targets import PromptIndex, PromptUpdateTarget, UpdateTarget


@dataclass
class PromptUpdateDetails:
    """Content to write. `is_embed(tokenizer, full)` marks the tokens that take an embedding; None means all."""

    full: PromptSeq
    is_embed: Callable[[TokenizerLike | None, PromptSeq], Mask] | None = None

    def __class_getitem__(cls, form: type) -> GenericAlias:
        # Code written for vLLM annotates with PromptUpdateDetails[str].
        return GenericAlias(cls, form)

    @staticmethod
    def from_seq(seq: PromptSeq) -> "PromptUpdateDetails":
        return PromptUpdateDetails(seq)

    @staticmethod
    def select_text(seq: PromptSeq, embed_text: str) -> "PromptUpdateDetails":
        """Embed wherever the token is any of the ids that `embed_text` encodes to."""
        return PromptUpdateDetails(seq, lambda tokenizer, full: _select(tokenizer, full, embed_text))

    @staticmethod
    def select_token_id(seq: PromptSeq, embed_token_id: int) -> "PromptUpdateDetails":
        return PromptUpdateDetails.select_token_ids(seq, [embed_token_id])

    @staticmethod
    def select_token_ids(seq: PromptSeq, embed_token_ids: list[int]) -> "PromptUpdateDetails":
        return PromptUpdateDetails(seq, lambda tokenizer, full: _select(tokenizer, full, embed_token_ids))


def _select(tokenizer: TokenizerLike | None, full: PromptSeq, chosen: PromptSeq) -> Mask:
    # Compared as Python ints, because an id need not fit any numpy type.
    ids = as_ids(tokenizer, full)
    return np.frombuffer(bytearray(map(set(as_ids(tokenizer, chosen)).__contains__, ids)), np.bool_)


PromptUpdateInfo: TypeAlias = PromptSeq | PromptUpdateDetails
PromptUpdateContent: TypeAlias = Callable[[int], PromptUpdateInfo] | PromptUpdateInfo


def _as_details(content: PromptUpdateInfo) -> PromptUpdateDetails:
    return content if isinstance(content, PromptUpdateDetails) else PromptUpdateDetails(content)


class UpdateMode(StrEnum):
    INSERT = "insert"
    REPLACE = "replace"


@dataclass(frozen=True)
class ResolvedPromptUpdate:
    """One item's update, with its functions of the item index evaluated."""

    modality: str
    item_idx: int
    mode: UpdateMode
    target: UpdateTarget
    content: PromptUpdateDetails = field(repr=False)

    def iter_token_matches(
        self, prompt: list[int], tokenizer: TokenizerLike | None, *, start_idx: int = 0
    ) -> Iterator[PromptTargetMatch]:
        return self.iter_matches(prompt, tokenizer, start_idx=start_idx)

    def iter_text_matches(
        self, prompt: str, tokenizer: TokenizerLike | None, *, start_idx: int = 0
    ) -> Iterator[PromptTargetMatch]:
        return self.iter_matches(prompt, tokenizer, start_idx=start_idx)

    def iter_matches(
        self, prompt: PromptSeq, tokenizer: TokenizerLike | None, *, start_idx: int = 0
    ) -> Iterator[PromptTargetMatch]:
        """The target's leftmost occurrences that do not overlap. Empty text matches everywhere, empty ids nowhere."""
        if isinstance(self.target, PromptIndex):
            index = self.target.get_match_index(tokenizer, prompt, start_idx)
            if index is not None:
                yield PromptTargetMatch(index, index)
            return
        pattern = as_text(tokenizer, self.target) if isinstance(prompt, str) else as_ids(tokenizer, self.target)
        yield from iter_disjoint(prompt, pattern, start_idx)
        if pattern == "":
            yield from (PromptTargetMatch(index, index) for index in range(start_idx, len(prompt) + 1))

    def with_target(self, target: UpdateTarget) -> "ResolvedPromptUpdate":
        return replace(self, target=target)

    def with_content(self, content: PromptUpdateInfo) -> "ResolvedPromptUpdate":
        return replace(self, content=_as_details(content))


# A dataclass, so that subclasses written for vLLM inherit its fields.
@dataclass(eq=False)
class PromptUpdate(ABC):
    """A rule for all items of a modality. Target and content may be functions of the item index."""

    modality: str
    target: PromptUpdateTarget

    @property
    @abstractmethod
    def content(self) -> PromptUpdateContent: ...

    @property
    @abstractmethod
    def mode(self) -> UpdateMode: ...

    def resolve(self, item_idx: int) -> ResolvedPromptUpdate:
        target, content = self.target, self.content
        return ResolvedPromptUpdate(
            self.modality,
            item_idx,
            self.mode,
            target(item_idx) if callable(target) else target,
            _as_details(content(item_idx) if callable(content) else content),
        )


class PromptInsertion(PromptUpdate):
    """Keep the target and write `insertion` directly after it."""

    def __init__(self, modality: str, target: PromptUpdateTarget, insertion: PromptUpdateContent) -> None:
        super().__init__(modality, target)
        self.insertion = insertion

    @property
    def content(self) -> PromptUpdateContent:
        return self.insertion

    @property
    def mode(self) -> UpdateMode:
        return UpdateMode.INSERT


class PromptReplacement(PromptUpdate):
    """Remove the target and write `replacement` in its place."""

    def __init__(self, modality: str, target: PromptUpdateTarget, replacement: PromptUpdateContent) -> None:
        super().__init__(modality, target)
        self.replacement = replacement

    @property
    def content(self) -> PromptUpdateContent:
        return self.replacement

    @property
    def mode(self) -> UpdateMode:
        return UpdateMode.REPLACE


# Modality (in priority order), then item, then that item's alternatives in order.
MultiModalPromptUpdates: TypeAlias = Mapping[str, Sequence[Sequence[ResolvedPromptUpdate]]]
# Modality, then for each item the index of the alternative used, or None.
MultiModalPromptUpdatesApplyResult: TypeAlias = Mapping[str, list[int | None]]


class _HasModality(Protocol):
    @property
    def modality(self) -> str: ...


_M = TypeVar("_M", bound=_HasModality)


def full_groupby_modality(values: Iterable[_M]) -> ItemsView[str, list[_M]]:
    """Group by `.modality`, adjacent or not, in order of first appearance."""
    groups: dict[str, list[_M]] = {}
    for value in values:
        groups.setdefault(value.modality, []).append(value)
    return groups.items()
