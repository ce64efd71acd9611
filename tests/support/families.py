"""A model folder for every family.

A stand-in folder has the published layout and special tokens, with small pictures, a small vocabulary, and a chat
template that writes what the published one does. The published folders join them where they are to hand.
"""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

from support import vocabularies
from support.paths import EXTRA_MODELS

CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
PINPOINTS = [[28, 56], [56, 28], [56, 56], [84, 28], [28, 84]]
JANUS_BOS, JANUS_EOS, JANUS_PAD = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜▁pad▁｜>"
JANUS_MARKS = ["<image_placeholder>", "<begin_of_image>", "<end_of_image>"]
KIMI_TOKENS = [
    *("[BOS]", "[EOS]", "[PAD]", "<think>", "</think>"),
    *(f"<|im_{name}|>" for name in ("end", "user", "assistant", "system", "middle")),
    *(f"<|media_{name}|>" for name in ("begin", "content", "end", "pad")),
]
KIMI_SETTINGS = HALF | {
    "patch_size": 14,
    "merge_kernel_size": 2,
    "in_patch_limit": 16384,
    "in_patch_limit_each_frame": 4096,
    "in_patch_limit_video": None,
    "patch_limit_on_one_side": 512,
    "fixed_output_tokens": None,
    "sample_fps": 2.0,
    "temporal_merge_kernel_size": 4,
    "timestamp_mode": "hh:mm:ss.fff",
}


def template(opening, head, tail, prompt, **tags):
    """Each argument is a jinja expression, but for `tags`, which has the text for each type of part."""
    parts = "".join(f"{{% elif part.type == '{kind}' %}}{{{{ {text!r} }}}}" for kind, text in tags.items())
    return (
        f"{{{{ {opening} }}}}{{% for turn in messages %}}{{{{ {head} }}}}"
        "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
        f"{{% if part.type == 'text' %}}{{{{ part.text }}}}{parts}{{% endif %}}{{% endfor %}}{{% endif %}}"
        f"{{{{ {tail} }}}}{{% endfor %}}{{{{ {prompt} if add_generation_prompt }}}}"
    )


def _tokenizer(data, named, **settings):
    """`tokenizer.json` and its config, which lists the added tokens again as published ones do."""
    listed = {str(token.pop("id")): token for token in json.loads(data)["added_tokens"]}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": listed, **named, **settings}
    return {"tokenizer.json": data, "tokenizer_config.json": config}


def _processor(name, image_processor, pixels, **settings):
    named = {"processor_class": name}
    return {
        "preprocessor_config.json": named | {"image_processor_type": image_processor} | pixels,
        "processor_config.json": named | settings,
    }


def _janus_tokenizer(roles, **settings):
    named = {"bos_token": JANUS_BOS, "eos_token": JANUS_EOS, "pad_token": JANUS_PAD}
    data = vocabularies.byte_level([*named.values(), *JANUS_MARKS, *roles], bos=JANUS_BOS)
    return _tokenizer(data, named, **settings)


def _janus(roles=("<|User|>", "<|Assistant|>")):
    pixels = HALF | {"image_size": 48, "min_size": 14, "background_color": [127] * 3}
    settings = {"add_special_token": False, "image_tag": JANUS_MARKS[0], "sft_format": "deepseek"}
    return {
        "config.json": {"model_type": "multi_modality"},
        **_janus_tokenizer(roles, additional_special_tokens=[JANUS_MARKS[0], *roles]),
        **_processor("VLChatProcessor", "VLMImageProcessor", pixels, num_image_tokens=9, **settings),
    }


def _janus_hf():
    marks = dict(zip(("image_token", "boi_token", "eoi_token"), JANUS_MARKS, strict=True))
    pixels = HALF | {"size": {"height": 48, "width": 48}, "min_size": 14}
    head, tail = "'<|' ~ turn.role | capitalize ~ '|>: '", "loop.cycle('\\n\\n', eos_token)"
    return {
        "config.json": {"model_type": "janus"},
        **_janus_tokenizer(("<|User|>", "<|Assistant|>"), extra_special_tokens=marks),
        **_processor(
            "JanusProcessor", "JanusImageProcessor", pixels, num_image_tokens=9, use_default_system_prompt=True
        ),
        "chat_template.jinja": template("''", head, tail, "'<|Assistant|>:'", image="<image_placeholder>\n"),
    }


def _llama_tokenizer(marks, prepend):
    named = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>", "unk_token": "<unk>"}
    data = vocabularies.sentencepiece(["<s>", "</s>", *marks], bos="<s>", prepend=prepend)
    return _tokenizer(data, named, padding_side="left")


