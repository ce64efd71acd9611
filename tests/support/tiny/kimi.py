"""Kimi-K2.5's vision tower and projector, spelled as Moonshot's checkpoint spells them."""

import numpy as np
from safetensors.numpy import save_file

from support.conversations import image, noise, parts_of, user
from support.families import STAND_INS
from support.family_references import kimi_chunks
from support.tiny import Tiny, random_weight, write_files

WIDTH, INNER, LAYERS, HEADS, TABLE, TEXT = 48, 80, 2, 2, 6, 40
VISION = {
    "init_pos_emb_height": TABLE,
    "init_pos_emb_width": TABLE,
    "init_pos_emb_time": 4,
    "merge_kernel_size": [2, 2],
    "mm_hidden_size": WIDTH,
    "patch_size": 14,
    "projector_ln_eps": 0.01,
    "text_hidden_size": TEXT,
    "vt_hidden_size": WIDTH,
    "vt_intermediate_size": INNER,
    "vt_num_attention_heads": HEADS,
    "vt_num_hidden_layers": LAYERS,
}


def weights():
    block = {"norm0": [WIDTH], "norm1": [WIDTH], "wqkv": [3 * WIDTH, WIDTH], "wo": [WIDTH, WIDTH]}
    block |= {"mlp.fc0": [INNER, WIDTH], "mlp.fc1": [WIDTH, INNER]}
    layers = {f"vision_tower.encoder.blocks.{n}.{name}": shape for n in range(LAYERS) for name, shape in block.items()}
    layers |= {
        "vision_tower.patch_embed.proj": [WIDTH, 3, 14, 14],
        "vision_tower.encoder.final_layernorm": [WIDTH],
        "mm_projector.pre_norm": [WIDTH],
        "mm_projector.proj.0": [4 * WIDTH, 4 * WIDTH],
        "mm_projector.proj.2": [TEXT, 4 * WIDTH],
    }
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes["vision_tower.patch_embed.pos_emb.weight"] = [TABLE, TABLE, WIDTH]
    return {name: random_weight(name, shape) for name, shape in shapes.items()}


def write(folder):
    text = {"hidden_size": TEXT, "max_position_embeddings": 4096, "quantization_config": {"format": "pack-quantized"}}
    config = {"model_type": "kimi_k25", "text_config": text, "vision_config": VISION}
    write_files(folder, STAND_INS["kimi"].files() | {"config.json": config})
    save_file(weights(), folder / "model.safetensors")


def chunk_features(folder, chunks):
    """transformers renames Moonshot's tensors by itself, but wants the sizes under names of its own."""
    import torch
    from transformers import Kimi_K25Config, Kimi_K25ForConditionalGeneration

    vision = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS}
    vision |= {"num_attention_heads": HEADS, "pos_emb_height": TABLE, "pos_emb_width": TABLE}
    config = Kimi_K25Config(
        vision_config=vision,
        text_config={"hidden_size": TEXT, "num_hidden_layers": 0, "vocab_size": 8},
        projection_hidden_size=WIDTH,
        projection_layer_norm_eps=VISION["projector_ln_eps"],
    )
    model, report = Kimi_K25ForConditionalGeneration.from_pretrained(folder, config=config, output_loading_info=True)
    assert not report["unexpected_keys"], report
    assert not [name for name in report["missing_keys"] if "vision" in name or "projector" in name], report
    inputs = {name: torch.as_tensor(value) for name, value in kimi_chunks(folder, [], chunks).items()}
    with torch.no_grad():
        return np.concatenate(model.model.get_image_features(inputs["pixel_values"], inputs["grid_thws"]).pooler_output)


def features(folder, messages):
    return chunk_features(folder, [part["image"] for part in parts_of(messages, "image")])


# The table of positions is enlarged and shrunk for the usual pictures, and taken as it is for the first of these.
SIZES = {"the table's size and the least": [user(image(noise(84, 84)), image(noise(9, 9)))]}
CHECKPOINTS = {"kimi": Tiny(write, turns=False, chats=SIZES | {"edited turn": None}, features=features)}
