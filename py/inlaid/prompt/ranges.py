"""Where an item's content sits in the final prompt, and which of its tokens take embeddings."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

Mask: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[np.bool_]]


@dataclass(frozen=True, eq=False, repr=False)
class PlaceholderRange:
    """An item's whole content, marker tokens included. With no mask, every token takes an embedding."""

    offset: int
    length: int
    is_embed: Mask | None = None

    @cached_property
    def embeds_cumsum(self) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]] | None:
        # The default integer has 32 bits in WebAssembly.
        return None if self.is_embed is None else np.cumsum(self.is_embed, dtype=np.int64)

    @property
    def get_num_embeds(self) -> int:
        return self._embeds_before(self.length)

    def get_embeds_indices_in_range(self, start_idx: int, end_idx: int) -> tuple[int, int]:
        """The rows of the item's embeddings that its tokens [start_idx, end_idx) take."""
        return self._embeds_before(start_idx), self._embeds_before(end_idx)

    def extract_embeds_range(self) -> list[tuple[int, int]]:
        """The runs of embedded tokens, as (first, last) positions in the prompt, both inclusive."""
        if self.is_embed is None:
            return [(self.offset, self.offset + self.length - 1)]
        edges = np.flatnonzero(np.diff(self.is_embed, prepend=False, append=False)) + self.offset
        return list(zip(edges[::2].tolist(), (edges[1::2] - 1).tolist(), strict=True))

    def _embeds_before(self, index: int) -> int:
        if self.embeds_cumsum is None:
            return index
        return int(self.embeds_cumsum[index - 1]) if index > 0 else 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PlaceholderRange):
            return NotImplemented
        return (self.offset, self.length) == (other.offset, other.length) and _same(self.is_embed, other.is_embed)

    def __hash__(self) -> int:
        return hash((self.offset, self.length))

    def __repr__(self) -> str:
        return f"PlaceholderRange(offset={self.offset}, length={self.length}, is_embed={self.is_embed!r})"


@dataclass(eq=False)
class PlaceholderFeaturesInfo:
    """A placeholder, with the item that it stands for and its tokens."""

    modality: str
    item_idx: int
    start_idx: int
    tokens: list[int]
    is_embed: Mask | None

    @property
    def length(self) -> int:
        return len(self.tokens)

    def to_range(self) -> PlaceholderRange:
        return PlaceholderRange(self.start_idx, self.length, self.is_embed)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PlaceholderFeaturesInfo):
            return NotImplemented
        same_item = (self.modality, self.item_idx) == (other.modality, other.item_idx)
        return same_item and self.tokens == other.tokens and self.to_range() == other.to_range()


def _same(a: Mask | None, b: Mask | None) -> bool:
    return a is b if a is None or b is None else np.array_equal(a, b)
