"""Writing updates into a prompt.

Placement only chooses edits to the original prompt. Writing then goes once from left to right, so content is never
searched and no part of the prompt can appear twice.
"""

from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from inlaid.errors import InputError
from inlaid.prompt.placeholders import describe
from inlaid.prompt.problem import Edit, Problem
from inlaid.prompt.ranges import PlaceholderFeaturesInfo
from inlaid.prompt.rounds import place_in_rounds
from inlaid.prompt.search import find
from inlaid.prompt.sequences import PromptSeq, TokenizerLike, as_ids, as_text
from inlaid.prompt.sweep import place_by_position
from inlaid.prompt.targets import PromptIndex
from inlaid.prompt.updates import MultiModalPromptUpdates, MultiModalPromptUpdatesApplyResult

_Seq = TypeVar("_Seq", str, list[int])


def apply_token_matches(
    prompt: list[int], mm_prompt_updates: MultiModalPromptUpdates, tokenizer: TokenizerLike | None
) -> tuple[list[int], MultiModalPromptUpdatesApplyResult]:
    """The updated ids, and the alternative that each item used. An unmatched item is None, not an error."""
    placement = _Placement(prompt, mm_prompt_updates, tokenizer)
    return _write_ids(prompt, placement, tokenizer)[0], placement.result


def apply_text_matches(
    prompt: str, mm_prompt_updates: MultiModalPromptUpdates, tokenizer: TokenizerLike | None
) -> tuple[str, MultiModalPromptUpdatesApplyResult]:
    """The updated text, and the alternative that each item used. An unmatched item is None, not an error."""
    placement = _Placement(prompt, mm_prompt_updates, tokenizer)
    return _write_text(prompt, placement, tokenizer), placement.result


def apply_updates(
    prompt: list[int], updates: MultiModalPromptUpdates, tokenizer: TokenizerLike | None = None
) -> tuple[list[int], dict[str, list[PlaceholderFeaturesInfo]]]:
    """The updated ids, and every item's placeholder where it was written. Modalities with no items are absent.

    Given a tokenizer, a target that was merged with its neighbours is sought again in the decoded text.
    """
    placement = _Placement(prompt, updates, tokenizer)
    if placement.complete or tokenizer is None:
        _require_all(updates, placement, tried_text=False)
        ids, offsets = _write_ids(prompt, placement, tokenizer)
    else:
        text = tokenizer.decode(prompt, skip_special_tokens=False)
        placement = _Placement(text, updates, tokenizer)
        _require_all(updates, placement, tried_text=True)
        ids, offsets = _write_through_text(text, placement, tokenizer)

    placeholders: dict[str, list[PlaceholderFeaturesInfo]] = {}
    first = 0
    for modality, items in updates.items():
        found = [
            describe(modality, item_idx, offsets[item], placement.contents[item], tokenizer)
            for item_idx, item in enumerate(range(first, first + len(items)))
        ]
        first += len(items)
        if empty := [placeholder.item_idx for placeholder in found if not placeholder.tokens]:
            raise _count_error(modality, len(items), empty, "has empty content, and needs at least one token")
        if found:
            placeholders[modality] = found
    return ids, placeholders


class _Placement:
    """The edits for a prompt, and what they mean for each item."""

    def __init__(self, prompt: PromptSeq, updates: MultiModalPromptUpdates, tokenizer: TokenizerLike | None) -> None:
        problem = Problem(prompt, updates, tokenizer)
        self.edits = _choose_edits(problem)
        self.complete = len(self.edits) == len(problem.updates)
        used = {item: alternative for _, _, _, item, alternative in self.edits}
        self.contents = {item: problem.updates[item][alternative].content for item, alternative in used.items()}
        per_item = map(used.get, range(len(problem.updates)))
        self.result = {modality: list(islice(per_item, len(items))) for modality, items in updates.items()}

    def pieces(self, prompt: _Seq) -> Iterator[tuple[_Seq, int | None]]:
        """Each kept stretch of the prompt, with the item whose content follows it (None after the last)."""
        cursor = 0
        for start, end, _, item, _ in self.edits:
            yield prompt[cursor:start], item
            # An index inside a replaced span lies behind the cursor: its content follows the replacement.
            if end > cursor:
                cursor = end
        yield prompt[cursor:], None


