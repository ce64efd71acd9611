import json
import re

import numpy as np
from onnx import TensorProto

from inlaid.export.architectures import janus
from support.checkpoints import TEXT
from support.families import JANUS_BOS, JANUS_EOS, JANUS_MARKS, JANUS_PAD, STAND_INS
from support.stand_ins import DECODER, StandIn, declare, editing
from support.tiny import Tiny, write_files

VISION = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
VQ = {"latent_channels": 16, "base_channels": 32, "channel_multiplier": [1, 1, 2], "num_res_blocks": 1}
CODES, CODE_SIZE, WIDTH = 96, 8, TEXT["hidden_size"]
# DeepSeek's configs name these parts, and the real ones are far from tiny.
janus.TOWERS["siglip_tiny"], janus.VQGANS["VQ-tiny"] = VISION, VQ


def _files(stand_in, **pixels):
    files = STAND_INS[stand_in].files()
    files["preprocessor_config.json"] |= pixels
    files["processor_config.json"] |= {"num_image_tokens": 16}
    ids = {token["content"]: token["id"] for token in json.loads(files["tokenizer.json"])["added_tokens"]}
    roles = {"bos_token_id": ids[JANUS_BOS], "eos_token_id": ids[JANUS_EOS], "pad_token_id": ids[JANUS_PAD]}
    return files, ids, roles, TEXT | roles | {"vocab_size": max(ids.values()) + 1}


def _transformers(folder):
    files, ids, roles, text = _files("janus-hf", size={"height": 32, "width": 32})
    widths = {"projection_dim": WIDTH, "image_token_embed_dim": WIDTH}
    files["config.json"] |= {
        "image_token_id": ids[JANUS_MARKS[0]],
        "tie_word_embeddings": False,
        "text_config": text,
        "vision_config": VISION | {"projection_dim": WIDTH, "num_image_tokens": 16},
        "vq_config": VQ | widths | {"num_embeddings": CODES, "embed_dim": CODE_SIZE},
    }
    files["generation_config.json"] = roles | {"generation_kwargs": {"boi_token_id": ids[JANUS_MARKS[1]]}}
    write_files(folder, files)


def _deepseek(folder):
    files, _, _, text = _files("janus-pro", image_size=32)
    aligner = {"cls": "MlpProjector", "params": {"depth": 2, "n_embed": WIDTH, "projector_type": "mlp_gelu"}}
    files["config.json"] |= {
        "language_config": text,
        "vision_config": {"params": {"model_name": "siglip_tiny", "image_size": 32, "select_layer": -1}},
        "gen_vision_config": {"cls": "VQ-tiny", "params": {"image_token_size": CODES, "n_embed": CODE_SIZE}},
        "aligner_config": aligner,
        "gen_aligner_config": aligner,
    }
    write_files(folder, files)


# The attribute names of DeepSeek's modules, for transformers'.
_DEEPSEEK_NAMES = [
    (r"^(model\.)?language_model\.(model\.)?", "language_model.model."),
    (r"^lm_head", "language_model.lm_head"),
    (r"^model\.", ""),
    (r"^vision_model\.embeddings\.position_embedding\.weight", "vision_model.pos_embed"),
    (r"^vision_model\.embeddings\.patch_embedding", "vision_model.patch_embed.proj"),
    (r"^vision_model\.post_layernorm", "vision_model.norm"),
    (r"^vision_model\.encoder\.layers(\.\d+)\.self_attn", r"vision_model.blocks\1.attn"),
    (r"^vision_model\.encoder\.layers", "vision_model.blocks"),
    (r"^vision_model", "vision_model.vision_tower"),
    (r"projection_layer", "proj"),
    (r"\.layer_norm", ".norm"),
    (r"^vqmodel", "gen_vision_model"),
    (r"\.(up|down)\.(\d+)\.block", r".conv_blocks.\2.res"),
    (r"\.(up|down)\.", ".conv_blocks."),
    (r"mid\.block_1", "mid.0"),
    (r"mid\.attn_1", "mid.1"),
    (r"mid\.block_2", "mid.2"),
    (r"aligner\.fc1", "aligner.layers.0"),
    (r"aligner\.hidden_layers\.0", "aligner.layers.2"),
    (r"generation_head\.proj_out", "gen_head.output_mlp_projector"),
    (r"generation_embeddings", "gen_embed"),
    (r"generation_", "gen_"),
]


def as_deepseek(tensors):
    renamed, tower = {}, "vision_model.vision_tower"
    for name, value in tensors.items():
        for old, new in _DEEPSEEK_NAMES:
            name = re.sub(old, new, name)
        renamed[name] = value
    for name in [name for name in renamed if ".attn.q_proj." in name]:
        parts = [renamed.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        renamed[name.replace("q_proj", "qkv")] = np.concatenate(parts)
    return renamed | {
        f"{tower}.pos_embed": renamed[f"{tower}.pos_embed"][None],
        f"{tower}.attn_pool.latent": np.zeros((1, 1, 32), np.float32),
        "gen_vision_model.quantize.codebook_used": np.zeros(64, np.float32),
    }


CHECKPOINTS = {"janus": Tiny(_transformers), "janus-deepseek": Tiny(_deepseek, as_deepseek, like="janus")}


def _with_positions(folder):
    with editing(folder, "language_model") as graph:
        declare(graph, "position_ids", TensorProto.INT64, ["batch", "new"])


_SIGNATURE = {
    "prepare_inputs_embeds": (
        "input_ids int64 2",
        "pixel_values float32 5",
        "images_seq_mask bool 2",
        "images_emb_mask bool 3",
    ),
    "language_model": (*DECODER, "position_ids int64 2"),
    "lm_head": ("hidden_states float32 3",),
    "gen_head": ("hidden_states float32 3",),
    "gen_img_embeds": ("image_ids int64 2",),
    "image_decode": ("generated_tokens int64 2",),
}
PUBLISHED = {
    "janus": StandIn(
        "janus-deepseek",
        _SIGNATURE,
        _with_positions,
        model_class="MultiModalityCausalLM",
        # Inlaid encodes a picture in a run of its own, so that it can keep the features.
        unlike=("input_ids", "images_seq_mask"),
    )
}
