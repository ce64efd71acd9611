"""The vision_encoder graph: tiles in, rows for the decoder out."""

import numpy as np

from inlaid.export.layers import Layers
from inlaid.export.settings import Idefics3, Llava, Network, Tower


def vision_encoder(net: Layers, network: Network) -> None:
    features, rows = _idefics3(net, network) if isinstance(network, Idefics3) else _llava(net, network)
    net.graph.output("image_features", net.precision.widen(features), np.float32, ["tiles", rows, network.text.width])


def _idefics3(net: Layers, network: Idefics3) -> tuple[str, int]:
    g, tower, shuffle = net.graph, network.tower, network.shuffle
    frames = g.input("pixel_values", np.float32, ["batch_size", "frames", 3, tower.tile, tower.tile])
    # Not read: the processor fills every real tile, and a mask would rule out the fast attention kernels.
    g.input("pixel_attention_mask", np.bool_, ["batch_size", "frames", tower.tile, tower.tile])

    positions = net.weights.read("vision.embeddings.position_embedding.weight", tower.side**2, tower.width)
    positions += net.weights.read("vision.embeddings.patch_embedding.bias", tower.width)
    stream = g.op("Add", _embed_patches(net, tower, _real_tiles(net, tower, frames)), positions)
    for index in range(tower.layers):
        stream = _layer(net, tower, index, stream)
    x = _norm(net, tower, "vision.post_layernorm", stream)

    # Pixel shuffle: each square of patches becomes one row.
    side, width = tower.side // shuffle, tower.width * shuffle**2
    x = g.op("Reshape", net.precision.narrow(x), [-1, shuffle, side, shuffle * tower.width])
    x = g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 1, 3]), [-1, side**2, width])
    net.precision.tokens_changed()
    return net.matmul(x, "projector.proj", network.text.width, width), side**2


def _llava(net: Layers, network: Llava) -> tuple[str, int]:
    g, tower, width = net.graph, network.tower, network.text.width
    tiles = g.input("pixel_values", np.float32, ["tiles", 3, tower.tile, tower.tile])

    # The class token is a row of zeros put in front, with its embedding folded into its position's.
    rows = tower.side**2 + 1
    positions = net.weights.read("vision.embeddings.position_embedding.weight", rows, tower.width)
    positions[0] += net.weights.read("vision.embeddings.class_embedding", tower.width)
    x = g.op("Add", g.op("Pad", _embed_patches(net, tower, tiles), [0, 1, 0, 0, 0, 0]), positions)
    states = [_norm(net, tower, "vision.pre_layrnorm", x)]  # the checkpoint's spelling
    for index in range(max(network.depths)):
        states.append(_layer(net, tower, index, states[-1]))

    chosen = [states[depth] for depth in network.depths]
    x = g.op("Concat", *chosen, axis=2) if len(chosen) > 1 else chosen[0]
    if not network.keep_class_token:
        x, rows = g.op("Slice", x, [1], [rows], [1]), rows - 1
        net.precision.tokens_changed()
    x = net.matmul(net.precision.narrow(x), "projector.linear_1", width, tower.width * len(chosen))
    x = net.activate(x, network.activation, net.bias("projector.linear_1", width, network.bias))
    x = net.matmul(x, "projector.linear_2", width, width)
    return net.add(x, net.bias("projector.linear_2", width, network.bias)), rows


def _real_tiles(net: Layers, tower: Tower, frames: str) -> str:
    """Drop the all-zero frames that pad a batch."""
    g = net.graph
    tiles = g.op("Reshape", frames, [-1, 3, tower.tile, tower.tile])
    real = g.op("NonZero", g.op("ReduceL1", tiles, [1, 2, 3], keepdims=0))
    return g.op("Gather", tiles, g.op("Reshape", real, [-1]))


def _embed_patches(net: Layers, tower: Tower, tiles: str) -> str:
    """The patch convolution as a matrix product. It is small and sensitive, so it is float32 in every precision."""
    g, side, patch = net.graph, tower.side, tower.patch
    if side * patch < tower.tile:
        tiles = g.op("Slice", tiles, [0, 0], [side * patch] * 2, [2, 3])
    x = g.op("Transpose", g.op("Reshape", tiles, [-1, 3, side, patch, side, patch]), perm=[0, 2, 4, 1, 3, 5])
    weight = net.weights.read("vision.embeddings.patch_embedding.weight", tower.width, 3, patch, patch)
    return g.op("MatMul", g.op("Reshape", x, [-1, side**2, 3 * patch**2]), weight.reshape(tower.width, -1).T)


def _layer(net: Layers, tower: Tower, index: int, stream: str) -> str:
    precision, name, width = net.precision, f"vision.encoder.layers.{index}", tower.width

    x = precision.narrow(_norm(net, tower, f"{name}.layer_norm1", stream))
    # Three products, because the CPU's attention kernel takes no packed input and splitting one would copy it.
    parts = [f"{name}.self_attn.{part}_proj" for part in "qkv"]
    qkv = [net.matmul(x, part, width, width) for part in parts]
    bias = np.concatenate([net.weights.read(f"{part}.bias", width) for part in parts])
    x = net.graph.op("ms.MultiHeadAttention", *qkv, precision.array(bias), num_heads=tower.heads)
    stream = _add_linear(net, tower, f"{name}.self_attn.out_proj", stream, x, width)

    x = precision.narrow(_norm(net, tower, f"{name}.layer_norm2", stream))
    x = net.matmul(x, f"{name}.mlp.fc1", tower.inner, width)
    x = net.activate(x, tower.activation, net.bias(f"{name}.mlp.fc1", tower.inner))
    return _add_linear(net, tower, f"{name}.mlp.fc2", stream, x, tower.inner)


def _norm(net: Layers, tower: Tower, name: str, stream: str) -> str:
    gain, shift = net.weights.read(f"{name}.weight", tower.width), net.bias(name, tower.width)
    return net.graph.op("LayerNormalization", stream, gain, shift, epsilon=tower.epsilon)


def _add_linear(net: Layers, tower: Tower, name: str, stream: str, x: str, inputs: int) -> str:
    """The stream plus a linear layer of `x`.

    The bias goes last. That keeps ONNX Runtime from fusing these sums and the next norm into SkipLayerNormalization,
    which on a CPU takes five times as long.
    """
    update = net.precision.widen(net.matmul(x, name, tower.width, inputs))
    return net.graph.op("Add", net.graph.op("Add", update, stream), net.bias(name, tower.width))
