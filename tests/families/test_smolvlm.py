"""The real model's tensors are transformers' own, byte for byte, in every runtime."""

import io
from functools import cache

import numpy as np
import pytest
from PIL import Image

from support import reference
from support.conversations import assert_same, assistant, noise, png, turn, user
from support.paths import PHOTOS
from support.picture_files import save
from support.strings import awkward


@pytest.fixture(scope="module")
def transformers(smolvlm_settings):
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(smolvlm_settings, backend="pil")

    def run(conversations, chat=None, **options):
        prompts = processor.apply_chat_template(conversations, **(chat or {"add_generation_prompt": True}))
        images = [
            [Image.open(io.BytesIO(p["image"])) for m in row for p in m["content"] if p["type"] == "image"]
            for row in conversations
        ]
        with reference.horizontal_first():
            given = {"images": images if any(images) else None, "padding": True, "return_tensors": "np"}
            return dict(processor(text=prompts, **given, **options))

    return run


@cache
def photo(width, height):
    picture = Image.open(PHOTOS / "coffee.png").convert("RGB").resize((width, height))
    return save(np.asarray(picture) // 2 + noise(width, height) // 8, "JPEG", quality=90)


@pytest.mark.parametrize("size", [(1, 1), (3, 300), (2500, 1), (640, 480), (513, 511), (1081, 1919), (4032, 3024)])
def test_one_picture(smolvlm, transformers, size):
    messages = [user(photo(*size), "What is this?")]
    assert_same(smolvlm(messages), transformers([messages]))


def test_no_picture(smolvlm, transformers):
    messages = [turn("system", "Be brief."), user("Count:\n\n1. one\n    2. two  3"), assistant("Done."), user("Hi")]
    assert_same(smolvlm(messages), transformers([messages]))


def test_several_pictures_and_turns(smolvlm, transformers):
    wide, tall = png(700, 130), photo(90, 400)
    messages = [user("Compare\n", wide, "\n\nand", tall), assistant("They differ."), user(wide, "Again?")]
    assert_same(smolvlm(messages), transformers([messages]))


@pytest.mark.parametrize(
    "options",
    [{"do_image_splitting": False}, {"size": {"longest_edge": 700}}, {"size": {"longest_edge": 600}, "resample": 3}],
)
def test_options(smolvlm, transformers, options):
    messages = [user(photo(333, 500), "Hi")]
    assert_same(smolvlm(messages, **options), transformers([messages], **options))


@pytest.mark.parametrize("side", ["left", "right"])
def test_batches(smolvlm, transformers, side):
    rows = [[user("Only text")], [user(png(400, 90), png(50, 50), "Two")], [user("One", png(80, 200))]]
    options = {"padding_side": side, "size": {"longest_edge": 1024}}
    inputs = smolvlm.batch(rows, **options)
    assert_same(inputs, transformers(rows, **options))

    marked = np.zeros(inputs["input_ids"].shape, bool)
    for row, span in zip(inputs.rows["image"], inputs.placeholders["image"], strict=True):
        marked[row, span.offset : span.offset + span.length] = span.is_embed
    assert np.array_equal(marked, inputs["input_ids"] == 49190)


def test_continuing_a_reply(smolvlm, transformers):
    messages = [user("Hi"), assistant("It is a")]
    expected = transformers([messages], {"continue_final_message": True})
    assert_same(smolvlm(messages, continue_final_message=True), expected)


def test_awkward_text_gives_the_references_ids(smolvlm, transformers):
    rows = [[user(words)] for words in awkward(300, seed=5) if "<" not in words]
    assert_same(smolvlm.batch(rows), transformers(rows))


def test_the_worked_example(smolvlm):
    inputs = smolvlm([user(photo(640, 480), "Hi")], pixels=False)
    assert inputs["input_ids"].shape == (1, 871)
    assert inputs.placeholders["image"][0].get_num_embeds == 832
    assert set(inputs) == {"input_ids", "attention_mask"}
