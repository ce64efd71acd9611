"""Pads rows into a batch, and fills in the tensors that the family describes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from inlaid.core.batch import Batch, Pixels, Placed, Present, units
from inlaid.core.drawing import Drawing
from inlaid.core.host import Part, Tensor
from inlaid.core.items import Item
from inlaid.core.layout import Prompt, Row
from inlaid.prompt import PlaceholderRange


class Prepared(NamedTuple):
    """One prompt with everything settled except its pixels."""

    prompt: Prompt
    row: Row
    items: list[Item]
    dropped: Sequence[int] = ()


def pad(prompts: Sequence[Prepared], pad_id: int, left: bool) -> Batch:
    length = max(len(prompt.row.ids) for prompt in prompts)
    ids = np.full((len(prompts), length), pad_id, np.int64)
    mask, answers = np.zeros_like(ids), np.zeros(ids.shape, np.bool_)
    placed: list[Placed] = []
    for number, (_, row, items, _) in enumerate(prompts):
        shift = length - len(row.ids) if left else 0
        ids[number, shift : shift + len(row.ids)] = row.ids
        mask[number, shift : shift + len(row.ids)] = 1
        answers[number, shift + len(row.ids) - row.answer : shift + len(row.ids)] = True
        for item, span in zip(items, row.spans, strict=True):
            moved = PlaceholderRange(span.offset + shift, span.length, span.is_embed)
            plan = item.plan if item.embeds is None else item.plan._replace(sheets=())
            placed.append(Placed(len(placed), item.source.modality, item.media, plan, number, moved))
    return Batch(ids, mask, placed, pad_id, answers)


async def fill(
    name: str, pixels: Pixels, items: Sequence[Item], drawing: Drawing, parts: list[dict[str, Any]]
) -> Tensor:
    """Make a pixel tensor, and note each item's share of it in `parts`."""
    out = await drawing.host.allocate(pixels.dtype, pixels.shape)
    share, jobs = math.prod(pixels.shape) // len(pixels.groups), []
    for number, group in enumerate(pixels.groups):
        start = number * share
        for placed in group:
            if sheets := placed.plan.sheets:
                jobs += await drawing.jobs(items[placed.number], out, start, range(placed.plan.units))
                unit = next(
                    n for n in range(len(pixels.shape), -1, -1) if math.prod(pixels.shape[n:]) >= sheets[0].unit_size
                )
                parts[placed.number][name] = Part(out, start, (placed.plan.units, *pixels.shape[unit:]))
                start += sum(sheet.units * sheet.unit_size for sheet in sheets)
        assert start <= (number + 1) * share, f"the family's shape for {name} is too small for its plans"
    await drawing.host.compute(jobs)
    return out


async def fill_mask(mask: Present, drawing: Drawing) -> Tensor:
    groups = mask.pixels.groups
    share = math.prod(mask.shape) // len(groups)
    unit = share // max(map(units, groups))
    ones = [(number * share, number * share + units(group) * unit) for number, group in enumerate(groups)]
    return await drawing.host.allocate("int64", mask.shape, ones)
