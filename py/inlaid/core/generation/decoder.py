"""The language model's two graphs, fed by their own signatures."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.folder import Folder
from inlaid.core.host.graphs import Graph
from inlaid.core.host.values import Array, Part, Tensor

_KNOWN = {"inputs_embeds", "attention_mask", "position_ids", "use_cache_branch", "num_logits_to_keep", "logits_to_keep"}
_PAST = "past_key_values"
SPARE_POSITIONS = 128


class Past(NamedTuple):
    """The KV cache after `length` tokens. Any number of chats may share one that has no `room`."""

    length: int
    tensors: dict[str, Tensor]
    room: int = 0  # the positions up to which one reply may write into these tensors, in place of copying them


class Features(NamedTuple):
    """Rows of features, and the positions in the prompt that take them."""

    tensor: Tensor
    positions: Array


class Decoder:
    def __init__(self, folder: Folder, small: BuiltinGraphs, graphs: dict[str, Graph], device: str) -> None:
        self.host, self.small, self.device = folder.host, small, device
        self._embed, self._graph = graphs["embed_tokens"], graphs["decoder_model_merged"]
        ports = {port["name"]: port for port in self._graph["inputs"]}
        self._types = {name: port["dtype"] for name, port in ports.items() if not name.startswith(_PAST)}
        if "inputs_embeds" not in ports or set(self._types) - _KNOWN:
            raise folder.error("model_format", f"its decoder takes {sorted(self._types)}, which Inlaid cannot feed")
        # Our own exports' attention can append in place, where the runtime can be handed the memory to write into.
        self._in_place = bool(folder.manifest) and device in ("cpu", "cuda")
        self._ones = {name: [1] * len(port["shape"]) for name, port in ports.items()}
        self._pasts = {"present" + name.removeprefix(_PAST): name for name in ports if name.startswith(_PAST)}

        text = folder.text_config
        heads = text.get("num_attention_heads", 32)
        stated = text.get("num_key_value_heads", heads), text.get("head_dim") or text.get("hidden_size", 4096) // heads
        self.empty = Past(0, {})
        for name in self._pasts.values():
            _, count, _, size = ports[name]["shape"]
            self.empty.tensors[name] = np.zeros((1, count or stated[0], 0, size or stated[1]), ports[name]["dtype"])

    async def step(self, ids: Array, past: Past, features: Sequence[Features] = ()) -> tuple[Tensor, Past]:
        """Run `ids`, which follow `past`. Gives the logits and the longer cache."""
        start, stop = past.length, past.length + len(ids)
        port = self._embed["inputs"][0]
        outputs = await self.host.run(self._embed["ref"], {port["name"]: ids[None].astype(port["dtype"])})
        embeds = outputs[self._embed["outputs"][0]["name"]]
        for tensor, positions in features:
            if len(rows := np.flatnonzero((positions >= start) & (positions < stop)).astype(np.int64)):
                embeds = await self._splice(embeds, positions[rows] - start, tensor, rows)

        if self._in_place and stop > past.room:
            past = await self._with_room(past, stop + SPARE_POSITIONS)
        feeds = {**past.tensors, "inputs_embeds": embeds}
        for name, dtype in self._types.items():
            if name == "attention_mask":
                feeds[name] = np.ones((1, stop), dtype)
            elif name == "position_ids":
                feeds[name] = np.arange(start, stop, dtype=dtype)[None]
            elif name != "inputs_embeds":
                feeds[name] = np.full(self._ones[name], start > 0 if name == "use_cache_branch" else 1, dtype)
        if self._in_place:
            return (await self.host.run(self._graph["ref"], feeds, self._pasts))["logits"], past._replace(length=stop)
        outputs = await self.host.run(self._graph["ref"], feeds)
        return outputs["logits"], Past(stop, {name: outputs[present] for present, name in self._pasts.items()})

    async def last(self, logits: Tensor) -> Array:
        size = logits.shape[-1]
        return await self.host.read(Part(logits, math.prod(logits.shape) - size, (size,)))

    async def trim(self, past: Past, length: int) -> Past:
        """The start of a shared cache, for another reply to go on from."""
        if self._in_place or length == past.length:
            return Past(length, past.tensors)
        return Past(length, await self._each("trim", past, length=np.array([length], np.int64)))

    async def _with_room(self, past: Past, room: int) -> Past:
        extra = room - next(iter(past.tensors.values())).shape[2]
        return Past(past.length, await self._each("widen", past, pads=np.array([0] * 6 + [extra, 0], np.int64)), room)

    async def _each(self, step: str, past: Past, **feeds: Array) -> dict[str, Tensor]:
        tensors = {}
        for name, tensor in past.tensors.items():
            graph = await self.small.get(f"{step}_{tensor.dtype}", self.device)
            tensors[name] = (await self.host.run(graph, {**feeds, "past": tensor}))["out"]
        return tensors

    async def _splice(self, embeds: Tensor, positions: Array, features: Tensor, rows: Array) -> Tensor:
        if str(features.dtype) != str(embeds.dtype):
            features = (await self.host.read(Part(features, 0, features.shape))).astype(str(embeds.dtype))
        graph = await self.small.get(f"splice_{embeds.dtype}", self.device)
        places = np.stack([np.zeros_like(positions), positions], axis=1)
        feeds = {"embeds": embeds, "positions": places, "features": features, "rows": rows}
        return (await self.host.run(graph, feeds))["out"]
