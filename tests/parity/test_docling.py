"""granite-docling, with its real weights, writes transformers' tokens and keeps its tags."""

from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from PIL import Image, ImageDraw

from inlaid import Model, Processor
from inlaid.export import export
from support.conversations import assert_matches, assistant, image, user
from support.golden import load_model, reference_inputs

pytestmark = pytest.mark.parity

TOKENS = 28


@pytest.fixture(scope="module")
def checkpoint():
    return Path(
        snapshot_download("ibm-granite/granite-docling-258M", allow_patterns=["*.json", "*.jinja", "*.safetensors"])
    )


@pytest.fixture(scope="module")
def page():
    sheet = Image.new("RGB", (400, 512), "white")
    ImageDraw.Draw(sheet).text((40, 100), "The total is 42 euros.", "black", font_size=24)
    return image(np.array(sheet))


def test_every_tag_may_stand_in_a_message(checkpoint, page):
    from transformers import AutoTokenizer

    added = [token.content for token in AutoTokenizer.from_pretrained(checkpoint).added_tokens_decoder.values()]
    tags = "".join(tag for tag in added if not any(sign in tag for sign in ("|", "row_", "image", "-img")))
    messages = [user(page, "<chart>"), assistant(tags), user("Identify element at: <loc_247><loc_48>")]
    assert len(tags) > 800
    assert_matches(Processor.from_pretrained(checkpoint)(messages), reference_inputs(checkpoint, messages))


def test_a_page(checkpoint, page, tmp_path):
    import torch

    messages, options = [user(page, "Convert this page to docling.")], {"do_image_splitting": False}
    inputs = {name: torch.as_tensor(own) for name, own in reference_inputs(checkpoint, messages, **options).items()}
    theirs = load_model(checkpoint).generate(**inputs, max_new_tokens=TOKENS, do_sample=False, use_cache=True)
    model = Model.from_pretrained(export(checkpoint, tmp_path / "out", dtypes=["fp32"], progress=False))
    reply = model.generate(messages, max_new_tokens=TOKENS, **options)
    assert reply.token_ids == theirs[0, inputs["input_ids"].shape[1] :].tolist()
    assert reply.text.startswith("<doctag><") and "<loc_" in reply.text and "The total" in reply.text, reply.text