def _llava(model_type="llava", name="LlavaProcessor", image_processor="CLIPImageProcessor", **more):
    pixels = CLIP | {"size": {"shortest_edge": 28}, "crop_size": {"height": 28, "width": 28}} | more
    settings = {"patch_size": 7, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    return {
        "config.json": {
            "model_type": model_type,
            "vision_config": {"model_type": "clip_vision_model", "patch_size": 7},
        },
        **_llama_tokenizer(["<image>"], "always"),
        **_processor(name, image_processor, pixels, **settings),
        "chat_template.jinja": template("''", "turn.role | upper ~ ': '", "' '", "'ASSISTANT:'", image="<image>\n"),
    }


def _original_llava(**config):
    tower = {"mm_vision_tower": "openai/clip-vit-large-patch14-28", "image_aspect_ratio": "pad"}
    return {
        "config.json": {"model_type": "llava", "mm_use_im_start_end": False} | tower | config,
        **_llama_tokenizer(["<im_start>", "<im_end>"], "first"),
    }


def _kimi():
    data, ids = vocabularies.tiktoken_model(KIMI_TOKENS)
    listed = {str(number): {"content": token, "special": "think" not in token} for token, number in ids.items()}
    named = {"bos_token": "[BOS]", "eos_token": "[EOS]", "pad_token": "[PAD]"}
    small = {"in_patch_limit": 64, "in_patch_limit_each_frame": 24, "patch_limit_on_one_side": 16}
    head = "'<|im_' ~ turn.role ~ '|>' ~ turn.role ~ '<|im_middle|>' ~ ('<think></think>' if turn.role == 'assistant')"
    tags = {
        "image": "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>\n",
        "video": "<|kimi_k25_video_placeholder|>\n",
    }
    prompt = "'<|im_assistant|>assistant<|im_middle|><think>'"
    return {
        "config.json": {"model_type": "kimi_k25", "text_config": {"max_position_embeddings": 262144}},
        "tiktoken.model": data,
        "tokenizer_config.json": {"added_tokens_decoder": listed, "tokenizer_class": "TikTokenTokenizer", **named},
        "preprocessor_config.json": {"media_proc_cfg": KIMI_SETTINGS | small},
        "chat_template.jinja": template("''", head, "'<|im_end|>'", prompt, **tags),
    }


def _qwen(model_type, name, pixels, video=None, opening=""):
    marks = [f"<|{name}|>" for name in ("im_start", "vision_start", "vision_end", "image_pad", "video_pad")]
    named = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    tags = {kind: f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ("image", "video")}
    system = "'<|im_start|>system\\nYou are a helpful assistant.<|im_end|>\\n' if messages[0].role != 'system'"
    head, prompt = "'<|im_start|>' ~ turn.role ~ '\\n'", repr(f"<|im_start|>assistant\n{opening}")
    vision = {"tokens_per_second": 2} if model_type == "qwen2_5_vl" else {}
    return {
        "config.json": {"model_type": model_type, "max_position_embeddings": 4096, "vision_config": vision},
        **_tokenizer(vocabularies.byte_level([*named.values(), *marks]), named, tokenizer_class="Qwen2Tokenizer"),
        **_processor(name, "Qwen2VLImageProcessor", pixels),
        **({"video_preprocessor_config.json": video} if video else {}),
        "chat_template.jinja": template("''" if video else system, head, "'<|im_end|>\\n'", prompt, **tags),
    }


def _qwen3(model_type="qwen3_vl", opening=""):
    pixels = HALF | {"patch_size": 16, "size": {"shortest_edge": 4096, "longest_edge": 24 * 1024}}
    video = pixels | {"size": {"shortest_edge": 4096, "longest_edge": 64 * 1024}}
    video["video_processor_type"] = "Qwen3VLVideoProcessor"
    return _qwen(model_type, "Qwen3VLProcessor", pixels, video, opening)


def _gemma_tokenizer(marks, added=(), **settings):
    named = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "unk_token": "<unk>"}
    lines = ["\n" * count for count in range(1, 7)]
    data = vocabularies.sentencepiece([*named.values(), *marks], [*lines, "<table>", *added], bos="<bos>")
    return _tokenizer(data, named, tokenizer_class="GemmaTokenizer", add_bos_token=True, **settings)


def _gemma3():
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    head = "'<start_of_turn>' ~ turn.role | replace('assistant', 'model') ~ '\\n'"
    pixels = HALF | {"size": {"height": 40, "width": 40}, "resample": 2, "do_pan_and_scan": None}
    return {
        "config.json": {"model_type": "gemma3"},
        **_gemma_tokenizer(["<start_of_turn>", "<end_of_turn>", *marks.values()], extra_special_tokens=marks),
        **_processor("Gemma3Processor", "Gemma3ImageProcessor", pixels, image_seq_length=4),
        "chat_template.jinja": template(
            "bos_token", head, "'<end_of_turn>\\n'", "'<start_of_turn>model\\n'", image="<start_of_image>"
        ),
    }


