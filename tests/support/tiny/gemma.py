"""Gemma 3, both PaliGemmas, and two kinds of Gemma 4, with configs spelled as the published ones are.

Every window is shorter than a picture, and every soft cap and clipping bound is low enough to bite.
"""

import re

from onnx import TensorProto

from support.families import STAND_INS, token_ids
from support.stand_ins import DECODER, EMBEDDINGS, StandIn, declare, editing
from support.tiny import Tiny, write_files

SLIDING, FULL = "sliding_attention", "full_attention"
TEXT = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
SIGLIP = TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False}


def _text(ids, **settings):
    named = {f"{name}_token_id": ids[f"<{name}>"] for name in ("bos", "eos", "pad")}
    return TEXT | named | {"vocab_size": max(ids.values()) + 1} | settings


def _gemma3(folder):
    files = STAND_INS["gemma3"].files()
    ids = token_ids(files)
    files["processor_config.json"]["image_seq_length"] = 16
    files["config.json"] |= {
        "boi_token_index": ids["<start_of_image>"],
        "eoi_token_index": ids["<end_of_image>"],
        "image_token_index": ids["<image_soft_token>"],
        "mm_tokens_per_image": 16,
        "vision_config": SIGLIP | {"image_size": 40, "patch_size": 5},
        "text_config": _text(
            ids,
            model_type="gemma3_text",
            num_hidden_layers=3,
            sliding_window=12,
            sliding_window_pattern=2,
            query_pre_attn_scalar=6,
            rope_scaling={"rope_type": "linear", "factor": 8.0},
        ),
    }
    write_files(folder, files)


def _paligemma(folder, **text):
    files = STAND_INS["paligemma"].files()
    ids = token_ids(files)
    files["preprocessor_config.json"]["image_seq_length"] = 16
    files["config.json"] |= {
        "image_token_index": ids["<image>"],
        "projection_dim": TEXT["hidden_size"],
        "vision_config": SIGLIP | {"image_size": 28, "patch_size": 7},
        "text_config": _text(ids, **text),
    }
    write_files(folder, files)


def _paligemma1(folder):
    _paligemma(folder, model_type="gemma", num_hidden_layers=2, num_key_value_heads=1, hidden_act="gelu")


def _paligemma2(folder):
    caps = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 8.0}
    _paligemma(folder, model_type="gemma2", num_hidden_layers=3, sliding_window=12, query_pre_attn_scalar=12, **caps)


def _gemma4(folder, vision, **text):
    files = STAND_INS["gemma4"].files()
    ids = token_ids(files)
    files["preprocessor_config.json"]["max_soft_tokens"] = 70
    tokens = {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>", "audio": "<|audio|>", "video": "<|video|>"}
    tower = TOWER | {"num_key_value_heads": 2, "head_dim": 8, "patch_size": 2, "position_embedding_size": 256}
    text = _text(
        ids, model_type="gemma4_text", sliding_window=12, global_head_dim=32, final_logit_softcapping=8.0, **text
    )
    files["config.json"] |= {f"{name}_token_id": ids[token] for name, token in tokens.items()} | {
        "vision_config": tower | {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}} | vision,
        "text_config": text
        | {"num_hidden_layers": len(text["layer_types"]), "vocab_size_per_layer_input": text["vocab_size"]},
    }
    write_files(folder, files)


def _gemma4_small(folder):
    kinds = [SLIDING, SLIDING, FULL, SLIDING, FULL]
    shared = {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "num_key_value_heads": 1}
    _gemma4(folder, {"use_clipped_linears": True}, layer_types=kinds, hidden_size_per_layer_input=8, **shared)


def _gemma4_large(folder):
    heads = {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "use_bidirectional_attention": "vision"}
    _gemma4(folder, {"standardize": True}, layer_types=[SLIDING, FULL] * 2, hidden_size_per_layer_input=0, **heads)


def _scaled(tensors, offset=1):
    """Gemma enlarges its embeddings, and before Gemma 4 its norms store their gain less one."""
    for name, values in tensors.items():
        if "embed_tokens" in name:
            values *= 0.25
        elif re.search(r"(language_model|text_model).*norm\.weight|emb_norm", name):
            values *= 4 if name.endswith(".norm.weight") else 1
            values -= offset
        if re.search(r"[qk]_norm", name) and not offset:  # Gemma 4 does not scale its scores
            values *= 0.7
        elif name.endswith(("put_min", "put_max")):
            values *= -1.5 if name.endswith("min") else 1.2
    return tensors


def _gemma4_weights(tensors):
    return _scaled(tensors, offset=0)


def _with_logits_to_keep(folder):
    with editing(folder, "decoder_model_merged") as graph:
        declare(graph, "num_logits_to_keep", TensorProto.INT64, [])


CHECKPOINTS = {
    "gemma3": Tiny(_gemma3, _scaled),
    "paligemma": Tiny(_paligemma1, _scaled, turns=False, reuses=False),
    "paligemma2": Tiny(_paligemma2, _scaled, turns=False, reuses=False),
    "gemma4": Tiny(_gemma4_small, _gemma4_weights),
    "gemma4-both-ways": Tiny(_gemma4_large, _gemma4_weights),
}

_SQUARE = {
    "vision_encoder": ("pixel_values float32 4",),
    "embed_tokens": EMBEDDINGS,
    "decoder_model_merged": (*DECODER, "position_ids int64 2"),
}
PUBLISHED = {
    "gemma3": StandIn("gemma3", _SQUARE, case="two pictures"),
    "paligemma2": StandIn("paligemma2", _SQUARE),
    "gemma4": StandIn(
        "gemma4",
        {
            "vision_encoder": ("pixel_values float32 3", "pixel_position_ids int64 3"),
            "audio_encoder": ("input_features float32 3",),
            "embed_tokens": EMBEDDINGS,
            "decoder_model_merged": (
                *DECODER,
                "per_layer_inputs float32 4",
                "position_ids int64 2",
                "num_logits_to_keep int64 0",
            ),
        },
        _with_logits_to_keep,
        case="two pictures",
    ),
}
