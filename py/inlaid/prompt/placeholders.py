"""Finding content in a prompt that is already expanded."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from inlaid.errors import InputError
from inlaid.prompt.ranges import PlaceholderFeaturesInfo
from inlaid.prompt.search import PatternSet, Symbols, find
from inlaid.prompt.sequences import TokenizerLike, as_ids
from inlaid.prompt.updates import MultiModalPromptUpdates, PromptUpdateDetails

# Per modality, item and alternative: the content's ids.
_Contents: TypeAlias = list[list[list[tuple[int, ...]]]]
# (modality's number, item index, alternative, start)
_Hit: TypeAlias = tuple[int, int, int, int]

_FIRST_WINDOW = 128


def find_mm_placeholders(
    prompt: list[int], mm_prompt_updates: MultiModalPromptUpdates, tokenizer: TokenizerLike | None
) -> Mapping[str, list[PlaceholderFeaturesInfo]]:
    """Each modality's placeholders by item index. Modalities with none are absent; empty content is never found.

    A scan cannot tell content from equal ids that were there before. `apply_updates` can.
    """
    ids = tuple(prompt)
    contents = [
        [[tuple(as_ids(tokenizer, update.content.full)) for update in alternatives] for alternatives in items]
        for items in mm_prompt_updates.values()
    ]
    hits = _scan_in_order(ids, contents)
    if len(hits) < sum(map(len, contents)):
        hits = max(hits, _scan_in_any_order(ids, contents), key=len)

    modalities = list(mm_prompt_updates)
    found: dict[str, list[PlaceholderFeaturesInfo]] = {modalities[hit[0]]: [] for hit in hits}
    for number, item_idx, alternative, start in sorted(hits):
        modality = modalities[number]
        content = mm_prompt_updates[modality][item_idx][alternative].content
        found[modality].append(describe(modality, item_idx, start, content, tokenizer))
    return found


def describe(
    modality: str, item_idx: int, start: int, content: PromptUpdateDetails, tokenizer: TokenizerLike | None
) -> PlaceholderFeaturesInfo:
    """The placeholder for content at `start`. It shares no memory with the update, which a cache may hold."""
    tokens = list(as_ids(tokenizer, content.full))
    mask = None
    if content.is_embed is not None:
        mask = np.array(content.is_embed(tokenizer, content.full), np.bool_)
        if mask.shape != (len(tokens),):
            raise InputError(
                "invalid_mask",
                f"is_embed of {modality} item {item_idx} has shape {mask.shape}; "
                f"expected ({len(tokens)},), one boolean per token.",
            )
    return PlaceholderFeaturesInfo(modality, item_idx, start, tokens, mask)


def _scan_in_order(prompt: Sequence[int], contents: _Contents) -> list[_Hit]:
    """vLLM's scan: repeatedly take the earliest content among each modality's next item."""
    hits: list[_Hit] = []
    next_item = {number: 0 for number, items in enumerate(contents) if items}
    cursor, window = 0, _FIRST_WINDOW
    while next_item and cursor < len(prompt):
        # A bounded window keeps content that is far off, or absent, from being sought to the end for every item.
        best, stop = None, cursor + window
        for number, item_idx in next_item.items():
            for alternative, ids in enumerate(contents[number][item_idx]):
                if ids and (start := find(prompt, ids, cursor, stop)) is not None:
                    best, stop = (number, item_idx, alternative, start), start
        if best is None:
            cursor, window = stop, window * 2
            continue
        hits.append(best)
        number, item_idx, alternative, start = best
        cursor, window = start + len(contents[number][item_idx][alternative]), _FIRST_WINDOW
        next_item[number] += 1
        if next_item[number] == len(contents[number]):
            del next_item[number]
    return hits


def _scan_in_any_order(prompt: Sequence[int], contents: _Contents) -> list[_Hit]:
    """At each position take the longest content of any unfound item, since a short run of ids opens a longer one."""
    owners: dict[Symbols, list[tuple[int, int, int]]] = {}
    for number, items in enumerate(contents):
        for item_idx, alternatives in enumerate(items):
            for alternative, content in enumerate(alternatives):
                if content:
                    owners.setdefault(content, []).append((number, item_idx, alternative))
    queues = {ids: iter(queue) for ids, queue in owners.items()}
    patterns = PatternSet(owners)
    hits: dict[tuple[int, int], _Hit] = {}
    cursor = 0
    for start in patterns.candidates(prompt):
        if start < cursor:
            continue
        for ids in patterns.at(prompt, start):
            owner = next((owner for owner in queues[ids] if owner[:2] not in hits), None)
            if owner is not None:
                hits[owner[:2]] = (*owner, start)
                cursor = start + len(ids)
                break
    return list(hits.values())
