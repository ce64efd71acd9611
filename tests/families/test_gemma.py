"""Gemma 3 and PaliGemma."""

import pytest

from inlaid import InputError
from support.conversations import assert_matches, assert_same, image, noise, user
from support.families import read
from support.family_references import auto, expected

PIXELS = noise(130, 40)
CROPS = {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 20}


@pytest.mark.parametrize("options", [{}, CROPS])
@pytest.mark.parametrize("prompt", ["a\n@\nb", "\n\n@\n\n", "@@", "a @\n@ b"])
def test_newlines_merge_in_prompts_of_text_and_of_ids(processor_of, folder_of, prompt, options):
    processor, reference = processor_of("gemma3"), auto("AutoProcessor", folder_of("gemma3"))
    pictures, prompt = [PIXELS] * prompt.count("@"), prompt.replace("@", "<start_of_image>")
    right = reference(text=prompt, images=[pictures], return_tensors="np", **options)
    assert_matches(processor.apply(prompt, {"image": pictures}, **options), right)
    assert_matches(processor.apply(reference.tokenizer.encode(prompt), {"image": pictures}, **options), right)


def test_pan_and_scan_from_the_config(changed, processor_of):
    messages = [user(image(PIXELS))]
    inputs = changed("gemma3", preprocessor_config=CROPS)[0](messages)
    assert len(inputs["pixel_values"]) == 4
    assert_same(inputs, processor_of("gemma3")(messages, **CROPS))


@pytest.mark.parametrize("side", ["left", "right"])
def test_suffixes_and_labels(processor_of, folder_of, side):
    batch = [[user(image(PIXELS), "detect cup")], [user(image(PIXELS), image(PIXELS), "segment <loc0001>")]]
    options = {"suffix": ["<loc0001><loc1023><seg007> cup", "\nno"], "padding_side": side}
    inputs = processor_of("paligemma").batch(batch, **options)
    assert_matches(inputs, expected("paligemma", folder_of("paligemma"), batch, **options))
    assert (inputs["labels"][0] != -100).sum() == 3 + len(processor_of("paligemma").apply(" cup")["input_ids"][0]) - 1


def test_a_suffix_is_counted_and_stays_text(processor_of, folder_of):
    processor, messages = processor_of("paligemma"), [user(image(PIXELS), "caption")]
    inputs = processor(messages, suffix="<bos><image>")
    special = {token["id"] for token in read(folder_of("paligemma"), "tokenizer")["added_tokens"] if token["special"]}
    assert len(special.intersection(inputs["labels"][0].tolist())) == 1
    assert processor.count(messages, suffix="<bos><image>") == inputs["input_ids"].size
    with pytest.raises(InputError, match="2 suffix"):
        processor(messages, suffix=["a", "b"])


def test_pictures_are_inserted_or_go_at_their_tags(processor_of, folder_of):
    processor, reference = processor_of("paligemma"), auto("AutoProcessor", folder_of("paligemma"))
    for prompts, pictures in [(["a", "b c"], [PIXELS] * 2), (["x<image>y<image>z", "<image>"], [PIXELS] * 3)]:
        right = reference(text=prompts, images=pictures, padding=True, return_tensors="np")
        assert_matches(processor.apply(prompts, {"image": pictures}), right)
    ids = processor.apply("a")["input_ids"][0]
    assert_same(processor.apply(ids, {"image": [PIXELS] * 2}), processor.apply("a", {"image": [PIXELS] * 2}))
    with pytest.raises(InputError, match="expected 2"):
        processor.apply("<image>a", {"image": [PIXELS] * 2})


def test_paligemma_does_not_chat(processor_of):
    with pytest.raises(InputError, match="one user message"):
        processor_of("paligemma")([user(image(PIXELS), "a"), {"role": "assistant", "content": "b"}, user("c")])
