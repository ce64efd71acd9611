"""The largest request that a model can be sent, for sizing memory ahead of time."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from inlaid.core.family.family import Family
from inlaid.core.family.plan import Media
from inlaid.core.outputs.inputs import Inputs
from inlaid.core.processor import Options, Processor
from inlaid.core.progress import Progress
from inlaid.core.request.raw_prompt import tag_for
from inlaid.core.validation import Count, Settings, Whole, conform, refuse_unknown
from inlaid.errors import InputError


class Shrink(Settings):
    """Upper bounds for the dummy items. They never enlarge one."""

    width: Count = 2**53
    height: Count = 2**53
    frames: Count = 2**53


async def dummy_inputs(processor: Processor, counts: Any, options: Options, progress: Progress) -> Inputs:
    counts = conform({"image": 1} if counts is None else counts, Mapping[str, Whole], "counts")
    refuse_unknown(counts, processor.family.tags, "modality", "unknown_modality")
    processor.limits.check("items", total := sum(counts.values()), f"the request has {total:,} items")
    shrink = Shrink().updated(options)
    options = {"max_length": 2**53} | {name: value for name, value in options.items() if name not in Shrink.names()}
    call = processor.call(options)
    items = {}
    for modality, count in counts.items():
        family = call.video if modality == "video" else call.family
        media = _costliest(family, modality, processor, max(count, 1))
        item = media.data
        if media.width:
            shape = min(media.height, shrink.height), min(media.width, shrink.width), 1
            item = await processor.host.zeros("uint8", shape)
        if media.times:
            rate = {"fps": media.rate} if media.kind == "video" else {}
            item = {media.kind: [item] * min(len(media.times), shrink.frames), **rate}
        items[modality] = [item] * count
    prompt = "".join(tag_for(call.family, modality) * count for modality, count in counts.items())
    return await processor.apply(prompt, items, options, progress)


def _costliest(family: Family, modality: str, processor: Processor, count: int) -> Media:
    fitting = [m for m in family.costliest(modality) if m.kind in family.mixed.get(modality, [modality])]
    if not fitting:
        raise InputError("unknown_modality", f"{type(family).__name__} does not say what its largest {modality} is")
    fitting = [_shortened(family, media, processor, count) if media.times else media for media in fitting]
    return max(fitting, key=lambda media: family.plan(media).tokens)


def _shortened(family: Family, video: Media, processor: Processor, count: int) -> Media:
    """As much of a video as fits the model's context and the limit on tensors, `count` times over."""

    def too_long(frames: int) -> bool:
        plan = family.plan(video._replace(times=video.times[:frames]))
        size = 4 * sum(sheet.units * sheet.unit_size for sheet in plan.sheets)
        return count * plan.tokens > (processor.context or 2**53) or count * size > processor.limits.output_bytes

    # Doubling comes first, because a plan for the whole may be many times the context.
    fits = 2
    while fits < len(video.times) and not too_long(2 * fits):
        fits *= 2
    fits += bisect_left(range(fits + 1, min(2 * fits, len(video.times))), True, key=too_long)
    return video._replace(times=video.times[:fits])
