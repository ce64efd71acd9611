"""Raw prompts, ready-made embeddings, per-item outputs and dummy inputs."""

import random

import numpy as np

from support.conversations import assert_same, noise, png, refusal, user


def test_text_ids_and_chat_agree(smolvlm, smolvlm_settings):
    from transformers import AutoTokenizer

    tokenizer, draw = AutoTokenizer.from_pretrained(smolvlm_settings), random.Random(0)
    for _ in range(20):
        parts = [draw.choice(["a", " b", "\n", "\n\n", "é ", noise(draw.randint(1, 99), 40)]) for _ in range(6)]
        items = {"image": [part for part in parts if not isinstance(part, str)]}
        chat = smolvlm([user(*parts)], pixels=False)
        for prompt in (chat.prompts[0], tokenizer(chat.prompts[0])["input_ids"]):
            raw = smolvlm.apply(prompt, items, pixels=False)
            assert_same(raw, chat)
            assert (raw.placeholders, raw.hashes) == (chat.placeholders, chat.hashes)


def test_count_mismatches_give_both_numbers_and_a_cause(tiny):
    few = refusal("placeholder_count", tiny.apply, "<image>", {"image": [png(), png()]})
    assert few.details == {"modality": "image", "expected": 2, "found": 1}
    assert "missing" in few.message
    assert "left out" in refusal("placeholder_count", tiny.apply, "<image><image>", {"image": png()}).message
    expanded = tiny.apply("<image>", {"image": png()})["input_ids"][0]
    assert "expanded already" in refusal("placeholder_count", tiny.apply, expanded, {"image": png()}).message
    refusal("unknown_modality", tiny.apply, "", {"audio": [1]})


def test_limits_per_modality(runtime, tiny_folder):
    processor = runtime.processor(tiny_folder, limits={"per_modality": {"image": 1}})
    assert "2 image item(s), above the limit of 1" in refusal("limit", processor, [user(png(), png())]).message


def test_uuids(tiny):
    full = tiny.apply("<image>", {"image": [png()]}, uuids={"image": ["raw"]})
    assert_same(tiny.apply("<image>", {"image": [None]}, uuids={"image": ["raw"]}), full)
    refusal("uuid_count", tiny.apply, "<image>", {"image": [png()]}, uuids={"image": []})


def test_each_item_has_its_share_of_the_pixels(tiny):
    pictures = [png(200, 40), png(90, 90)]
    inputs = tiny.apply("<image> <image>", {"image": pictures})
    for picture, item in zip(pictures, inputs.per_item["image"], strict=True):
        assert np.array_equal(item["pixel_values"], tiny.apply("<image>", {"image": picture})["pixel_values"][0])
    assert {"read", "layout", "tensors"} <= set(inputs.timings)


def test_embeddings_are_items_and_leave_the_cache_on(tiny):
    embeds = np.arange(20 * 64, dtype=np.float32).reshape(20, 64)
    pictures = tiny.apply("<image><image>", {"image": [png(), png(seed=9)]})
    mixed = tiny.apply("<image><image>", {"image": [{"image_embeds": embeds, "width": 90, "height": 60}, png(seed=9)]})
    assert np.array_equal(mixed["input_ids"], pictures["input_ids"])
    assert np.array_equal(mixed["pixel_values"], pictures["pixel_values"][:, 5:])
    assert np.array_equal(mixed.per_item["image"][0]["image_embeds"], embeds)
    assert mixed.cached["image"] == [False, True]

    alone = tiny.apply("<image><image>", {"image": embeds[:8].reshape(2, 4, 64)})
    assert [span.get_num_embeds for span in alone.placeholders["image"]] == [4, 4]
    assert "pixel_values" not in alone
    assert "(tokens, 64)" in refusal("invalid_embeddings", tiny.apply, "<image>", {"image": [embeds[:, :9]]}).message
    assert "width" in refusal("invalid_embeddings", tiny.apply, "<image>", {"image": [embeds]}).message


def test_dummy_inputs_are_the_largest_request_and_only_shrink(smolvlm):
    def tokens(**options):
        inputs = smolvlm.dummy_inputs({"image": 2}, pixels=False, **options)
        return [span.get_num_embeds for span in inputs.placeholders["image"]]

    assert tokens() == tokens(width=10**6) == [17 * 64] * 2
    assert tokens(height=10) == [5 * 64] * 2
    assert smolvlm.dummy_inputs(max_image_tokens=64)["pixel_values"].shape == (1, 1, 3, 512, 512)