def _paligemma():
    files = _gemma_tokenizer(["<image>"])
    # As published, the location tokens are in the vocabulary but are not added tokens.
    tokenizer, words = json.loads(files["tokenizer.json"]), ["<loc0001>", "<loc1023>", "<seg007>"]
    tokenizer["model"]["vocab"] |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokenizer["model"]["vocab"] |= {word: len(tokenizer["model"]["vocab"]) + n for n, word in enumerate(words)}
    pixels = HALF | {"size": {"height": 28, "width": 28}, "image_seq_length": 4}
    return {
        "config.json": {"model_type": "paligemma"},
        **files,
        "tokenizer.json": tokenizer,
        **_processor("PaliGemmaProcessor", "SiglipImageProcessor", pixels),
    }


def _gemma4():
    marks = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    marks |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    head = "'<|turn>' ~ turn.role | replace('assistant', 'model') ~ '\\n'"
    pixels = {"patch_size": 2, "pooling_kernel_size": 3, "max_soft_tokens": 140}
    return {
        "config.json": {"model_type": "gemma4"},
        **_gemma_tokenizer(["<|turn>", "<turn|>", *marks.values(), "<|video|>"], padding_side="left", **marks),
        **_processor("Gemma4Processor", "Gemma4ImageProcessor", pixels),
        "chat_template.jinja": template("bos_token", head, "'<turn|>\\n'", "'<|turn>model\\n'", image="<|image|>"),
    }


def _lfm2(**more):
    named = {"bos_token": "<|startoftext|>", "eos_token": "<|im_end|>", "pad_token": "<|pad|>"}
    grid = [f"<|img_row_{row}_col_{column}|>" for row in range(1, 11) for column in range(1, 11)]
    marks = ["<|im_start|>", "<image>", *grid, "<|img_thumbnail|>", "<|image_start|>", "<|image_end|>"]
    pixels = HALF | {"encoder_patch_size": 4, "tile_size": 32, "min_image_tokens": 4, "max_image_tokens": 16}
    pixels |= {"resample": 3, "do_resize": False, "do_pad": True} | more
    head, prompt = "'<|im_start|>' ~ turn.role ~ '\\n'", "'<|im_start|>assistant\\n'"
    return {
        "config.json": {"model_type": "lfm2_vl", "use_thumbnail": False},
        **_tokenizer(vocabularies.byte_level([*named.values(), *marks], bos=named["bos_token"]), named),
        **_processor("Lfm2VlProcessor", "Lfm2VlImageProcessorFast", pixels),
        "chat_template.jinja": template("bos_token", head, "'<|im_end|>\\n'", prompt, image="<image>"),
    }


def _florence2():
    named = {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }
    data = vocabularies.byte_level([*named.values(), "<image>", "<loc_1>"], bos="<s>", eos="</s>")
    pixels = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225], "do_center_crop": False}
    pixels |= {"size": {"height": 48, "width": 48}, "image_seq_length": 5}
    return {
        "config.json": {"model_type": "florence2", "text_config": {"decoder_start_token_id": 2}},
        **_tokenizer(data, named, tokenizer_class="BartTokenizer", extra_special_tokens={"image_token": "<image>"}),
        **_processor("Florence2Processor", "CLIPImageProcessor", pixels),
    }


def _idefics3(model_type="idefics3", name="Idefics3", **more):
    named = {"bos_token": "<|im_start|>", "eos_token": "<end_of_utterance>", "pad_token": "<|im_end|>"}
    grid = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    marks = ["<global-img>", *grid, "<fake_token_around_image>", "<image>"]
    pixels = HALF | {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}, "resample": 1} | more
    head = "turn.role | capitalize ~ (':' if turn.content[0].type == 'image' else ': ')"
    return {
        "config.json": {"model_type": model_type},
        **_tokenizer(vocabularies.byte_level([*named.values(), *marks]), named),
        **_processor(f"{name}Processor", f"{name}ImageProcessor", pixels, image_seq_len=4),
        "chat_template.jinja": template("bos_token", head, "'<end_of_utterance>\\n'", "'Assistant:'", image="<image>"),
    }


class Subject(NamedTuple):
    """A folder to test, and what its family can take."""

    family: str
    files: object = None  # makes the stand-in's files, where a dict is JSON
    published: str = ""  # a folder under EXTRA_MODELS, whose files go over the stand-in's
    options: dict = {}  # for every call, ours and the reference's
    turns: bool = True
    images: int = 3
    video: bool = False


