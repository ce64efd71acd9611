"""What a processor returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from inlaid.core.family.batch import embedded_positions
from inlaid.core.host.values import Array, Part
from inlaid.errors import InputError
from inlaid.prompt import PlaceholderRange


class Inputs(Mapping[str, Any]):
    """The model's input tensors, by the reference's names. The arrays are the caller's own, to change at will.

    `placeholders`, `rows`, `hashes`, `cached` and `per_item` each map a modality to a list with one entry an item.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        self.placeholders: dict[str, list[PlaceholderRange]] = {}
        self.rows: dict[str, list[int]] = {}  # the row of the batch that the item is in
        self.hashes: dict[str, list[str]] = {}
        self.cached: dict[str, list[bool]] = {}  # whether its pixels came from the cache
        self.parts: dict[str, list[dict[str, Any]]] = {}
        self.prompts: list[str | None] = []  # each row's text before expansion; None for a prompt given as ids
        self.dropped: list[Any] = []  # the messages that truncation left out; for a batch, a list for each row
        self.decoder_input_ids: list[list[int]] | None = None
        self.stop: list[str] = []
        self.timings: dict[str, float] = {}  # seconds, by stage

    def __getitem__(self, name: str) -> Any:
        return self.tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def __repr__(self) -> str:
        return f"Inputs({', '.join(f'{name}: {value.dtype}{list(value.shape)}' for name, value in self.items())})"

    @property
    def per_item(self) -> dict[str, list[dict[str, Any]]]:
        """Each item's own outputs: its share of the pixel tensor (a view), its grid, or its embeddings."""
        return {
            modality: [{name: _view(value) for name, value in item.items()} for item in items]
            for modality, items in self.parts.items()
        }

    def to(self, *target: Any, **options: Any) -> Self:
        """Move torch tensors to a device. A dtype changes only those of floats, so ids stay whole numbers."""
        self.tensors = moved(self.tensors, *target, **options)
        return self

    def merge(self, token_embeddings: Array, features: Sequence[Array], modality: str = "image") -> Array:
        """A copy of (rows, tokens, hidden) embeddings, with each item's features written at its placeholder."""
        spans, rows = self.placeholders.get(modality, []), self.rows.get(modality, [])
        return merge(self["input_ids"].shape, spans, rows, token_embeddings, features)


def moved(tensors: Mapping[str, Any], *target: Any, **options: Any) -> dict[str, Any]:
    if not all(hasattr(tensor, "is_floating_point") for tensor in tensors.values()):
        raise InputError("invalid_option", '`to` moves torch tensors: ask for them with return_tensors="pt"')
    placed = {}
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            placed[name] = tensor.to(*target, **options)
        else:
            device = tensor.new_empty(0).to(*target, **options).device
            placed[name] = tensor.to(device, non_blocking=options.get("non_blocking", False))
    return placed


def _view(value: Any) -> Any:
    if not isinstance(value, Part):
        return value
    return np.asarray(value.tensor).reshape(-1)[value.start :][: np.prod(value.shape)].reshape(value.shape)


def merge(
    shape: Sequence[int], spans: Sequence[PlaceholderRange], rows: Sequence[int], embeddings: Array, features: Any
) -> Array:
    merged = np.array(embeddings, order="C")
    grid = merged[None] if merged.ndim == 2 else merged
    if grid.shape[:-1] != tuple(shape):
        raise InputError("invalid_embeddings", f"the ids have shape {tuple(shape)}, and the embeddings {merged.shape}")
    if len(features) != len(spans):
        raise InputError("invalid_embeddings", f"there are {len(spans)} placeholder(s) and {len(features)} feature(s)")
    for number, (span, row, values) in enumerate(zip(spans, rows, features, strict=True)):
        if np.shape(values) != (expected := (span.get_num_embeds, grid.shape[-1])):
            raise InputError(
                "invalid_embeddings",
                f"item {number} takes features of shape {expected}, not {np.shape(values)}. "
                "Encode it with the options that it was processed with",
            )
        grid[row, embedded_positions(span)] = values
    return merged
