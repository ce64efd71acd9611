"""Published checkpoints, loaded by their ids as a user would, give the tokens that transformers gives."""

import shutil

import numpy as np
import pytest
from PIL import Image

from inlaid import Model
from support.conversations import user
from support.paths import PHOTOS

pytestmark = pytest.mark.parity

TOKENS = 12


@pytest.fixture(autouse=True)
def own_exports(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path))
    yield
    shutil.rmtree(tmp_path)  # gigabytes


def photo(name):
    return Image.open(PHOTOS / name).convert("RGB")


def assert_same_tokens(name, messages, processor, options, **theirs):
    """Each side makes its own tensors."""
    import torch
    from transformers import AutoModelForImageTextToText

    inputs = processor(
        text=processor.apply_chat_template(messages, add_generation_prompt=True), return_tensors="pt", **theirs
    )
    reference = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    prompt = inputs["input_ids"].shape[1]
    right = reference.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[0, prompt:].tolist()
    del reference

    reply = Model.from_pretrained(name, dtype="fp32", device="cpu").generate(messages, max_new_tokens=TOKENS, **options)
    print(f"\n{name}: {reply.text!r}")
    assert len(right) == TOKENS
    assert (reply.prompt_tokens, reply.token_ids) == (prompt, right)


def test_smolvlm_500m_about_a_picture():
    from transformers import AutoProcessor

    name, picture, one_tile = "HuggingFaceTB/SmolVLM-500M-Instruct", photo("coffee.png"), {"do_image_splitting": False}
    processor = AutoProcessor.from_pretrained(name, backend="pil")
    messages = [user(picture, "Describe this picture in detail.")]
    assert_same_tokens(name, messages, processor, one_tile, images=[picture], **one_tile)


def test_smolvlm2_256m_about_a_video():
    """The frames need no resizing, which transformers would do with torchvision, a level or two from Pillow."""
    from transformers import AutoProcessor

    name = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    frames = [np.asarray(photo(file).resize((512, 512))) for file in ("coffee.png", "astronaut.png")]
    messages = [user({"type": "video", "video": frames, "fps": 1}, "Describe this video in detail.")]
    metadata = {"fps": 1, "total_num_frames": 2, "duration": 2, "frames_indices": [0, 1]}
    size = {"size": {"longest_edge": 512}}
    theirs = {"videos": [np.stack(frames)], "videos_kwargs": {"video_metadata": [metadata], **size}}
    assert_same_tokens(name, messages, AutoProcessor.from_pretrained(name), {"videos_kwargs": size}, **theirs)
