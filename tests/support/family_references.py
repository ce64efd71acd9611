"""What each family's tensors should be: transformers run live, or where it has no counterpart, Pillow and numpy.

`expected(name, folder, conversations)` gives the reference's outputs for a batch. Nothing here needs torch.
"""

import math
from functools import cache

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from support import vocabularies
from support.conversations import parts_of
from support.families import CLIP, JANUS_BOS, JANUS_EOS, JANUS_MARKS, JANUS_PAD, SUBJECTS, read
from support.reference import horizontal_first

JANUS_SYSTEM = (
    "You are a helpful language and vision assistant. You are able to understand the visual content that the user "
    "provides, and assist the user with a variety of tasks using natural language."
)
LLAVA_SYSTEM = (
    "A chat between a curious human and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the human's questions."
)
KIMI_PATTERN = (
    r"[\p{Han}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def expected(name, folder, conversations, **options):
    subject = SUBJECTS[name]
    with horizontal_first():
        return _BY_FAMILY.get(subject.family, transformers)(folder, conversations, **subject.options, **options)


@cache
def auto(kind, folder):
    import transformers

    return getattr(transformers, kind).from_pretrained(
        folder, **({"backend": "pil"} if kind == "AutoProcessor" else {})
    )


def pictures_in(messages):
    return [Image.fromarray(part["image"]) for part in parts_of(messages, "image")]


def render(source, messages, **named):
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template([messages], chat_template=source, add_generation_prompt=True, **named)[0][0]


def transformers(folder, conversations, processor=None, **options):
    processor = processor or auto("AutoProcessor", folder)
    name, images = type(processor).__name__, [pictures_in(messages) for messages in conversations]
    if processor.chat_template:
        prompts = processor.apply_chat_template(conversations, add_generation_prompt=True)
        if prompts[0].startswith(processor.tokenizer.bos_token or "\0"):
            options["add_special_tokens"] = False
    else:
        prompts = ["".join(part["text"] for part in parts_of(messages, "text")) for messages in conversations]
    if not name.startswith(("Gemma", "Idefics3", "Lfm2", "PaliGemma", "SmolVLM")):
        images = [picture for row in images for picture in row]
    kind = "pt" if name.startswith("Lfm2") else "np"
    inputs = processor(
        text=prompts, images=images if any(images) else None, padding=True, return_tensors=kind, **options
    )
    return {name: np.asarray(value) for name, value in inputs.items()}


def pad_rows(rows, filler, left):
    width = max(map(len, rows))
    pads = [(width - len(row), 0) if left else (0, width - len(row)) for row in rows]
    ids = [np.pad(np.array(row, np.int64), pad, constant_values=filler) for row, pad in zip(rows, pads, strict=True)]
    mask = [np.pad(np.ones(len(row), np.int64), pad) for row, pad in zip(rows, pads, strict=True)]
    return {"input_ids": np.stack(ids), "attention_mask": np.stack(mask)}


def normalised(picture, image_mean, image_std, **_):
    levels = (np.asarray(picture, np.float64) * (1 / 255)).astype(np.float32)
    return ((levels - np.float32(image_mean)) / np.float32(image_std)).transpose(2, 0, 1)


def on_canvas(picture, size, colour):
    canvas = Image.new("RGB", size, tuple(colour))
    canvas.paste(picture, ((size[0] - picture.width) // 2, (size[1] - picture.height) // 2))
    return canvas


def zero_filled(groups):
    filled = np.zeros((len(groups), max(map(len, groups)), *groups[0][0].shape), np.float32)
    for row, group in zip(filled, groups, strict=True):
        row[: len(group)] = group
    return filled


def _flat(message, tag):
    return "".join(part["text"] if part["type"] == "text" else tag + "\n" for part in message["content"])


def _janus(folder, conversations):
    settings, count = read(folder, "preprocessor_config"), read(folder, "processor_config")["num_image_tokens"]
    tokenizer, side = Tokenizer.from_file(str(folder / "tokenizer.json")), settings["image_size"]
    tag, start, end = map(tokenizer.token_to_id, JANUS_MARKS)
    roles = ("<|User|>", "<|Assistant|>") if tokenizer.token_to_id("<|User|>") else ("User", "Assistant")
    rows, groups = [], []
    for messages in conversations:
        prompt = JANUS_SYSTEM + "\n\n"
        for n, message in enumerate(messages):
            prompt += f"{roles[n % 2]}: {_flat(message, JANUS_MARKS[0]).strip()}" + ("\n\n", JANUS_EOS)[n % 2]
        ids = tokenizer.encode(f"{prompt}{roles[1]}:").ids
        assert ids[0] == tokenizer.token_to_id(JANUS_BOS)
        rows.append([new for old in ids for new in ([start, *[tag] * count, end] if old == tag else [old])])
        groups.append([])
        for picture in pictures_in(messages):
            size = [max(int(length / max(picture.size) * side), settings["min_size"]) for length in picture.size]
            square = on_canvas(picture.resize(size, Image.BICUBIC), (side, side), settings["background_color"])
            groups[-1].append(normalised(square, **settings))
    inputs = pad_rows(rows, tokenizer.token_to_id(JANUS_PAD), left=True)
    real = zero_filled([[np.ones(count)] * len(group) for group in groups]).astype(bool)
    masks = {"images_seq_mask": inputs["input_ids"] == tag, "images_emb_mask": real}
    return inputs | masks | {"pixel_values": zero_filled(groups)}


def _anyres(picture, pinpoints, side):
    w, h = picture.size
    best = most = least = None
    for width, height in pinpoints:
        scale = min(width / w, height / h)
        useful = min(int(w * scale) * int(h * scale), w * h)
        if best is None or useful > most or (useful == most and width * height - useful < least):
            best, most, least = (width, height), useful, width * height - useful
    width, height = best
    if width / w < height / h:
        size = width, min(math.ceil(h * (width / w)), height)
    else:
        size = min(math.ceil(w * (height / h)), width), height
    canvas = on_canvas(picture.resize(size, Image.BICUBIC), best, (0, 0, 0))
    tiles = [canvas.crop((x, y, x + side, y + side)) for y in range(0, height, side) for x in range(0, width, side)]
    return [picture.resize((side, side), Image.BICUBIC), *tiles]


def _original_llava(folder, conversations):
    config, tokenizer = read(folder, "config"), Tokenizer.from_file(str(folder / "tokenizer.json"))
    side = int(config["mm_vision_tower"].rpartition("-")[2])
    marker = "<im_start><image><im_end>" if config["mm_use_im_start_end"] else "<image>"
    rows = []
    for messages in conversations:
        turns = [f"{m['role'].upper()}: {_flat(m, marker)}{' ' if m['role'] == 'user' else '</s>'}" for m in messages]
        first, *later = [tokenizer.encode(p).ids for p in f"{LLAVA_SYSTEM} {''.join(turns)}ASSISTANT:".split("<image>")]
        rows.append(first + [number for piece in later for number in (-200, *piece[1:])])
    inputs = pad_rows(rows, tokenizer.token_to_id("<unk>"), left=True)
    if len(rows) == 1:
        del inputs["attention_mask"]

    pictures = [picture for messages in conversations for picture in pictures_in(messages)]
    if config["image_aspect_ratio"] == "anyres":
        tiles = [_anyres(picture, config["image_grid_pinpoints"], side) for picture in pictures]
        pixels = zero_filled([[normalised(tile, **CLIP) for tile in group] for group in tiles])
        inputs["image_sizes"] = np.array([picture.size for picture in pictures], np.int64)
    else:
        squares = [on_canvas(picture, (max(picture.size),) * 2, (122, 116, 104)) for picture in pictures]
        pixels = np.stack([normalised(square.resize((side, side), Image.BICUBIC), **CLIP) for square in squares])
    return inputs | {"pixel_values": pixels.astype(np.float16)}


def kimi_encoding(folder):
    import tiktoken

    special = {
        token["content"]: int(n) for n, token in read(folder, "tokenizer_config")["added_tokens_decoder"].items()
    }
    ranks = vocabularies.tiktoken_ranks()
    return tiktoken.Encoding("kimi", pat_str=KIMI_PATTERN, mergeable_ranks=ranks, special_tokens=special)


def kimi_chunks(folder, prompts, chunks):
    """The wrapper's form. A chunk is a picture, or a list of frames."""
    settings, encoding = read(folder, "preprocessor_config")["media_proc_cfg"], kimi_encoding(folder)
    longest, patches, grids = 14 * settings["patch_limit_on_one_side"], [], []
    for chunk in chunks:
        moving = isinstance(chunk, list)
        frames = [Image.fromarray(frame) for frame in (chunk if moving else [chunk])]
        limit, (w, h) = settings["in_patch_limit_each_frame" if moving else "in_patch_limit"], frames[0].size
        scale = min(1, math.sqrt(limit / (max(1, w // 14) * max(1, h // 14))), longest / w, longest / h)
        w, h = (min(max(int(side * scale), 1), longest) for side in (w, h))
        for frame in frames:
            with horizontal_first():
                levels = np.pad(frame.resize((w, h), Image.BICUBIC), ((0, -h % 28), (0, -w % 28), (0, 0)))
            values = normalised(levels, **settings)
            patches += [
                values[:, y : y + 14, x : x + 14] for y in range(0, h + -h % 28, 14) for x in range(0, w + -w % 28, 14)
            ]
        grids.append((len(frames), values.shape[1] // 14, values.shape[2] // 14))
    counts, pad = (h * w // 4 for _, h, w in grids), encoding.encode_single_token("<|media_pad|>")
    rows = [encoding.encode(prompt, allowed_special="all") for prompt in prompts]
    rows = [[new for old in row for new in [old] * (next(counts) if old == pad else 1)] for row in rows]
    text = pad_rows(rows, encoding.encode_single_token("[PAD]"), left=False) if rows else {}
    return text | {"pixel_values": np.stack(patches), "grid_thws": np.array(grids, np.int64)}


def _kimi(folder, conversations):
    prompts, chunks = [], []
    for messages in conversations:
        prompt = render((folder / "chat_template.jinja").read_text(), messages)
        for part in (part for message in messages for part in message["content"]):
            if part["type"] == "image":
                chunks.append(part["image"])
            elif part["type"] == "video":
                frames, rate, written = part["video"], part["fps"], ""
                kept = np.linspace(0, len(frames) - 1, max(round(len(frames) * min(2, rate) / rate), 1)).round()
                for at in range(0, len(kept), 4):
                    chunks.append([frames[int(index)] for index in kept[at : at + 4]])
                    time = kept[at] / rate
                    written += f"00:00:{int(time):02d}.{int(time % 1 * 1000):03d}"
                    written += "<|media_begin|>video<|media_content|><|media_pad|><|media_end|>"
                prompt = prompt.replace("<|kimi_k25_video_placeholder|>", written, 1)
        prompts.append(prompt)
    return kimi_chunks(folder, prompts, chunks)


def _template_of(folder):
    jinja = folder / "chat_template.jinja"
    return jinja.read_text() if jinja.exists() else read(folder, "chat_template")["chat_template"]


def _qwen(folder, conversations, **options):
    """transformers' image processor and tokenizer. Its whole processor needs torch, and is in the parity tests."""
    tokenizer, pad = auto("AutoTokenizer", folder), "<|image_pad|>"
    pictures = [picture for messages in conversations for picture in pictures_in(messages)]
    pixels = auto("Qwen2VLImageProcessorPil", folder)(pictures, return_tensors="np", **options)
    counts, prompts = iter(pixels["image_grid_thw"].prod(axis=1) // 4), []
    for messages in conversations:
        first, *rest = render(_template_of(folder), messages).split(pad)
        prompts.append(first + "".join(pad * next(counts) + piece for piece in rest))
    text = tokenizer(prompts, padding=True, return_tensors="np")
    types = (text["input_ids"] == tokenizer.convert_tokens_to_ids(pad)).astype(np.int64)
    return {**text, **pixels, "mm_token_type_ids": types}


def _smolvlm(folder, conversations, **options):
    """For pictures it is Idefics3. Its own processor needs torch, and is in the parity tests."""
    from transformers import Idefics3Processor

    parts = auto("SmolVLMImageProcessorPil", folder), auto("AutoTokenizer", folder)
    count = read(folder, "processor_config")["image_seq_len"]
    processor = Idefics3Processor(*parts, image_seq_len=count, chat_template=_template_of(folder))
    return transformers(folder, conversations, processor, **options)


def _expanded(folder, conversations, tag, texts):
    """The conversations' ids and mask, with each `tag` replaced by the next of `texts`."""
    tokenizer, texts, prompts = auto("AutoTokenizer", folder), iter(texts), []
    for messages in conversations:
        first, *rest = render(_template_of(folder), messages, bos_token=tokenizer.bos_token).split(tag)
        prompts.append(first + "".join(next(texts) + piece for piece in rest))
    return dict(tokenizer(prompts, padding=True, return_tensors="np", add_special_tokens=False))


def _gemma4(folder, conversations, **options):
    """transformers' image processor and tokenizer. Its whole processor needs torch, and is in the parity tests."""
    pictures = [picture for messages in conversations for picture in pictures_in(messages)]
    pixels = dict(auto("Gemma4ImageProcessorPil", folder)(pictures, return_tensors="np", **options))
    blocks = [f"<|image>{'<|image|>' * count}<image|>" for count in pixels.pop("num_soft_tokens_per_image")]
    text = _expanded(folder, conversations, "<|image|>", blocks)
    types = text["input_ids"] == auto("AutoTokenizer", folder).convert_tokens_to_ids("<|image|>")
    return text | pixels | {"mm_token_type_ids": types.astype(np.int64)}


def _lfm2_views(picture, settings):
    """Each of a picture's views, after the token that announces it."""
    (w, h), cell, tile = picture.size, 2 * settings["encoder_patch_size"], settings["tile_size"]
    least, most = (settings[f"{end}_image_tokens"] * cell**2 for end in ("min", "max"))
    size = [max(round(side / cell), 1) * cell for side in (w, h)]
    if size[0] * size[1] > most:
        size = [max(math.floor(side / math.sqrt(w * h / most) / cell), 1) * cell for side in (w, h)]
    elif size[0] * size[1] < least:
        size = [math.ceil(side * math.sqrt(least / (w * h)) / cell) * cell for side in (w, h)]
    # transformers cannot pad a sliver that is longer than a sequence. Inlaid squeezes it into one.
    whole = picture.resize([min(side, max(most, tile**2) // cell) for side in size], settings["resample"])
    if math.prod(max(round(side / cell) * cell, cell // 2) for side in (w, h)) <= 2 * most:
        return [("", whole)]

    best = None
    for count in range(2, 11):
        for across in (n for n in range(1, count + 1) if count % n == 0):
            error = abs(w / h - across / (count // across))
            if best is None or error < best or (error == best and w * h > count * tile**2 / 2):
                best, columns, rows = error, across, count // across
    canvas = picture.resize((columns * tile, rows * tile), settings["resample"])
    views = [
        (f"<|img_row_{y + 1}_col_{x + 1}|>", canvas.crop((x * tile, y * tile, (x + 1) * tile, (y + 1) * tile)))
        for y in range(rows)
        for x in range(columns)
    ]
    return views + [("<|img_thumbnail|>", whole)] * settings.get("use_thumbnail", True)


def _lfm2(folder, conversations):
    """transformers' own processor needs torch. The parity tests hold Inlaid to that too."""
    settings = read(folder, "preprocessor_config")
    patch, blocks, rows, shapes = settings["encoder_patch_size"], [], [], []
    length = max(4 * settings["max_image_tokens"], (settings["tile_size"] // patch) ** 2)
    for picture in (picture for messages in conversations for picture in pictures_in(messages)):
        block = ""
        for token, view in _lfm2_views(picture, settings):
            values = normalised(view, **settings).transpose(1, 2, 0)
            corners = [(y, x) for y in range(0, view.height, patch) for x in range(0, view.width, patch)]
            patches = [values[y : y + patch, x : x + patch].ravel() for y, x in corners]
            rows.append(np.pad(patches, ((0, length - len(patches)), (0, 0))))
            shapes.append((view.height // patch, view.width // patch))
            block += token + "<image>" * (len(patches) // 4)
        blocks.append(f"<|image_start|>{block}<|image_end|>")
    return _expanded(folder, conversations, "<image>", blocks) | {
        "pixel_values": np.stack(rows),
        "pixel_attention_mask": np.array([np.arange(length) < h * w for h, w in shapes], np.int32),
        "spatial_shapes": np.array(shapes, np.int64),
    }


_BY_FAMILY = {
    "gemma4": _gemma4,
    "janus": _janus,
    "kimi": _kimi,
    "lfm2": _lfm2,
    "llava-original": _original_llava,
    "qwen": _qwen,
    "smolvlm": _smolvlm,
}
