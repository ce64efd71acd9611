"""The other SmolVLM models, with their real weights, against transformers on torch."""

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from PIL import Image

from inlaid import Model
from inlaid.export import export
from support.conversations import image, user
from support.golden import load_model, reference_inputs
from support.paths import PHOTOS

pytestmark = pytest.mark.parity

TOKENS, ONE_TILE = 12, {"do_image_splitting": False}


@pytest.mark.parametrize("name", ["SmolVLM-500M-Instruct", "SmolVLM2-256M-Video-Instruct"])
def test_greedy_tokens(name, tmp_path):
    import torch

    checkpoint = snapshot_download(f"HuggingFaceTB/{name}", allow_patterns=["*.json", "*.txt", "*.safetensors"])
    messages = [user(image(np.asarray(Image.open(PHOTOS / "coffee.png").convert("RGB"))), "Describe this in detail.")]
    inputs = {key: torch.as_tensor(value) for key, value in reference_inputs(checkpoint, messages, **ONE_TILE).items()}
    greedy = {"max_new_tokens": TOKENS, "min_new_tokens": TOKENS, "do_sample": False}
    right = load_model(checkpoint).generate(**inputs, **greedy)[0, -TOKENS:].tolist()

    model = Model.from_pretrained(export(checkpoint, tmp_path / "out", dtypes=["fp32"], progress=False))
    assert model.generate(messages, **greedy, **ONE_TILE).token_ids == right
