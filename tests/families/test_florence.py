import pytest

from inlaid import InputError
from support.conversations import assert_matches, assert_same, image, noise, user
from support.family_references import auto

PIXELS = noise(70, 40)


def test_every_task(processor_of, folder_of):
    processor, reference = processor_of("florence2"), auto("AutoProcessor", folder_of("florence2"))
    prompts = [
        *reference.task_prompts_without_inputs,
        *(f"{task} a {{cup}} " for task in reference.task_prompts_with_input),
    ]
    assert len(prompts) == 15
    right = reference(text=prompts, images=[PIXELS] * 15, padding=True, return_tensors="np")
    inputs = processor.apply(prompts, {"image": [PIXELS] * 15})
    assert_matches(inputs, right)
    assert_same(processor.batch([[user(image(PIXELS), prompt)] for prompt in prompts]), inputs)
    assert inputs.decoder_input_ids == [[2]] * 15


def test_a_raw_prompt_may_name_a_region(processor_of, folder_of):
    prompt = "<REGION_TO_CATEGORY><loc_1><loc_1>"
    right = auto("AutoProcessor", folder_of("florence2"))(text=prompt, images=PIXELS, return_tensors="np")
    assert_matches(processor_of("florence2").apply(prompt, {"image": PIXELS}), right)


def test_a_tag_may_stand_for_the_picture(processor_of):
    processor = processor_of("florence2")
    assert_same(processor([user("<image><OD>")], images=PIXELS), processor.apply("<OD>", {"image": PIXELS}))


@pytest.mark.parametrize(
    ("parts", "words"), [([image(PIXELS), "<OCR> now"], "whole prompt"), ([image(PIXELS)] * 2, "limit of 1")]
)
def test_what_is_refused(processor_of, parts, words):
    with pytest.raises(InputError, match=words):
        processor_of("florence2")([user(*parts)])
