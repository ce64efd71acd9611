"""LFM2-VL, spelled as the published config is. Its table of positions is both enlarged and shrunk."""

import numpy as np
from onnx import helper, numpy_helper

from support.families import STAND_INS, token_ids
from support.stand_ins import DECODER, EMBEDDINGS, StandIn, editing, rename
from support.tiny import Tiny, write_files

TAPS = 3


def _write(folder):
    files = STAND_INS["lfm2"].files()
    ids = token_ids(files)
    files["preprocessor_config.json"] |= {"tile_size": 24, "max_image_tokens": 8, "max_tiles": 6}
    files["config.json"] |= {
        "image_token_id": ids["<image>"],
        "projector_hidden_size": 48,
        "text_config": {
            "model_type": "lfm2",
            "vocab_size": max(ids.values()) + 1,
            "hidden_size": 64,
            "block_ff_dim": 130,
            "block_multiple_of": 32,
            "num_hidden_layers": 4,
            "layer_types": ["conv", "conv", "full_attention", "conv"],
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "conv_L_cache": TAPS,
            "conv_bias": True,
            "rope_theta": 1000.0,
            "eos_token_id": ids["<|im_end|>"],
        },
        "vision_config": {
            "model_type": "siglip2_vision_model",
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_patches": 25,
            "patch_size": 4,
            "vision_use_head": False,
        },
    }
    write_files(folder, files)


def _channels_first_state(folder):
    """Published decoders keep each convolution's whole window, with the channels first."""
    with editing(folder, "decoder_model_merged") as graph:
        constants = {"one": [1], "two": [2], "all": [TAPS], "oldest": [0, 0, 1, 0, 0, 0]}
        graph.initializer.extend(numpy_helper.from_array(np.array(v, np.int64), name) for name, v in constants.items())
        for port in (port for port in (*graph.input, *graph.output) if "_conv." in port.name):
            name, kind = port.name, port.type.tensor_type
            rename(graph, name, f"{name}/ours")
            port.CopyFrom(
                helper.make_tensor_value_info(name, kind.elem_type, ["batch_size", kind.shape.dim[2].dim_value, TAPS])
            )
            if name.startswith("past"):
                graph.node.insert(0, helper.make_node("Transpose", [f"{name}/cut"], [f"{name}/ours"], perm=[0, 2, 1]))
                graph.node.insert(0, helper.make_node("Slice", [name, "one", "all", "two"], [f"{name}/cut"]))
            else:
                graph.node.append(helper.make_node("Transpose", [f"{name}/ours"], [f"{name}/cut"], perm=[0, 2, 1]))
                graph.node.append(helper.make_node("Pad", [f"{name}/cut", "oldest"], [name]))


CHECKPOINTS = {"lfm2": Tiny(_write)}
PUBLISHED = {
    "lfm2": StandIn(
        "lfm2",
        {
            "vision_encoder": ("pixel_values float32 3", "pixel_attention_mask int64 2", "spatial_shapes int64 2"),
            "embed_tokens": EMBEDDINGS,
            "decoder_model_merged": (*DECODER, "position_ids int64 2", "past_conv.* float32 3"),
        },
        _channels_first_state,
    )
}
