"""What the model sees, as plain data: for the demo's panel and for `inlaid inspect`. It needs no weights."""

from itertools import groupby
from typing import Any

import numpy as np

from inlaid.core.family.batch import embedded_positions
from inlaid.core.family.plan import Picture, Sheet
from inlaid.core.host import Host
from inlaid.core.host.values import Array, Part
from inlaid.core.media.items import Item
from inlaid.core.pixels.raster import Raster
from inlaid.core.processor import Options, Processor
from inlaid.core.progress import Progress

MOST_PREVIEWS = 16  # sheets of one item whose pixels are included


async def inspect(processor: Processor, messages: Any, options: Options, progress: Progress) -> dict[str, Any]:
    call, (prompt,) = await processor.prepare([messages], options, progress)
    inputs = await processor.finish(call, [prompt], progress)
    owner = np.full(len(prompt.row.ids), -1)
    embeds = np.zeros(len(owner), np.bool_)
    items = []
    for number, (item, span) in enumerate(zip(prompt.items, prompt.row.spans, strict=True)):
        owner[span.offset : span.offset + span.length] = number
        embeds[embedded_positions(span)] = True
        items.append(
            {
                "modality": item.source.modality,
                "hash": item.identifier(processor.model_id, call.item_options(item)),
                "width": item.media.width,
                "height": item.media.height,
                "offset": span.offset,
                "length": span.length,
                "tokens": item.plan.tokens,
                "cached": item.cached,
                "sheets": await _sheets(processor.host, item),
            }
        )

    tokens, spelled = [], dict(processor.tokenizer.spelling)
    for (token, number, embed), run in groupby(
        zip(prompt.row.ids.tolist(), owner.tolist(), embeds.tolist(), strict=True)
    ):
        if token not in spelled:  # decoded twice over, because a text's first token may lose its space
            spelled[token] = (await processor.tokenizer.decode([token, token]))[
                len(await processor.tokenizer.decode([token])) :
            ]
        kind = "embed" if embed else "control" if token in processor.tokenizer.spelling else "text"
        tokens.append(
            {
                "id": token,
                "text": spelled[token],
                "count": len(list(run)),
                "kind": kind,
                "item": None if number < 0 else number,
            }
        )
    return {
        "family": type(call.family).__name__,
        "length": len(owner),
        "tokens": tokens,
        "items": items,
        "tensors": {name: {"type": str(value.dtype), "dims": list(value.shape)} for name, value in inputs.items()},
        "dropped": list(prompt.dropped),
        "timings": inputs.timings,
    }


async def _sheets(host: Host, item: Item) -> list[dict[str, Any]]:
    sheets = []
    for number, sheet in enumerate(item.plan.sheets):
        picture = sheet.frames[0]
        raster = item.rasters[number] if item.rasters and number < MOST_PREVIEWS else None
        sheets.append(
            {
                "frame": picture.frame,
                "width": picture.width,
                "height": picture.height,
                "rows": sheet.rows // sheet.merge,
                "columns": sheet.columns // sheet.merge,
                "box": _box(picture),
                "pixels": await _pixels(host, raster, sheet) if raster else None,
            }
        )
    return sheets


def _box(picture: Picture) -> list[float]:
    """Left, top, width and height of what a picture shows, in the source's pixels. Padding reaches outside it."""
    box = np.array([[0, 0], [picture.width, picture.height]], np.float64)
    while picture.parent:
        step, *numbers = picture.step
        if step == "resize":
            box[0] += numbers[3:]
            box *= picture.parent.width / numbers[0], picture.parent.height / numbers[1]
        else:
            box[0] += np.multiply(numbers[:2], 1 if step == "crop" else -1)
        picture = picture.parent
    return list(box.ravel().tolist())


async def _pixels(host: Host, raster: Raster, sheet: Sheet) -> Array:
    """The sheet's first frame as (height, width, 3) levels."""
    lines = await host.read(Part(raster.data, 0, (raster.line_count, raster.stride)))
    return np.stack([lines[rows] for rows in raster.rows[: sheet.frames[0].height].T], axis=2)
