"""The pictures, conversations and model folders that are timed. Sizes come from a seed, so none can be tuned to."""

import json
import random

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from support import families
from support.paths import PHOTOS, ROOT
from support.real_model import smolvlm_configs


def _square(side):
    return {"height": side, "width": side}


_CLIP = {"size": {"shortest_edge": 336}, "crop_size": _square(336), "do_center_crop": True}
_PINPOINTS = [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]
_MERGING = {"merge_size": 2, "temporal_patch_size": 2}
_AREAS = _MERGING | {"patch_size": 14, "min_pixels": 3136, "max_pixels": 12845056}

# A stand-in folder, with the published model's picture settings and token counts.
FAMILIES = {
    "SmolVLM": None,
    "LLaVA-1.5": ("llava", _CLIP, {"patch_size": 14, "image_token": "<image>"}),
    "LLaVA-NeXT": ("llava-next", _CLIP | {"image_grid_pinpoints": _PINPOINTS}, {"patch_size": 14}),
    "Janus": ("janus-hf", {"size": _square(384)}, {"num_image_tokens": 576}),
    "Qwen2.5-VL": ("qwen2.5", _AREAS, {}),
    "Qwen3-VL": ("qwen3", _MERGING | {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}, {}),
    "Gemma 3": ("gemma3", {"size": _square(896)}, {"image_seq_length": 256}),
    "PaliGemma": ("paligemma", {"size": _square(448), "image_seq_length": 1024}, {}),
    "Florence-2": ("florence2", {"size": _square(768), "image_seq_length": 577}, {}),
}


def family_folder(name, home, javascript=False):
    if FAMILIES[name] is None:
        return smolvlm_configs()
    subject, pixels, settings = FAMILIES[name]
    if javascript and name == "Janus":  # transformers.js reads DeepSeek's format, with a template and two more tags
        subject, pixels = "janus-pro", {"image_size": 384}
        settings = settings | {"image_start_tag": "<begin_of_image>", "image_end_tag": "<end_of_image>"}
    # transformers.js needs these spelled out, as published conversions have them.
    pixels = pixels | {"do_resize": True, "do_rescale": True, "do_normalize": True, "rescale_factor": 1 / 255}
    if javascript and name == "Qwen3-VL":
        pixels |= {"min_pixels": 65536, "max_pixels": 16777216}
    if name == "Qwen2.5-VL":
        pixels |= families.CLIP
    changes = {"preprocessor_config": pixels, "processor_config": settings}
    if name == "Qwen3-VL":
        changes["video_preprocessor_config"] = {"size": {"shortest_edge": 4096, "longest_edge": 25165824}}
    if name == "Gemma 3":
        marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
        changes["tokenizer_config"] = marks
    folder = families.build(subject, home / f"{subject}-{javascript}", **changes)
    if javascript:  # which finds a template only in the tokenizer's config
        path, config = folder / "chat_template.jinja", families.read(folder, "tokenizer_config")
        plain = [{"name": "default", "template": "{% for m in messages %}{{ m.content }}{% endfor %}"}]
        template = path.read_text() if path.exists() else plain
        if path.exists() or name == "Janus":
            (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))
    return folder


class Workloads:
    """`cases` maps a name to a conversation, in which a picture is the path of its file."""

    def __init__(self, seed, home):
        self.draw, self.home = random.Random(seed), home
        self._count = 0
        frames = self._size(640, 360)
        self.cases = {
            "thumbnail": [self.ask(self.photo(256, 192))],
            "small photo": [self.ask(self.photo(640, 480))],
            "screenshot": [self.ask(self.screenshot())],
            "12 MP": [self.ask(self.photo(4032, 3024))],
            "48 MP": [self.ask(self.photo(8064, 6048))],
            "8 pictures": [self.ask(*(self.photo(1280, 960) for _ in range(8)))],
            "32 frames": [
                self._turn(
                    "user", {"type": "video", "video": [self.photo(*frames, exact=True) for _ in range(32)]}, "Why?"
                )
            ],
            "30,000 tokens": [self._turn("user", self.prose(30_000))],
        }

    def ask(self, *pictures):
        return self._turn("user", *({"type": "image", "image": path} for path in pictures), "Describe this in detail.")

    def chat(self):
        """Ten turns, with a new picture in the first, the fourth and the seventh."""
        pictures = {0: self.photo(4032, 3024), 3: self.screenshot(), 6: self.photo(4032, 3024)}
        messages = []
        for number in range(10):
            messages.append(self.ask(pictures[number]) if number in pictures else self._turn("user", self.prose(20)))
            messages.append(self._turn("assistant", self.prose(100)))
        return [messages[: 2 * number + 1] for number in range(10)]

    def photo(self, width, height, exact=False):
        """A real photo, enlarged, with enough grain to weigh what a camera's file does."""
        size = (width, height) if exact else self._size(width, height)
        base = Image.open(PHOTOS / self.draw.choice(["coffee.png", "astronaut.png"])).convert("RGB").resize(size)
        grain = np.random.default_rng(self.draw.getrandbits(32)).integers(0, 16, (size[1], size[0], 1), np.uint8)
        return self._save(Image.fromarray(np.minimum(np.asarray(base), 240) + grain), "jpg", quality=90)

    def screenshot(self):
        page = Image.new("RGBA", self._size(1920, 1080), "white")
        for y in range(0, page.height, 24):
            ImageDraw.Draw(page).text((20, y), self.prose(25), "black", ImageFont.load_default(16))
        page.paste(Image.open(PHOTOS / "coffee.png"), (page.width - 620, 100))
        return self._save(page, "png")

    def prose(self, tokens):
        """Runs of words from the licence, at about 1.2 tokens a word."""
        words = (ROOT / "LICENSE").read_text().split()
        starts = [self.draw.randrange(len(words) - 10) for _ in range(max(tokens // 12, 1))]
        return " ".join(word for start in starts for word in words[start : start + 10])

    def _size(self, width, height):
        return round(width * self.draw.uniform(0.95, 1.05)), round(height * self.draw.uniform(0.95, 1.05))

    def _save(self, picture, suffix, **options):
        self._count += 1
        picture.save(path := self.home / f"{self._count}.{suffix}", **options)
        return path

    @staticmethod
    def _turn(role, *parts):
        return {"role": role, "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}
