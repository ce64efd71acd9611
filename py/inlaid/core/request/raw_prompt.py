"""The arguments of `apply`: raw prompts, which are trusted, and their items."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from inlaid.core.family.family import Family
from inlaid.core.options import Limits
from inlaid.core.request.parts import Source, read_items
from inlaid.core.text.layout import Prompt
from inlaid.core.text.tokenizer import Tokenizer
from inlaid.core.validation import conform, refuse_unknown, show
from inlaid.errors import InputError


def read_raw(
    prompt: Any, items: Any, uuids: Any, family: Family, tokenizer: Tokenizer, limits: Limits
) -> list[tuple[Prompt, list[Source]]]:
    """Each row's prompt and items. No prompt stands for one with just the items' tags."""
    sources = _read_sources(items, uuids, family)
    if prompt is None:
        if not sources:
            raise InputError("invalid_message", "there is neither a prompt nor an item")
        prompt = "".join(tag_for(family, modality) * len(own) for modality, own in sources.items())
    several = isinstance(prompt, list | tuple) and bool(prompt) and all(isinstance(p, str | list) for p in prompt)
    given = prompt if several else [prompt]
    if all(isinstance(row, str) for row in given):
        given = family.with_items(given, {m: [source.extras for source in own] for m, own in sources.items()})
    prompts = [_read_prompt(row, family, tokenizer, limits) for row in given]

    # The rows draw on one queue for each modality. The last takes all that is left, so that spare items are noticed.
    queues = {modality: iter(own) for modality, own in sources.items()}
    rows = []
    for row in prompts:
        counts = {m: None if row is prompts[-1] else _tags_in(row, family, tokenizer, m) for m in queues}
        rows.append((row, [source for m, queue in queues.items() for source in islice(queue, counts[m])]))
    return rows


def tag_for(family: Family, modality: str) -> str:
    """What a raw prompt needs for one item: nothing, where the family inserts items by itself."""
    return family.tags[modality] if isinstance(family.targets(modality)[-1], str) else ""


def _tags_in(prompt: Prompt, family: Family, tokenizer: Tokenizer, modality: str) -> int:
    """How many items a row asks for. One that has no tag, where the family inserts items, takes one."""
    targets, found = family.targets(modality), 0
    if texts := [target for target in targets if isinstance(target, str)]:
        content = prompt.content
        found = (
            content.count(texts[-1]) if isinstance(content, str) else content.count(tokenizer.control.get(texts[-1]))
        )
    return found if isinstance(targets[-1], str) else max(found, 1)


def _read_sources(items: Any, uuids: Any, family: Family) -> dict[str, list[Source]]:
    items = conform({} if items is None else items, Mapping[str, Any], "items")
    uuids = conform({} if uuids is None else uuids, Mapping[str, str | Sequence[str | None]], "uuids")
    refuse_unknown([*items, *uuids], family.tags, "modality", "unknown_modality")
    sources = {}
    for modality in {**items, **uuids}:
        names = [uuids[modality]] if isinstance(uuids.get(modality), str) else uuids.get(modality)
        own = read_items(modality, items.get(modality, [None] * len(names or ())), modality, family)
        if names is not None:
            if len(names) != len(own):
                raise InputError("uuid_count", f"there are {len(names)} uuid(s) for {len(own)} {modality} item(s)")
            own = [source._replace(uuid=name or source.uuid) for source, name in zip(own, names, strict=True)]
        if own:
            sources[modality] = own
    return sources


def _read_prompt(prompt: Any, family: Family, tokenizer: Tokenizer, limits: Limits) -> Prompt:
    if not isinstance(prompt, str | list | tuple) and not (isinstance(prompt, np.ndarray) and prompt.ndim):
        raise InputError("invalid_message", f"a prompt must be text or a list of ids, not {show(prompt)}")
    limits.check("prompt_characters", len(prompt), f"the prompt has a length of {len(prompt):,}")
    if isinstance(prompt, str):
        return Prompt(family.wrap(family.expand(prompt), chat=False))
    ids = prompt.tolist() if isinstance(prompt, np.ndarray) else list(prompt)
    if not set(map(type, ids)) <= {int}:
        ids = list(conform(ids, Sequence[int], "a prompt that is not text"))
    for number in set(ids).difference(family.sentinels.values()):
        if not 0 <= number < tokenizer.size:
            raise InputError("invalid_message", f"the prompt has the id {show(number)}, outside the vocabulary")
    return Prompt(ids)
