"""What a family's `tensors` works from: padded rows of ids, and the items placed in them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from inlaid.core.family.plan import Media, Plan
from inlaid.core.host.values import Array
from inlaid.prompt import PlaceholderRange


class Placed(NamedTuple):
    """An item in its row. `span` allows for the row's padding."""

    number: int  # its place among all the items of the request
    modality: str
    media: Media
    plan: Plan
    row: int
    span: PlaceholderRange

    @property
    def positions(self) -> Array:
        """The places in the row that take its features."""
        return embedded_positions(self.span)


class Pixels(NamedTuple):
    """Items' units, one after another. Each group starts an equal share of the tensor, and the rest of it is zero.

    For plans that have `sequences`, the shape ends with (padded length, unit size), and each sequence starts a row.
    """

    groups: Sequence[Sequence[Placed]]
    shape: tuple[int, ...]
    dtype: str = "float32"


class Present(NamedTuple):
    """An int64 mask over `pixels`: one where there is a unit, and zero in the padding."""

    pixels: Pixels
    shape: tuple[int, ...]


Output: TypeAlias = Array | Pixels | Present | None


def embedded_positions(span: PlaceholderRange) -> Array:
    inside = np.arange(span.length) if span.is_embed is None else np.flatnonzero(span.is_embed)
    return inside.astype(np.int64) + span.offset


def units(items: Sequence[Placed]) -> int:
    return sum(item.plan.units for item in items)


class Batch(NamedTuple):
    input_ids: Array
    attention_mask: Array
    items: Sequence[Placed]  # row by row, and within a modality in the caller's order
    pad_id: int
    answer_mask: Array  # true on the replies that training should teach

    def of(self, *modalities: str) -> list[Placed]:
        return [item for item in self.items if item.modality in modalities]

    def in_order(self, *modalities: str) -> list[Placed]:
        """The items as they stand in the rows, whatever their modality."""
        return sorted(self.of(*modalities), key=lambda item: (item.row, item.span.offset))

    def by_row(self, *modalities: str) -> list[list[Placed]]:
        rows: list[list[Placed]] = [[] for _ in self.input_ids]
        for item in self.in_order(*modalities):
            rows[item.row].append(item)
        return rows

    def mask(self, *modalities: str) -> Array:
        """True where a token takes these modalities' features."""
        mask = np.zeros(self.input_ids.shape, np.bool_)
        for item in self.of(*modalities):
            mask[item.row, item.positions] = True
        return mask
