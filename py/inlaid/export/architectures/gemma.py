"""What Gemma's generations share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from inlaid.export.architectures import Architecture, Builders, siglip
from inlaid.export.blocks.decoder import BATCH, TOKENS, Attention, Text, embedding_rows, read_text, token_ids
from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.masked import MaskedDecoder
from inlaid.export.graph import scalar
from inlaid.export.settings import Section

DEFAULTS = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_act": "gelu_pytorch_tanh",
    "rms_norm_eps": 1e-6,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
FULL, SLIDING = "full_attention", "sliding_attention"

# transformers.js gives a decoder no token types, and fails on one that asks for them. So the embeddings say where the
# pictures are: the tokens around a picture come this many times too large, which the decoder sees and undoes exactly.
_MARK = 2.0**60


def read_layer_types(text: Section, period: int) -> list[str]:
    """Unless the config lists them, each `period`th layer is full and the others slide."""
    layers = range(text.size("num_hidden_layers"))
    return text.layer_types([FULL, SLIDING], [SLIDING if (index + 1) % period else FULL for index in layers])


def read_gemma(config: Section, text: Section, layers: Sequence[Attention]) -> Text:
    tied = config.flag("tie_word_embeddings", True)
    return replace(read_text(text, layers[0]), layers=tuple(layers), tied=tied, norm_offset=1, position_ids=True)


def read_token(config: Section, name: str, default: int) -> int:
    """A token's id, which configs call its id or its index."""
    return config.size(f"{name}_token_id", config.size(f"{name}_token_index", default))


def read_marks(config: Section, end: int) -> tuple[int, int]:
    return read_token(config, "boi", 255999), read_token(config, "eoi", end)


def _id(token: int) -> NDArray[np.int32]:
    return np.array([token], np.int32)


@dataclass(frozen=True)
class Embeddings:
    placeholders: tuple[int, ...]  # which may lie outside the table, and are looked up as `padding`
    padding: int = 0
    marks: tuple[int, ...] = ()  # the tokens around a picture, if it attends both ways

    def build(self, net: Layers, text: Text) -> None:
        self.look_up(net, text)

    def look_up(self, net: Layers, text: Text) -> str:
        """Build `inputs_embeds`, and return the ids that were looked up."""
        g = net.graph
        ids = given = token_ids(g)
        for token in self.placeholders:
            ids = g.op("Where", g.op("Equal", given, _id(token)), _id(self.padding), ids)
        rows = g.op("Mul", embedding_rows(net, text, ids), scalar(text.width**0.5))
        if self.marks:
            marked = g.either(*(g.op("Equal", given, _id(token)) for token in self.marks))
            rows = g.op("Mul", rows, g.op("Unsqueeze", g.op("Where", marked, scalar(_MARK), scalar(1)), [2]))
        g.output("inputs_embeds", rows, np.float32, [BATCH, TOKENS, text.width])
        return ids


class Gemma2(MaskedDecoder):
    """Each update has a norm after it as well as before."""

    def layer(self, index: int, name: str) -> None:
        x = self.attention(index, f"{name}.self_attn", self.norm(f"{name}.input_layernorm"))
        self.add_normed(f"{name}.post_attention_layernorm", x)
        x = self.mlp(f"{name}.mlp", self.norm(f"{name}.pre_feedforward_layernorm"), self.inner(index))
        self.add_normed(f"{name}.post_feedforward_layernorm", x)

    def inner(self, index: int) -> int:
        return self.text.inner

    def add_normed(self, name: str, update: str) -> None:
        self.add(self.net.rms_norm(update, self.gain(name, self.text.width), self.text.epsilon))


class Gemma3(Gemma2):
    """In the layers that look ahead, a picture's tokens see each other. A run holds a picture whole, with its marks."""

    def looks_ahead(self, layer: Attention) -> bool:
        return True

    def build(self, embeds: str | None = None) -> None:
        super().build(self.unmarked)

    def visible(self, window: int | None, ages: str) -> str:
        g, causal = self.graph, super().visible(window, ages)
        return g.either(causal, g.op("And", self._same_picture, g.op("Less", ages, scalar(0))))

    @cached_property
    def unmarked(self) -> str:
        """The embeddings at their true size."""
        g = self.graph
        if not any(map(self.looks_ahead, self.text.layers)):
            return self.embeds
        return g.op("Mul", self.embeds, g.op("Where", self._marked, scalar(1 / _MARK), scalar(1)))

    @cached_property
    def _marked(self) -> str:
        g = self.graph
        return g.op("Greater", g.op("ReduceMax", g.op("Abs", self.embeds), [2]), scalar(_MARK**0.5))

    @cached_property
    def _same_picture(self) -> str:
        """[batch, 1, queries, keys]. A picture's tokens have the same odd number of marks before them."""
        g = self.graph
        marks = g.cast(self._marked, np.float32)
        counts = g.op("CumSum", marks, np.array(1, np.int64))
        halves = g.op("Mul", counts, scalar(0.5))
        inside = g.op("And", g.op("Greater", halves, g.op("Floor", halves)), g.op("Not", self._marked))
        queries = g.op("Unsqueeze", g.op("Where", inside, counts, scalar(-1)), [1])
        before = g.op("Concat", [0, 0, 0], self.past_length, [0, 0, 0, 0], axis=0)
        return g.op("Equal", queries, g.op("Pad", g.op("Reshape", counts, [0, 1, 1, -1]), before))


@dataclass(frozen=True)
class SiglipGemma(Architecture):
    """SigLIP before a Gemma decoder. A subclass projects the tower's features to the decoder's width."""

    vision: siglip.Siglip
    text: Text
    embeddings: Embeddings
    decoder: type[MaskedDecoder]

    def unused(self) -> Sequence[str]:
        return siglip.UNUSED

    def graphs(self) -> Builders:
        return {
            "vision_encoder": self._vision_encoder,
            "embeddings": lambda net: self.embeddings.build(net, self.text),
            "decoder": lambda net: self.decoder(net, self.text).build(),
        }

    @abstractmethod
    def _vision_encoder(self, net: Layers) -> None: ...
