"""LFM2-VL and Gemma 4, whose pictures are sequences of patches with the channels last."""

import numpy as np
import pytest

from support.conversations import assert_matches, assert_same, image, noise, refusal, user
from support.family_references import expected

LARGE = [user(image(noise(100, 65)), "Hi")]


def tokens(inputs):
    return inputs.placeholders["image"][0].get_num_embeds


def test_lfm2s_own_max_image_tokens_is_not_the_budget(processor_of, changed):
    processor = processor_of("lfm2")
    assert tokens(processor(LARGE)) == 6 * 16 + 12
    assert tokens(processor(LARGE, max_image_tokens=60)) == 2 * 16 + 12
    assert tokens(processor(LARGE, max_image_tokens=8)) == 8

    own = processor(LARGE, images_kwargs={"max_image_tokens": 8})
    assert tokens(own) == 6 * 16 + 6
    assert_same(own, changed("lfm2", preprocessor_config={"max_image_tokens": 8})[0](LARGE))
    assert (
        len({inputs.hashes["image"][0] for inputs in (own, processor(LARGE), processor(LARGE, max_image_tokens=8))})
        == 3
    )


def test_lfm2_squeezes_a_sliver_into_one_sequence(processor_of):
    inputs = processor_of("lfm2")([user(image(noise(3, 200)))])
    assert inputs["spatial_shapes"].tolist() == [[32, 2]]
    assert inputs["pixel_attention_mask"].all()


@pytest.mark.parametrize("options", [{"min_tiles": 11}, {"tile_size": 36}, {"do_pad": False}], ids=str)
def test_lfm2_refuses_tiles_that_cannot_be_made(processor_of, options):
    refusal("invalid_option", processor_of("lfm2"), LARGE, **options)


def test_lfm2_adds_no_second_start_token_to_a_raw_prompt(processor_of):
    processor = processor_of("lfm2")
    assert processor.decode(processor.apply("Hi")["input_ids"][0], skip_special_tokens=False) == "Hi"


def test_gemma4_keeps_to_the_budgets_that_it_was_trained_with(processor_of, folder_of):
    processor = processor_of("gemma4")
    small = processor(LARGE, max_soft_tokens=70)
    assert_matches(small, expected("gemma4", folder_of("gemma4"), [LARGE], max_soft_tokens=70))
    budgeted = processor(LARGE, max_image_tokens=100)
    np.testing.assert_array_equal(budgeted["input_ids"], small["input_ids"])
    np.testing.assert_array_equal(budgeted["pixel_values"][:, : 70 * 9], small["pixel_values"])
    refusal("invalid_option", processor, LARGE, max_soft_tokens=100)


@pytest.mark.parametrize("name", ["lfm2", "lfm2-padded-tiles", "gemma4"])
def test_an_items_share_is_its_own_rows(name, processor_of):
    inputs = processor_of(name)([user(image(noise(20, 30)), image(noise(100, 65)))])
    shares = [item["pixel_values"] for item in inputs.per_item["image"]]
    np.testing.assert_array_equal(np.concatenate(shares), inputs["pixel_values"], strict=True)


@pytest.mark.parametrize(("name", "larger"), [("lfm2", {"tile_size": 48}), ("gemma4", {"max_soft_tokens": 280})])
def test_a_picture_with_its_own_settings_sets_the_padding_for_all(name, larger, processor_of):
    processor, pixels = processor_of(name), noise(100, 65)
    first, second = processor([user(image(pixels))]), processor([user(image(pixels))], **larger)
    both = processor([user(image(pixels), image(pixels, **larger))])
    rows, length = first["pixel_values"].shape[:2]
    for key in {"pixel_values", "pixel_attention_mask", "image_position_ids"} & set(both):
        np.testing.assert_array_equal(both[key][:rows, :length], first[key], strict=True)
        np.testing.assert_array_equal(both[key][rows:], second[key], strict=True)
        assert (both[key][:rows, length:] == (-1 if key == "image_position_ids" else 0)).all()
