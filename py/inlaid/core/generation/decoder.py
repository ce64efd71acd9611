"""The language model's graphs: token embeddings, the decoder, and the text encoder of a model that has one."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.family.family import Family
from inlaid.core.folder import Folder
from inlaid.core.generation.signature import Signature, state_by_name
from inlaid.core.generation.state import POSITIONS, State, States
from inlaid.core.host.graphs import Graph
from inlaid.core.host.values import Array, Part, Tensor

SPARE_POSITIONS = 128  # Keys and values that are written in place are copied once in this many tokens.
_KEEP = ("num_logits_to_keep", "logits_to_keep")
_DIRECT = ("seqlens_k", "total_sequence_length", "token_numbers")  # in place of what others work out from a mask
_OWN = {"attention_mask", "position_ids", "use_cache_branch", *_KEEP, *_DIRECT}
_FROM_ENCODER = {"encoder_hidden_states", "encoder_attention_mask"}


class Features(NamedTuple):
    """Rows of an image encoder's output, and the positions in the prompt that take them."""

    tensor: Tensor
    rows: Array
    positions: Array


class Decoder:
    def __init__(
        self,
        folder: Folder,
        family: Family,
        builtin: BuiltinGraphs,
        graphs: Mapping[str, Graph],
        signature: Signature,
        device: str,
    ) -> None:
        """`graphs` are by role."""
        self.host, self.builtin, self.device = folder.host, builtin, device
        self._folder, self._embed, self._graph = folder, graphs["embeddings"], graphs["decoder"]
        self._family, self._text_encoder, self._head = family, graphs.get("text_encoder"), graphs.get("head")
        self._state = list(state_by_name(self._graph["inputs"]) if signature.state is None else signature.state)
        self._ports = {port["name"]: port for port in self._graph["inputs"]}
        self.batches = signature.row_lengths
        self.replays = self._graph.get("replays", False)
        # The WebAssembly build copies every tensor into its own memory and out again.
        self.states = States(builtin, device, self._state, signature.in_place and device != "wasm")

        text = folder.text_config
        self.vocabulary: int = text.get("vocab_size") or sys.maxsize
        heads = text.get("num_attention_heads", 32)
        stated = text.get("num_key_value_heads", heads), text.get("head_dim") or text.get("hidden_size", 4096) // heads
        tensors: dict[str, Array] = {}
        for kind, name, _ in self._state:
            port = self._ports.pop(name)
            shape = [size or 1 for size in port["shape"]]
            if kind != "snapshot":
                shape = [1, port["shape"][1] or stated[0], 0, port["shape"][3] or stated[1]]
            tensors[name] = np.zeros(shape, port["dtype"])
        self.empty = State((0,), tensors)
        self._fixed_bytes = sum(tensor.nbytes for tensor in tensors.values())
        self._token_bytes = sum(
            tensors[name].itemsize * math.prod(np.delete(tensors[name].shape, POSITIONS).tolist())
            for name in self.states.kv
        )

    @property
    def spare_positions(self) -> int:
        return SPARE_POSITIONS if self.states.in_place else 0

    @property
    def has_text_encoder(self) -> bool:
        return self._text_encoder is not None

    @property
    def takes_device_ids(self) -> bool:
        return [port["name"] for port in self._embed["inputs"]] == ["token_ids"]

    def check_inputs(self, token_inputs: Sequence[str]) -> None:
        """Refuse a decoder that takes more than we and the family's `token_inputs` can give it."""
        embedded = {"inputs_embeds", *(port["name"] for port in self._embed["outputs"])}
        known = _OWN | embedded | set(token_inputs) | (_FROM_ENCODER if self._text_encoder else set())
        if "inputs_embeds" not in self._ports or set(self._ports) - known:
            raise self._folder.error(
                "model_format", f"its decoder takes {sorted(self._ports)}, which Inlaid cannot feed"
            )

    def takes(self, name: str) -> bool:
        return name in self._ports

    def state_bytes(self, positions: int) -> int:
        return self._fixed_bytes + self._token_bytes * positions

    async def embed(self, ids: Array, start: int = 0, features: Sequence[Features] = ()) -> dict[str, Tensor]:
        """The decoder's feeds for (rows, tokens) ids. In a single row, `features` replace tokens from `start` on."""
        others = self._family.embedding_feeds(ids)
        given = {port["name"]: others.get(port["name"], ids).astype(port["dtype"]) for port in self._embed["inputs"]}
        feeds = await self._look_up(given)
        embeds = feeds["inputs_embeds"]
        for tensor, rows, positions in features:
            if (inside := (positions >= start) & (positions < start + ids.shape[1])).any():
                embeds = await self._splice(embeds, positions[inside] - start, tensor, rows[inside])
        return feeds | {"inputs_embeds": embeds}

    async def embed_on_device(self, ids: Tensor) -> dict[str, Tensor]:
        """`embed` for int32 ids that need not have been read, where it `takes_device_ids`."""
        return await self._look_up({"token_ids": ids})

    async def encode_text(self, ids: Array, features: Sequence[Features]) -> dict[str, Tensor]:
        """Run an encoder-decoder model's whole prompt through its encoder. Gives feeds for each of its steps."""
        assert self._text_encoder
        mask = np.ones((1, len(ids)), np.int64)
        feeds = await self.embed(ids[None], 0, features) | {"attention_mask": mask}
        hidden = (await self.host.run(self._text_encoder["ref"], feeds))["last_hidden_state"]
        return {"encoder_hidden_states": hidden, "encoder_attention_mask": mask}

    async def step(
        self, given: Mapping[str, Tensor], state: State, room: int, head: Graph | None = None
    ) -> tuple[Tensor, State]:
        """Run the tokens that follow `state`, from `embed`'s feeds and any others. Gives logits and the new state.

        If keys and values have to be copied, they get at least `room` positions. A decoder without logits of its own
        has a `head`, by default the one for text, which turns its hidden state into them.
        """
        outputs, state = await self.run(given, state, room)
        if not (head := head or self._head):
            return outputs["logits"], state
        return await self.through(head, await self._last_position(outputs[head["inputs"][0]["name"]])), state

    async def through(self, graph: Graph, value: Tensor) -> Tensor:
        """Run a graph that has one input and one output."""
        (port,) = graph["inputs"]
        value = value.astype(port["dtype"], copy=False) if isinstance(value, np.ndarray) else value
        return (await self.host.run(graph["ref"], {port["name"]: value}))[graph["outputs"][0]["name"]]

    async def run(self, given: Mapping[str, Tensor], state: State, room: int) -> tuple[dict[str, Tensor], State]:
        """`step`, with all of the graph's outputs."""
        count, in_place = given["inputs_embeds"].shape[1], self.states.in_place
        total = state.length + count
        if in_place and total > state.room:
            state = await self.states.writable(state, max(total, room))

        if repeated := state.lent and count == 1:
            total = state.room  # A recording keeps this number, and each row's own length says where to stop.

        feeds = dict(state.tensors)
        for name, port in self._ports.items():
            value = given[name] if name in given else self._own_input(name, state.lengths, count, total)
            feeds[name] = value.astype(port["dtype"], copy=False) if isinstance(value, np.ndarray) else value
        over = {port.output: port.input for port in self._state if in_place and port.kind == "kv"}
        outputs = await self.host.run(self._graph["ref"], feeds, over, False, repeated)

        tensors = dict(state.tensors)
        for kind, name, output in self._state:
            if output in outputs and not (kind == "cross" and state.length):
                tensors[name] = outputs.pop(output)
        return outputs, state._replace(lengths=tuple(length + count for length in state.lengths), tensors=tensors)

    async def last(self, logits: Tensor) -> Array:
        """Each row's logits at its last position."""
        rows, _, size = logits.shape
        return await self.host.read(Part(await self._last_position(logits), 0, (rows, size)))

    async def _look_up(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        feeds = await self.host.run(self._embed["ref"], given)
        embeds = feeds.pop("inputs_embeds" if "inputs_embeds" in feeds else self._embed["outputs"][0]["name"])
        return feeds | {"inputs_embeds": embeds}

    async def _last_position(self, tensor: Tensor) -> Tensor:
        """It is cut on the device, because a GPU would send all of them."""
        positions = tensor.shape[1]
        return await self.states.cut(tensor, {1: range(positions - 1, positions)}) if positions > 1 else tensor

    def _own_input(self, name: str, lengths: Sequence[int], count: int, total: int) -> Array:
        starts, rank = np.array(lengths)[:, None], len(self._ports[name]["shape"])
        if name == "seqlens_k":
            return np.asarray(starts[:, 0] + (count - 1))
        if name == "total_sequence_length":
            return np.array(total)
        if name == "token_numbers":
            return np.arange(len(lengths) * count).reshape(-1, count)
        if name == "attention_mask":
            return np.asarray(np.arange(total) < starts + count)
        if name == "position_ids":
            positions = starts + np.arange(count)
            return positions if rank == 2 else np.stack([positions] * (self._ports[name]["shape"][0] or 3))
        return np.full([1] * rank, name in _KEEP or max(lengths) > 0)

    async def _splice(self, embeds: Tensor, positions: Array, features: Tensor, rows: Array) -> Tensor:
        if str(features.dtype) != str(embeds.dtype):
            features = (await self.host.read(Part.whole(features))).astype(str(embeds.dtype))
        choices = np.arange(embeds.shape[1], dtype=np.int32)
        choices[positions] = len(choices) + np.arange(len(rows))
        feeds = {"embeds": embeds, "features": features, "rows": rows.astype(np.int32), "choices": choices[None]}
        return await self.builtin.run(f"splice_{embeds.dtype}", self.device, feeds)
