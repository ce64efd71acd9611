"""Steps that several families share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from inlaid.core.host.values import Array
from inlaid.families import Batch, Family, InputError, Media, Picture, Pixels, Placed, Side, units

CLIP_COLOURS = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}

Size = Mapping[Literal["shortest_edge", "height", "width"], Side] | tuple[Side, Side] | Side


class Resized(Family):
    """CLIP's and SigLIP's pictures: resized to a size or by the short side, and perhaps cropped at the centre."""

    number_is_square: ClassVar[bool] = False  # whether a bare number for `size` means both sides or the short one

    size: Size = {"height": 224, "width": 224}
    do_center_crop: bool = False
    crop_size: Size = {"height": 224, "width": 224}

    def updated(self, values: Mapping[str, Any], where: str = "") -> Self:
        changed = super().updated(values, where)
        for name, square in (("size", self.number_is_square), ("crop_size", True)):
            size = getattr(changed, name)
            if isinstance(size, int):
                size = (size, size) if square else {"shortest_edge": size}
            if isinstance(size, tuple):
                size = {"height": size[0], "width": size[1]}
            if set(size) != {"height", "width"} and (name == "crop_size" or set(size) != {"shortest_edge"}):
                other = ", or else shortest_edge alone" if name == "size" else ""
                raise InputError("invalid_option", f"{where}{name} must have height and width{other}")
            setattr(changed, name, size)
        return changed

    def fit(self, picture: Picture) -> Picture:
        size, crop = sides(self.size), sides(self.crop_size)
        if "shortest_edge" in size:
            picture = picture.resize_short_side(size["shortest_edge"], self.resample)
        else:
            picture = picture.resize(size["width"], size["height"], self.resample)
        return picture.crop_centre(crop["width"], crop["height"]) if self.do_center_crop else picture


def one_message(refusal: str, for_each_image: str = "") -> str:
    """The chat template of a model that was not trained to chat: a conversation is one request."""
    return f"""\
{{%- if messages | length > 1 or messages[0].role != 'user' %}}{{{{ raise_exception({refusal!r}) }}}}{{% endif -%}}
{{%- for part in messages[0].content if part.type == 'image' %}}{for_each_image}{{% endfor -%}}
{{%- for part in messages[0].content if part.type == 'text' %}}{{{{ part.text }}}}{{% endfor -%}}"""


def sides(size: Size) -> Mapping[Any, int]:
    """A size setting, which `Resized.updated` has brought into one form."""
    assert isinstance(size, Mapping)
    return size


def unit_shape(items: Sequence[Placed]) -> tuple[int, ...]:
    """The (3, height, width) that the items' units share. It has a zero if they have none."""
    shapes = {(3, sheet.unit_height, sheet.unit_width) for item in items for sheet in item.plan.sheets}
    if len(shapes) > 1:
        found = " and ".join(f"{width}×{height}" for _, height, width in sorted(shapes)[:2])
        raise InputError("invalid_size", f"these settings give pictures of {found} pixels, which cannot share a tensor")
    return shapes.pop() if shapes else (0,)


def stacked(items: Sequence[Placed], dtype: str = "float32") -> Pixels:
    """Every unit of every item, as (units, 3, height, width)."""
    return Pixels([items], (units(items), *unit_shape(items)), dtype)


def padded(groups: Sequence[Sequence[Placed]], dtype: str = "float32") -> Pixels:
    """(groups, most units, 3, height, width), with zeros where a group has fewer."""
    shape = unit_shape([item for group in groups for item in group])
    return Pixels(groups, (len(groups), max(map(units, groups), default=0), *shape), dtype)


def by_patch(items: Sequence[Placed], name: str, filler: int = 0) -> Array | None:
    """The items' rows of a field that is shaped (sequences, patches, …), each filled up to the longest."""
    parts = [item.plan.fields[name] for item in items]
    if not parts:
        return None
    length, others = max(part.shape[1] for part in parts), [(0, 0)] * (parts[0].ndim - 2)
    return np.concatenate(
        [np.pad(p, [(0, 0), (0, length - p.shape[1]), *others], constant_values=filler) for p in parts]
    )


def sequences(items: Sequence[Placed], fields: Array | None) -> Pixels | None:
    """The items' patches as (sequences, patches, values of a patch), with as many patches as `by_patch` gave."""
    count = sum(len(item.plan.sequences) for item in items)
    return None if fields is None else Pixels([items], (count, fields.shape[1], math.prod(unit_shape(items))))


def gathered(items: Sequence[Placed], name: str) -> Array | None:
    """The items' rows of a field, one below the other."""
    return np.concatenate([np.atleast_2d(item.plan.fields[name]) for item in items]) if items else None


def token_types(batch: Batch) -> Array:
    """0 for text, 1 where a picture's features go, and 2 for a video's."""
    return batch.mask("image").astype(np.int64) + 2 * batch.mask("video").astype(np.int64)


def enclosed_pictures(batch: Batch) -> list[range]:
    """In a prompt of one row, each run of a picture's features with the token on either side of it."""
    edges = np.flatnonzero(np.diff(batch.mask("image")[0], prepend=False, append=False)).reshape(-1, 2)
    return [range(start - 1, stop + 1) for start, stop in edges.tolist()]


def positions_from_one(batch: Batch) -> Array:
    return np.arange(1, batch.input_ids.shape[1] + 1, dtype=np.int64)[None]


def spread(total: int, count: int) -> list[int]:
    """`count` evenly spaced frames from the first to the last, each the nearest."""
    return [int(index) for index in np.linspace(0, total - 1, count).round()]


def clip_of(width: int, height: int, frames: int, rate: float) -> Media:
    return Media("video", width, height, [frame / rate for frame in range(frames)], rate)
