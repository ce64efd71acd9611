import re

import numpy as np

from support.conversations import image, user
from support.families import STAND_INS
from support.stand_ins import EMBEDDINGS, StandIn
from support.tiny import TALL, WIDE, Tiny, write_files

BOS, PAD, EOS, IMAGE, VOCABULARY = 1500, 1501, 1502, 1505, 1507
TOKENS = {"bos_token_id": BOS, "pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": EOS}
GENERATION = TOKENS | {"forced_bos_token_id": BOS, "no_repeat_ngram_size": 3, "num_beams": 3, "early_stopping": True}
TEXT = {"vocab_size": VOCABULARY, "d_model": 48, "max_position_embeddings": 96, "scale_embedding": False}
TEXT |= {"encoder_layers": 2, "encoder_attention_heads": 3, "encoder_ffn_dim": 64}
TEXT |= {"decoder_layers": 2, "decoder_attention_heads": 3, "decoder_ffn_dim": 80}
# The stages have 20×28, 10×14, 5×7 and 3×4 cells, so all but the first pad their windows.
WIDTHS = [16, 32, 48, 64]
VISION = {"depths": [1, 1, 2, 1], "num_heads": [2, 2, 3, 4], "num_groups": [2, 4, 2, 8], "window_size": 4}
VISION |= {"projection_dim": 48}


def _files():
    files = STAND_INS["florence2"].files()
    files["preprocessor_config.json"] |= {"size": {"height": 80, "width": 112}, "image_seq_length": 13}
    return files


def _write(folder):
    vision = VISION | {"embed_dim": WIDTHS, "max_position_embeddings": 6, "max_temporal_embeddings": 5}
    text = TEXT | TOKENS | {"model_type": "bart"}
    config = {"model_type": "florence2", "image_token_id": IMAGE, "text_config": text, "vision_config": vision}
    write_files(folder, _files() | {"config.json": config, "generation_config.json": GENERATION})


def _write_microsofts(folder):
    """Its vocabulary has no image token, and its settings for generation are among the language model's."""
    files = _files()
    del files["processor_config.json"]
    files["tokenizer.json"] = files["tokenizer.json"].replace(b"<image>", b"<unused>")
    vision = VISION | {
        "model_type": "davit",
        "dim_embed": WIDTHS,
        "image_pos_embed": {"type": "learned_abs_2d", "max_pos_embeddings": 6},
        "visual_temporal_embedding": {"type": "COSINE", "max_temporal_embeddings": 5},
        "image_feature_source": ["spatial_avg_pool", "temporal_avg_pool"],
    }
    config = {"model_type": "florence2", "is_encoder_decoder": True, "text_config": TEXT | GENERATION}
    files |= {"config.json": config | {"vision_config": vision}, "tokenizer_config.json": {"model_max_length": 96}}
    write_files(folder, files)


def _sharpened(tensors):
    """The cross-attention has the say, since a reply that ignores the encoder would test little."""
    louder = ("encoder_attn.q_proj.weight", "encoder_attn.out_proj.weight")
    return {name: value * (2 if name.endswith(louder) else 1) for name, value in tensors.items()}


_MICROSOFTS = {
    r"^model\.": "",
    r"^language_model\.": "language_model.model.",
    r"^multi_modal_projector\.": "",
    "image_position_embed": "image_pos_embed",
    r"(convs\.\d)\.conv": r"\1.proj",
    r"(block\.conv\d)": r"\1.fn.dw",
    r"_attn\.(qkv|proj)": r"_attn.fn.\1",
    r"spatial_block\.norm1": "spatial_block.window_attn.norm",
    r"channel_block\.norm1": "channel_block.channel_attn.norm",
    r"ffn\.": "ffn.fn.net.",
    "norm2": "ffn.norm",
}


def microsofts_name(name):
    for pattern, replacement in _MICROSOFTS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _as_microsofts(tensors):
    tensors = {microsofts_name(name): value for name, value in tensors.items()}
    tensors["image_projection"] = tensors.pop("image_projection.weight").T
    copies = ("lm_head", "model.encoder.embed_tokens", "model.decoder.embed_tokens")
    tensors |= {f"language_model.{name}.weight": tensors["language_model.model.shared.weight"] for name in copies}
    return tensors | {"language_model.final_logits_bias": np.zeros((1, VOCABULARY), np.float32)}


_CHATS = {
    "one picture": [user(image(WIDE), "<OD>")],
    "edited turn": [user(image(WIDE), "<CAPTION>")],
    "a region": [user(image(TALL), "<REGION_TO_CATEGORY><loc_1><loc_1><loc_1><loc_1>")],
}
_FLORENCE = Tiny(_write, _sharpened, turns=False, images=1, reuses=False, chats=_CHATS)
CHECKPOINTS = {
    "florence2": _FLORENCE,
    "florence2-microsoft": _FLORENCE._replace(write=_write_microsofts, weights=_as_microsofts, like="florence2"),
}
PUBLISHED = {
    "florence2": StandIn(
        "florence2-microsoft",
        {
            "vision_encoder": ("pixel_values float32 4",),
            "embed_tokens": EMBEDDINGS,
            "encoder_model": ("inputs_embeds float32 3", "attention_mask int64 2"),
            "decoder_model_merged": (
                *("inputs_embeds float32 3", "encoder_hidden_states float32 3"),
                *("encoder_attention_mask int64 2", "use_cache_branch bool 1"),
                *(
                    f"past_key_values.*.{side}coder.{part} float32 4"
                    for side in ("en", "de")
                    for part in ("key", "value")
                ),
            ),
        },
        # Inlaid embeds the picture's places too, and writes over them. transformers.js joins the features on.
        unlike=("input_ids",),
    )
}
