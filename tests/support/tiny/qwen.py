"""The Qwen models, with configs and weight names as they are published."""

import re

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support.families import STAND_INS
from support.stand_ins import DECODER, EMBEDDINGS, StandIn, declare, editing, rename
from support.tiny import Tiny, write_files

WIDTH = 64
TEXT = {
    "hidden_size": WIDTH,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
}
QWEN2 = TEXT | {"rope_theta": 100.0, "rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}}
QWEN3 = TEXT | {
    "model_type": "qwen3_vl_text",
    "num_hidden_layers": 3,
    "head_dim": 32,
    "rope_theta": 100,
    "rope_scaling": {"mrope_interleaved": True, "mrope_section": [8, 4, 4], "rope_type": "default"},
}
QWEN3_5 = TEXT | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 16,
    "linear_num_value_heads": 4,
    "linear_value_head_dim": 24,
    "rope_parameters": {"mrope_section": [3, 3, 2], "rope_type": "default", "rope_theta": 100}
    | {"mrope_interleaved": True, "partial_rotary_factor": 0.5},
}
TOWER = {"depth": 3, "num_heads": 2, "hidden_size": 32, "intermediate_size": 44, "out_hidden_size": WIDTH}
LEARNED = TOWER | {"patch_size": 16, "num_position_embeddings": 25}


def _writer(stand_in, text, vision, **more):
    def write(folder):
        files = STAND_INS[stand_in].files()
        ids = {token["content"]: int(n) for n, token in files["tokenizer_config.json"]["added_tokens_decoder"].items()}
        marks = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
        config = {f"{role}_token_id": ids[f"<|{mark}|>"] for role, mark in marks.items()} | more
        sized = text | {"vocab_size": max(ids.values()) + 1, "bos_token_id": None, "eos_token_id": ids["<|im_end|>"]}
        config |= {"text_config": sized} if "model_type" in text else sized
        config |= {"model_type": files["config.json"]["model_type"], "vision_config": vision}
        write_files(folder, files | {"config.json": config})

    return write


def _qwen3_5_weights(tensors):
    for name, values in tensors.items():
        if re.search(r"language_model.*(layernorm|[qk]_norm|model\.norm)\.weight", name):
            values -= 1  # these gains are stored less one
        elif name.endswith("A_log"):  # heads forget at rates from slow to fast
            values += np.linspace(-6, -1, len(values), dtype=np.float32)
        elif name.endswith(
            "out_proj.weight"
        ):  # These layers magnify rounding, since they normalise sums that may cancel.
            values /= 4
    return tensors | {"mtp.fc.weight": np.ones((WIDTH, 2 * WIDTH), np.float32)}


CHECKPOINTS = {
    "qwen2-vl": Tiny(
        _writer("qwen2", QWEN2, {"depth": 2, "num_heads": 2, "embed_dim": 32, "mlp_ratio": 2, "hidden_size": WIDTH}),
        video=True,
    ),
    "qwen2.5-vl": Tiny(
        _writer("qwen2.5", QWEN2, TOWER | {"window_size": 56, "fullatt_block_indexes": [1], "tokens_per_second": 2}),
        video=True,
    ),
    "qwen3-vl": Tiny(
        _writer("qwen3", QWEN3, LEARNED | {"deepstack_visual_indexes": [0, 1]}, tie_word_embeddings=True), video=True
    ),
    "qwen3.5": Tiny(_writer("qwen3.5", QWEN3_5, LEARNED), _qwen3_5_weights, video=True),
}


def _adapt(graph, name, operator, *operands, shape):
    """Give a port another shape, with an operator between it and the rest of the graph."""
    port = next(port for port in (*graph.input, *graph.output) if port.name == name)
    rename(graph, name, inner := f"{name}.inner")
    port.CopyFrom(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    constants = [numpy_helper.from_array(np.array(values), f"{name}.{n}") for n, values in enumerate(operands)]
    graph.initializer.extend(constants)
    source, target, place = (name, inner, 0) if port in graph.input else (inner, name, len(graph.node))
    graph.node.insert(place, helper.make_node(operator, [source, *(each.name for each in constants)], [target]))


def _without_deepstack(folder):
    tokens = ["batch_size", "sequence_length", WIDTH]
    with editing(folder, "vision_encoder") as graph:
        _adapt(graph, "image_features", "Slice", [0], [WIDTH], [-1], shape=["tokens", WIDTH])
    with editing(folder, "embed_tokens") as graph:
        _adapt(graph, "inputs_embeds", "Slice", [0], [WIDTH], [-1], shape=tokens)
    with editing(folder, "decoder_model_merged") as graph:
        _adapt(graph, "inputs_embeds", "Pad", [0, 0, 0, 0, 0, 2 * WIDTH], shape=tokens)


def _with_whole_kernels(folder):
    """The published convolution state has one input more than the next token needs."""
    with editing(folder, "decoder_model_merged") as graph:
        declare(graph, "num_logits_to_keep", TensorProto.INT64, [])
        for name in [port.name for port in graph.input if port.name.startswith("past_conv")]:
            shape = ["batch_size", 160, 4]
            _adapt(graph, name, "Slice", [1], [4], [-1], shape=shape)
            _adapt(graph, name.replace("past", "present"), "Pad", [0, 0, 1, 0, 0, 0], shape=shape)


def _signature(grid, *more):
    return {
        "vision_encoder": ("pixel_values float32 2", f"{grid} int64 2"),
        "embed_tokens": EMBEDDINGS,
        "decoder_model_merged": (*DECODER, "position_ids int64 3", *more),
    }


_HYBRID = ("past_conv.* float32 3", "past_recurrent.* float32 4", "num_logits_to_keep int64 0")
# Two pictures of different sizes, which transformers.js encodes in one run and Inlaid in two.
PUBLISHED = {
    "qwen2-vl": StandIn("qwen2-vl", _signature("grid_thw"), case="two pictures"),
    "qwen2.5-vl": StandIn("qwen2.5-vl", _signature("image_grid_thw"), case="two pictures"),
    "qwen3-vl": StandIn("qwen3-vl", _signature("image_grid_thw"), _without_deepstack, exact=False),
    "qwen3.5": StandIn("qwen3.5", _signature("image_grid_thw", *_HYBRID), _with_whole_kernels, case="two pictures"),
}
