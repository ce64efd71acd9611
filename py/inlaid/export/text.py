"""The embed_tokens and decoder_model_merged graphs, for a Llama decoder."""

from typing import NamedTuple

import numpy as np

from inlaid.export.layers import Layers
from inlaid.export.rotation import RotatedWeights
from inlaid.export.settings import Network, Text

_EMBEDDINGS = "text.embed_tokens"


class _Step(NamedTuple):
    """What every layer's attention needs to know of this call, in GroupQueryAttention's order."""

    last_slots: str
    total: str
    cos: str
    sin: str


def embed_tokens(net: Layers, network: Network) -> None:
    text = network.text
    ids = net.graph.input("input_ids", np.int64, ["batch_size", "sequence_length"])
    rows = net.precision.lookup(net.weights.read(f"{_EMBEDDINGS}.weight", text.vocabulary, text.width), ids)
    net.graph.output("inputs_embeds", rows, np.float32, ["batch_size", "sequence_length", text.width])


def decoder(net: Layers, network: Network) -> None:
    g, text = net.graph, network.text
    stream = g.input("inputs_embeds", np.float32, ["batch_size", "sequence_length", text.width])
    mask = g.input("attention_mask", np.int64, ["batch_size", "total_sequence_length"])
    step = _step(net, text, mask, g.input("position_ids", np.int64, ["batch_size", "sequence_length"]))

    if net.precision.rotates:
        rotated = RotatedWeights(net.weights, text.width)
        net, stream = Layers(net.precision, rotated), rotated.enter(g, stream)

    update = None
    for index in range(text.layers):
        name = f"text.layers.{index}"
        x, stream = _norm(net, text, f"{name}.input_layernorm", stream, update)
        x = _attend(net, text, index, x, step)
        if index == text.layers - 1:
            # The cache is complete, and only the last position's logits are wanted.
            x, stream = (g.op("Slice", value, [-1], [text.context], [1]) for value in (x, stream))
            net.precision.tokens_changed()
        x = net.matmul(x, f"{name}.self_attn.o_proj", text.width, text.heads * text.head_size)
        x = net.add(x, net.bias(f"{name}.self_attn.o_proj", text.width, text.attention_bias))
        x, stream = _norm(net, text, f"{name}.post_attention_layernorm", stream, net.precision.widen(x))
        update = _mlp(net, text, f"{name}.mlp", x)

    x, _ = _norm(net, text, "text.norm", stream, update)
    # As in transformers, a head that the checkpoint holds wins over tying.
    head = _EMBEDDINGS if text.tied and "lm_head.weight" not in net.weights else "lm_head"
    logits = net.precision.widen(net.matmul(x, head, text.vocabulary, text.width))
    g.output("logits", logits, np.float32, ["batch_size", 1, text.vocabulary])


def _step(net: Layers, text: Text, mask: str, positions: str) -> _Step:
    """GroupQueryAttention turns a token by the row of its tables at the token's slot in the cache.

    Providers differ in what they do with its own position_ids input. So the tables are gathered for each call, with
    the rows for `positions` at the new tokens' slots, which means the same on all of them.
    """
    g = net.graph
    total = g.op("Shape", mask, start=1)
    past = g.op("Sub", total, g.op("Shape", positions, start=1))
    by_slot = g.op("Pad", _shared_positions(net, mask, positions), g.op("Concat", past, [0], axis=0))
    angles = np.arange(text.context, dtype=np.float32)[:, None] * text.frequencies
    cos, sin = (g.op("Gather", net.precision.array(wave(angles)), by_slot) for wave in (np.cos, np.sin))
    last_slots = g.op("Expand", g.op("Sub", total, [1]), g.op("Shape", mask, end=1))
    return _Step(g.cast(last_slots, np.int32), g.cast(g.op("Squeeze", total), np.int32), cos, sin)


def _shared_positions(net: Layers, mask: str, positions: str) -> str:
    """The positions of the batch's first row. The run fails if other rows differ, or if anything is masked.

    The fused attention cannot skip padding, and would answer wrongly. ONNX has no assertion, so a fault becomes an
    index out of range, in a node whose name is the message.
    """
    g = net.graph
    first = g.op("Slice", positions, [0], [1], [0])
    differing = g.op("ReduceSum", g.op("Abs", g.op("Sub", positions, first)), keepdims=0)
    masked = g.op("Sub", g.op("Size", mask), g.op("ReduceSum", mask, keepdims=0))
    return g.op("Gather", first, g.op("Add", differing, masked), name="padded_batches_are_not_supported")


def _attend(net: Layers, text: Text, index: int, x: str, step: _Step) -> str:
    g, working = net.graph, net.precision.working
    heads = {"q": text.heads, "k": text.kv_heads, "v": text.kv_heads}
    sizes = {f"text.layers.{index}.self_attn.{part}_proj": count * text.head_size for part, count in heads.items()}
    weight = np.concatenate([net.weights.read(f"{name}.weight", size, text.width) for name, size in sizes.items()])
    qkv = net.precision.matmul(x, weight)
    if text.attention_bias:
        qkv = net.add(qkv, np.concatenate([net.weights.read(f"{name}.bias", size) for name, size in sizes.items()]))

    names = [f"{index}.key", f"{index}.value"]
    # transformers.js makes the first, empty cache from this shape, and knows the batch's axis by its name.
    shape: list[int | str] = ["batch_size", text.kv_heads, "past_sequence_length", text.head_size]
    past = [g.input(f"past_key_values.{name}", working, shape) for name in names]
    attended, *present = g.multi(
        "ms.GroupQueryAttention",
        [qkv, None, None, *past, *step],
        [0, 1, 2],
        num_heads=text.heads,
        kv_num_heads=text.kv_heads,
        do_rotary=1,
    )
    for name, value in zip(names, present, strict=True):
        g.output(
            f"present.{name}", value, working, ["batch_size", text.kv_heads, "total_sequence_length", text.head_size]
        )
    return attended


def _mlp(net: Layers, text: Text, name: str, x: str) -> str:
    g, precision, headroom = net.graph, net.precision, np.float32(net.precision.headroom)
    # Two products are as many nodes as one and a Split, and copy nothing.
    gate = net.matmul(x, f"{name}.gate_proj", text.inner, text.width)
    gate = net.activate(gate, text.activation, net.bias(f"{name}.gate_proj", text.inner, text.mlp_bias))
    up = precision.matmul(x, net.weights.read(f"{name}.up_proj.weight", text.inner, text.width) / headroom)
    if text.mlp_bias:
        up = net.add(up, net.weights.read(f"{name}.up_proj.bias", text.inner) / headroom)
    x = precision.widen(net.matmul(g.op("Mul", gate, up), f"{name}.down_proj", text.width, text.inner))
    if headroom != 1:
        x = g.op("Mul", x, np.array(headroom))
    return g.op("Add", x, net.bias(f"{name}.down_proj", text.width)) if text.mlp_bias else x


def _norm(net: Layers, text: Text, name: str, stream: str, update: str | None) -> tuple[str, str]:
    """Add `update` to the stream. Returns its RMS norm in the working type, and the new stream."""
    g, gain = net.graph, net.weights.read(f"{name}.weight", text.width)
    if update is None:
        x = g.op("SimplifiedLayerNormalization", stream, gain, axis=-1, epsilon=text.epsilon)
    else:
        x, stream = g.multi("ms.SkipSimplifiedLayerNormalization", [update, stream, gain], [0, 3], epsilon=text.epsilon)
    return net.precision.narrow(x), stream