def _choose_edits(problem: Problem) -> list[Edit]:
    """vLLM's placement, unless it duplicates part of the prompt or loses items that have a place."""
    if problem.only_replaces:
        return place_by_position(problem)  # The two agree here, and this one is quicker.
    edits = place_in_rounds(problem)
    if edits is None:
        return place_by_position(problem)
    if len(edits) < len(problem.updates):
        return max(edits, place_by_position(problem), key=len)
    return edits


def _write_ids(
    prompt: list[int], placement: _Placement, tokenizer: TokenizerLike | None
) -> tuple[list[int], dict[int, int]]:
    ids: list[int] = []
    offsets = {}
    for kept, item in placement.pieces(prompt):
        ids += kept
        if item is not None:
            offsets[item] = len(ids)
            ids += as_ids(tokenizer, placement.contents[item].full)
    return ids, offsets


def _write_text(prompt: str, placement: _Placement, tokenizer: TokenizerLike | None) -> str:
    parts = []
    for kept, item in placement.pieces(prompt):
        parts.append(kept)
        if item is not None:
            parts.append(as_text(tokenizer, placement.contents[item].full))
    return "".join(parts)


def _write_through_text(text: str, placement: _Placement, tokenizer: TokenizerLike) -> tuple[list[int], dict[int, int]]:
    """Encode the updated text as a whole, as vLLM does, or in pieces if that merges content with its neighbours."""
    whole = list(tokenizer.encode(_write_text(text, placement, tokenizer), add_special_tokens=False))
    pieced: list[int] = []
    pieced_offsets, whole_offsets = {}, {}
    cursor: int | None = 0
    for kept, item in placement.pieces(text):
        before = tokenizer.encode(kept, add_special_tokens=False) if kept else []
        pieced += before
        if item is None:
            break
        content = list(as_ids(tokenizer, placement.contents[item].full))
        pieced_offsets[item] = len(pieced)
        pieced += content
        if cursor is not None and (cursor := _locate(whole, cursor, before, content)) is not None:
            whole_offsets[item] = cursor
            cursor += len(content)
    return (pieced, pieced_offsets) if cursor is None else (whole, whole_offsets)


def _locate(ids: list[int], cursor: int, before: list[int], content: list[int]) -> int | None:
    """Where `content` sits in `ids`, passing over any look-alikes in the stretch that is known to come `before` it."""
    if not content:
        return None
    for _ in range(before.count(content[0])):
        if (look_alike := find(ids, content[:1], cursor, len(ids))) is None:
            return None
        cursor = look_alike + 1
    return find(ids, content, cursor, len(ids))


def _require_all(updates: MultiModalPromptUpdates, placement: _Placement, tried_text: bool) -> None:
    if placement.complete:
        return
    modality, used = next((modality, used) for modality, used in placement.result.items() if None in used)
    missing = [item_idx for item_idx, alternative in enumerate(used) if alternative is None]
    targets = " or ".join(
        "(an index)" if isinstance(update.target, PromptIndex) else repr(update.target[:40])
        for update in updates[modality][missing[0]]
    )
    cause = f"found no free target {targets}. Most likely the prompt has fewer {modality} tags than there are items"
    if not tried_text:
        cause += ", or a tag was merged with its neighbours when it was tokenized"
    raise _count_error(modality, len(used), missing, cause if targets else "has no update")


def _count_error(modality: str, expected: int, missing: list[int], cause: str) -> InputError:
    found = expected - len(missing)
    return InputError(
        "placeholder_count",
        f"Expected {expected} {modality} placeholder(s) in the prompt but found {found}: item {missing[0]} {cause}.",
        {"modality": modality, "expected": expected, "found": found, "missing": missing},
    )
