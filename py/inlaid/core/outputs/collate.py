"""Pads rows into a batch, and fills in the tensors that the family describes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from inlaid.core.family.batch import Batch, Output, Pixels, Placed, Present, units
from inlaid.core.family.plan import Plan
from inlaid.core.host.values import Part, Tensor
from inlaid.core.media.items import Item
from inlaid.core.options import Request
from inlaid.core.pixels.pipeline import PixelPipeline
from inlaid.core.progress import Progress
from inlaid.core.text.layout import Prompt, Row
from inlaid.errors import InputError
from inlaid.prompt import PlaceholderRange


class Prepared(NamedTuple):
    """One prompt with everything settled except its pixels."""

    prompt: Prompt
    row: Row
    items: list[Item]
    dropped: Sequence[int] = ()
    target: Sequence[int] = ()  # what an encoder-decoder model in training should write


def padded_length(request: Request, prompts: Sequence[Prepared]) -> int:
    lengths = {len(prompt.row.ids) for prompt in prompts}
    if request.padding is False and len(lengths) > 1:
        raise InputError("invalid_option", "the prompts have different lengths, so they need `padding`")
    if request.padding == "max_length" and not request.max_length:
        raise InputError("invalid_option", 'padding="max_length" needs `max_length`')
    length = request.max_length if request.padding == "max_length" and request.max_length else max(lengths)
    return length + -length % request.pad_to_multiple_of if request.padding else length


def pad(prompts: Sequence[Prepared], pad_id: int, left: bool, least: int = 0) -> Batch:
    length = max(least, *(len(prompt.row.ids) for prompt in prompts))
    ids = np.full((len(prompts), length), pad_id, np.int64)
    mask, answers = np.zeros_like(ids), np.zeros(ids.shape, np.bool_)
    placed: list[Placed] = []
    for number, (_, row, items, *_) in enumerate(prompts):
        shift = length - len(row.ids) if left else 0
        ids[number, shift : shift + len(row.ids)] = row.ids
        mask[number, shift : shift + len(row.ids)] = 1
        for reply in row.replies:
            answers[number, shift + reply.start : shift + reply.stop] = True
        for item, span in zip(items, row.spans, strict=True):
            moved = PlaceholderRange(span.offset + shift, span.length, span.is_embed)
            answers[number, moved.offset : moved.offset + moved.length] = False
            plan = item.plan if item.embeds is None else item.plan._replace(sheets=(), sequences=())
            placed.append(Placed(len(placed), item.source.modality, item.media, plan, number, moved))
    return Batch(ids, mask, placed, pad_id, answers)


async def make_tensors(
    outputs: Mapping[str, Output],
    items: Sequence[Item],
    pipeline: PixelPipeline,
    parts: list[dict[str, Any]],
    progress: Progress,
) -> dict[str, Tensor]:
    """Draw the items, and make the tensors that `outputs` describe. `parts` gets each item's share of them."""
    host, tensors, pending = pipeline.host, dict[str, Tensor](), []
    with progress.stage("tensors"):  # first, so that the host gets their memory ready while it decodes and resizes
        for name, output in outputs.items():
            if isinstance(output, np.ndarray):
                tensors[name] = output
            elif output and all(output.shape):
                dtype, ones = (output.dtype, []) if isinstance(output, Pixels) else ("int64", _ones(output))
                tensors[name], making = await host.output(dtype, output.shape, ones)
                pending.append(making)
    await pipeline.render(items, progress)
    with progress.stage("tensors"):
        jobs = []
        for name, output in outputs.items():
            if isinstance(output, Pixels) and name in tensors:
                for placed, part in _places(output, tensors[name]):
                    for start, run in _runs(placed.plan, part):
                        jobs += await pipeline.jobs(items[placed.number], part.tensor, start, run)
                    parts[placed.number][name] = part
        await host.compute(jobs)
        await host.complete(pending)
    return tensors


def _places(pixels: Pixels, out: Tensor) -> Iterator[tuple[Placed, Part]]:
    share = math.prod(pixels.shape) // len(pixels.groups)
    tails = [pixels.shape[axis:] for axis in reversed(range(len(pixels.shape)))]
    for number, group in enumerate(pixels.groups):
        start = number * share
        for placed in group:
            if sequences := placed.plan.sequences:
                assert max(sequences) <= pixels.shape[-2], f"the family's shape {pixels.shape} cuts a sequence short"
                yield placed, Part(out, start, (len(sequences), *pixels.shape[-2:]))
                start += len(sequences) * math.prod(pixels.shape[-2:])
            elif sheets := placed.plan.sheets:
                size = sheets[0].unit_size
                unit = next((tail for tail in tails if math.prod(tail) == size), (size,))
                yield placed, Part(out, start, (placed.plan.units, *unit))
                start += sum(sheet.units * sheet.unit_size for sheet in sheets)
        assert start <= (number + 1) * share, f"the family's shape {pixels.shape} is too small for its plans"


def _runs(plan: Plan, part: Part) -> Iterator[tuple[int, range]]:
    """Each run of a plan's units that is written in one piece, after the element that it starts at."""
    bounds = accumulate(plan.sequences or [plan.units], initial=0)
    for number, (first, stop) in enumerate(pairwise(bounds)):
        yield part.start + number * math.prod(part.shape[1:]), range(first, stop)


def _ones(mask: Present) -> list[tuple[int, int]]:
    groups = mask.pixels.groups
    share = math.prod(mask.shape) // len(groups)
    unit = share // max(map(units, groups))
    return [(number * share, number * share + units(group) * unit) for number, group in enumerate(groups)]
