"""The largest request that a model can be sent, for sizing memory ahead of time."""

from collections.abc import Mapping
from typing import Any

from inlaid.core.errors import InputError
from inlaid.core.family import Family
from inlaid.core.inputs import Inputs
from inlaid.core.plan import Media
from inlaid.core.processor import Options, Processor
from inlaid.core.raw import tag_for
from inlaid.core.settings import Count, Settings, Whole, conform, refuse_unknown
from inlaid.core.watch import Watch


class Shrink(Settings):
    """Upper bounds for the dummy items. They never enlarge one."""

    width: Count = 2**53
    height: Count = 2**53
    frames: Count = 2**53


async def dummy_inputs(processor: Processor, counts: Any, options: Options, watch: Watch) -> Inputs:
    counts = conform({"image": 1} if counts is None else counts, Mapping[str, Whole], "counts")
    refuse_unknown(counts, processor.family.tags, "modality", "unknown_modality")
    processor.limits.check("items", total := sum(counts.values()), f"the request has {total:,} items")
    shrink = Shrink().updated(options)
    options = {"max_length": 2**53} | {name: value for name, value in options.items() if name not in Shrink.names()}
    call = processor.call(options)
    items = {}
    for modality, count in counts.items():
        media = _costliest(call.video if modality == "video" else call.family, modality)
        item = media.data
        if media.width:
            shape = min(media.height, shrink.height), min(media.width, shrink.width), 1
            item = await processor.host.allocate("uint8", shape)
        if media.times:
            item = {"video": [item] * min(len(media.times), shrink.frames), "fps": media.rate}
        items[modality] = [item] * count
    prompt = "".join(tag_for(call.family, modality) * count for modality, count in counts.items())
    return await processor.apply(prompt, items, options, watch)


def _costliest(family: Family, modality: str) -> Media:
    fitting = [m for m in family.costliest(modality) if m.kind == modality or modality == "vision_chunk"]
    if not fitting:
        raise InputError("unknown_modality", f"{type(family).__name__} does not say what its largest {modality} is")
    return max(fitting, key=lambda media: family.plan(media).tokens)
