"""Complete, tiny checkpoints with random weights. transformers loads them, and so does the exporter.

Keyword arguments change config.json (`text_config` and `vision_config` are merged), and the weights follow.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

TEXT = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}
VISION = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n"), ("i", "s"), ("Ġ", "a"), ("e", "r"), ("Ċ", "Ċ")]

PARTS = (
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}"
    "{% endfor %}{% endif %}"
)
SMOLVLM_TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
    "{{ ' ' if turn.content is string or turn.content[0].type != 'image' else '' }}"
    + PARTS
    + "{{ '<end_of_utterance>\\n' }}{% endfor %}{{ 'Assistant:' if add_generation_prompt else '' }}"
)
LLAVA_TEMPLATE = (
    "{% for turn in messages %}{{ '' if turn.role == 'system' else turn.role.upper() ~ ': ' }}"
    "{% if turn.content is string %}{{ turn.content ~ ' ' }}{% else %}"
    "{% for part in turn.content if part.type == 'image' %}{{ '<image>\\n' }}{% endfor %}"
    "{% for part in turn.content if part.type == 'text' %}{{ part.text ~ ' ' }}{% endfor %}"
    "{% endif %}{% endfor %}{{ 'ASSISTANT:' if add_generation_prompt else '' }}"
)


def tiny_smolvlm(folder, seed=0, **changes) -> Path:
    """Tiles of 64 pixels and 4 tokens, at most 2×2 of them and an overview."""
    folder = Path(folder)
    roles = {"bos_token": "<|im_start|>", "eos_token": "<end_of_utterance>", "pad_token": "<|im_end|>"}
    grid = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    markers = ["<global-img>", *grid, "<fake_token_around_image>", "<image>"]
    ids = _write_tokenizer(folder, roles | {"unk_token": "<|endoftext|>"}, markers, "Idefics3Processor", add_bos=False)
    config = {
        "architectures": ["Idefics3ForConditionalGeneration"],
        "model_type": "idefics3",
        "image_token_id": ids["<image>"],
        "pad_token_id": ids["<|im_end|>"],
        "scale_factor": 2,
        "text_config": TEXT | {"vocab_size": len(ids), "rope_theta": 100000, "pad_token_id": ids["<|im_end|>"]},
        "vision_config": VISION | {"num_hidden_layers": 2, "image_size": 64, "patch_size": 16},
    }
    config = _write_config(folder, config, changes)
    text, vision = config["text_config"], config["vision_config"]
    side = vision["image_size"] // vision["patch_size"]

    weights = _Weights(seed)
    weights.decoder(config, "model.text_model", "lm_head")
    weights.tower(vision, "model.vision_model", positions=side**2)
    weights.noise("model.vision_model.embeddings.patch_embedding.bias", 0.1, vision["hidden_size"])
    shuffled = vision["hidden_size"] * config["scale_factor"] ** 2
    weights.linear("model.connector.modality_projection.proj", text["hidden_size"], shuffled, bias=False)
    weights.save(folder)

    pixels = {
        "image_processor_type": "Idefics3ImageProcessor",
        "do_image_splitting": True,
        "do_pad": True,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "max_image_size": {"longest_edge": vision["image_size"]},
        "size": {"longest_edge": 2 * vision["image_size"]},
        "resample": 1,
    }
    processor = {"image_seq_len": (side // config["scale_factor"]) ** 2}
    return _write_processor(folder, "Idefics3Processor", pixels, processor, SMOLVLM_TEMPLATE)


def tiny_llava(folder, seed=0, **changes) -> Path:
    """One crop of 56 pixels and 16 tokens."""
    folder = Path(folder)
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    ids = _write_tokenizer(folder, roles, ["<image>"], "LlavaProcessor", add_bos=True)
    config = {
        "architectures": ["LlavaForConditionalGeneration"],
        "model_type": "llava",
        "image_token_index": ids["<image>"],
        "image_seq_length": 16,
        "pad_token_id": ids["<pad>"],
        "vision_feature_layer": -2,
        "vision_feature_select_strategy": "default",
        "text_config": TEXT | {"vocab_size": len(ids)},
        "vision_config": VISION
        | {"model_type": "clip_vision_model", "num_hidden_layers": 3, "image_size": 56, "patch_size": 14},
    }
    config = _write_config(folder, config, changes)
    vision, width, tower = config["vision_config"], config["text_config"]["hidden_size"], "vision_tower.vision_model"
    size, bias = vision["image_size"], config.get("multimodal_projector_bias", True)

    weights = _Weights(seed)
    weights.decoder(config, "language_model.model", "language_model.lm_head")
    weights.tower(vision, tower, positions=(size // vision["patch_size"]) ** 2 + 1)
    weights.noise(f"{tower}.embeddings.class_embedding", 1, vision["hidden_size"])
    weights.norm(f"{tower}.pre_layrnorm", vision["hidden_size"])
    features = vision["hidden_size"] * np.size(config["vision_feature_layer"])
    weights.linear("multi_modal_projector.linear_1", width, features, bias)
    weights.linear("multi_modal_projector.linear_2", width, width, bias)
    weights.save(folder)

    pixels = {
        "image_processor_type": "CLIPImageProcessor",
        "do_center_crop": True,
        "crop_size": {"height": size, "width": size},
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
        "size": {"shortest_edge": size},
        "resample": 3,
    }
    processor = {
        "image_token": "<image>",
        "num_additional_image_tokens": 1,
        "patch_size": vision["patch_size"],
        "vision_feature_select_strategy": config["vision_feature_select_strategy"],
    }
    return _write_processor(folder, "LlavaProcessor", pixels, processor, LLAVA_TEMPLATE)


class _Weights:
    """Each product keeps its input's scale, so every layer, and the picture, has a say in the next token."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.tensors = {}

    def noise(self, name, scale, *shape, mean=0):
        self.tensors[name] = self.random.normal(mean, scale, shape).astype(np.float32)

    def linear(self, name, outputs, inputs, bias=True):
        self.noise(f"{name}.weight", inputs**-0.5, outputs, inputs)
        if bias:
            self.noise(f"{name}.bias", 0.1, outputs)

    def norm(self, name, width, bias=True):
        self.noise(f"{name}.weight", 0.1, width, mean=1)
        if bias:
            self.noise(f"{name}.bias", 0.1, width)

    def tower(self, vision, prefix, positions):
        width, inner, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
        self.noise(f"{prefix}.embeddings.patch_embedding.weight", 2 / patch, width, 3, patch, patch)
        self.noise(f"{prefix}.embeddings.position_embedding.weight", 0.3, positions, width)
        for index in range(vision["num_hidden_layers"]):
            layer = f"{prefix}.encoder.layers.{index}"
            for part in ("q", "k", "v", "out"):
                self.linear(f"{layer}.self_attn.{part}_proj", width, width)
            self.linear(f"{layer}.mlp.fc1", inner, width)
            self.linear(f"{layer}.mlp.fc2", width, inner)
            self.norm(f"{layer}.layer_norm1", width)
            self.norm(f"{layer}.layer_norm2", width)
        self.norm(f"{prefix}.post_layernorm", width)

    def decoder(self, config, prefix, head):
        text = config["text_config"]
        width, inner, heads = text["hidden_size"], text["intermediate_size"], text["num_attention_heads"]
        head_size = text.get("head_dim", width // heads)
        queries, keys = heads * head_size, text["num_key_value_heads"] * head_size
        attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
        mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
        self.noise(f"{prefix}.embed_tokens.weight", 0.5, text["vocab_size"], width)
        for index in range(text["num_hidden_layers"]):
            layer = f"{prefix}.layers.{index}"
            for part, shape in attention.items():
                self.linear(f"{layer}.self_attn.{part}_proj", *shape, text.get("attention_bias", False))
            for part, shape in mlp.items():
                self.linear(f"{layer}.mlp.{part}_proj", *shape, text.get("mlp_bias", False))
            # Sharp attention: a flat average over the prompt would all but hide the picture.
            self.tensors[f"{layer}.self_attn.q_proj.weight"] *= 3
            self.norm(f"{layer}.input_layernorm", width, bias=False)
            self.norm(f"{layer}.post_attention_layernorm", width, bias=False)
        self.norm(f"{prefix}.norm", width, bias=False)
        if not (config.get("tie_word_embeddings") or text.get("tie_word_embeddings")):
            self.noise(f"{head}.weight", 2 * width**-0.5, text["vocab_size"], width)
            # Greedy replies keep to ordinary tokens, so they run to their limit and can be sent back as text.
            self.tensors[f"{head}.weight"][256 + len(MERGES) :] = 0

    def save(self, folder):
        save_file(self.tensors, folder / "model.safetensors", metadata={"format": "pt"})


def _write_tokenizer(folder, roles, markers, processor_class, add_bos):
    """Bytes, a few merges, then the special tokens. Also writes the generation config. Returns the vocabulary."""
    folder.mkdir(parents=True, exist_ok=True)
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in MERGES]
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in [*roles.values(), *markers]])
    ids, bos = tokenizer.get_vocab(), roles["bos_token"]
    if add_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", pair=f"{bos} $A {bos} $B", special_tokens=[(bos, ids[bos])]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "processor_class": processor_class,
        "clean_up_tokenization_spaces": False,
        "model_max_length": TEXT["max_position_embeddings"],
        "padding_side": "left",
    }
    _write(folder / "tokenizer_config.json", roles | settings)
    stops = {f"{role}_id": ids[roles[role]] for role in ("bos_token", "eos_token", "pad_token")}
    _write(folder / "generation_config.json", stops)
    return ids


def _write_config(folder, config, changes):
    merged = {key: config[key] | changes.get(key, {}) for key in ("text_config", "vision_config")}
    config = config | changes | merged
    _write(folder / "config.json", config)
    return config


def _write_processor(folder, processor_class, pixels, processor, template):
    named = {"processor_class": processor_class}
    steps = dict.fromkeys(["do_convert_rgb", "do_normalize", "do_rescale", "do_resize"], True)
    _write(folder / "preprocessor_config.json", named | steps | {"rescale_factor": 1 / 255} | pixels)
    _write(folder / "processor_config.json", named | processor)
    _write(folder / "chat_template.json", {"chat_template": template})
    return folder


def _write(path, value):
    path.write_text(json.dumps(value, indent=2), encoding="utf-8")