_AREAS = {"min_pixels": 3136, "max_pixels": 30 * 784}
_ANYRES = {"image_aspect_ratio": "anyres", "image_grid_pinpoints": PINPOINTS, "mm_patch_merge_type": "spatial_unpad"}
_SAMPLING = {"fps": 1, "max_frames": 6, "video_size": {"longest_edge": 32}}

STAND_INS = {
    "janus-pro": Subject("janus", _janus),
    "janus-1.3b": Subject("janus", lambda: _janus(roles=())),
    "janus-hf": Subject("janus-hf", _janus_hf),
    "llava": Subject("llava", _llava),
    "llava-padded": Subject("llava", lambda: _llava(image_processor="LlavaImageProcessor", do_pad=True)),
    "llava-next": Subject(
        "llava-next",
        lambda: _llava("llava_next", "LlavaNextProcessor", "LlavaNextImageProcessor", image_grid_pinpoints=PINPOINTS),
    ),
    "llava-original": Subject("llava-original", _original_llava),
    "llava-original-anyres": Subject("llava-original", lambda: _original_llava(mm_use_im_start_end=True, **_ANYRES)),
    "kimi": Subject("kimi", _kimi, video=True),
    "qwen2": Subject(
        "qwen", lambda: _qwen("qwen2_vl", "Qwen2VLProcessor", CLIP | _AREAS | {"size": _AREAS}), video=True
    ),
    "qwen2.5": Subject("qwen", lambda: _qwen("qwen2_5_vl", "Qwen2_5_VLProcessor", _AREAS), video=True),
    "qwen3": Subject("qwen", _qwen3, video=True),
    "qwen3.5": Subject("qwen", lambda: _qwen3("qwen3_5", "<think>\n\n</think>\n\n"), video=True),
    "gemma3": Subject("gemma3", _gemma3),
    "gemma3-crops": Subject("gemma3", _gemma3, options={"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 20}),
    "paligemma": Subject("paligemma", _paligemma, turns=False),
    "gemma4": Subject("gemma4", _gemma4),
    "lfm2": Subject("lfm2", _lfm2),
    "lfm2-padded-tiles": Subject("lfm2", lambda: _lfm2(max_image_tokens=24, use_thumbnail=False, resample=2)),
    "florence2": Subject("florence2", _florence2, turns=False, images=1),
    "idefics3": Subject("idefics3", _idefics3),
    "smolvlm2": Subject("smolvlm", lambda: _idefics3("smolvlm", "SmolVLM", video_sampling=_SAMPLING), video=True),
}


def _over(name, published, *kept):
    """A published folder that lacks some files, which come from a stand-in."""
    subject = STAND_INS[name]
    return subject._replace(files=lambda: {file: subject.files()[file] for file in kept}, published=published)


_VOCABULARY = ("tokenizer.json", "tokenizer_config.json")
PUBLISHED = {
    "published-janus-pro": _over("janus-pro", "janus-pro", "tokenizer.json"),
    "published-llava": _over("llava", "llava-1.5-7b-hf"),
    "published-kimi": _over(
        "kimi", "kimi-k2.5", "config.json", "tiktoken.model", "tokenizer_config.json", "preprocessor_config.json"
    ),
    "published-qwen2": _over("qwen2", "qwen2-vl"),
    "published-qwen2.5": _over("qwen2.5", "qwen2.5-vl"),
    "published-qwen3": _over("qwen3", "qwen3-vl"),
    "published-qwen3.5": _over("qwen3.5", "qwen3.5", *_VOCABULARY),
    "published-gemma3": _over("gemma3", "gemma-3", *_VOCABULARY),
    "published-gemma4": _over("gemma4", "gemma-4", *_VOCABULARY),
    "published-lfm2": _over("lfm2", "lfm2-vl", *_VOCABULARY, "chat_template.jinja"),
}
SUBJECTS = STAND_INS | {name: s for name, s in PUBLISHED.items() if (EXTRA_MODELS / s.published).is_dir()}


def build(name, folder, **changes) -> Path:
    """Write a subject's folder. `changes` are merged into its JSON files, named without the extension."""
    subject, folder = SUBJECTS[name], Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for path in (EXTRA_MODELS / subject.published).iterdir() if subject.published else ():
        shutil.copyfile(path, folder / path.name)
    for file, content in subject.files().items():
        content = json.dumps(content) if isinstance(content, dict) else content
        (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
    for stem, values in changes.items():
        path = folder / f"{stem}.json"
        path.write_text(json.dumps((read(folder, stem) if path.exists() else {}) | values))
    return folder


def read(folder, stem):
    return json.loads((folder / f"{stem}.json").read_text(encoding="utf-8"))


def token_ids(files):
    """Every token's id, from a stand-in's files."""
    tokenizer = files["tokenizer.json"]
    tokenizer = tokenizer if isinstance(tokenizer, dict) else json.loads(tokenizer)
    return tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
