import numpy as np
import pytest

from inlaid import InlaidError, InputError
from support.conversations import assert_matches, assert_same, image, user
from support.families import JANUS_BOS, JANUS_EOS, JANUS_PAD
from support.family_references import JANUS_SYSTEM, expected

TAG, START, END = "<image_placeholder>", "<begin_of_image>", "<end_of_image>"
WHITE = np.full((20, 30, 3), 255, np.uint8)
FULL_SIZE = {"preprocessor_config": {"image_size": 384}, "processor_config": {"num_image_tokens": 576}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def test_deepseeks_own_conversation(changed):
    processor, _ = changed("janus-pro", **FULL_SIZE)
    inputs = processor([said("<|User|>", f"{TAG}\nWhat is it? ", images=[WHITE]), said("<|Assistant|>", "")])
    assert inputs.prompts == [f"{JANUS_SYSTEM}\n\n<|User|>: {TAG}\nWhat is it?\n\n<|Assistant|>:"]
    assert processor.decode(inputs["input_ids"][0]) == JANUS_BOS + inputs.prompts[0].replace(
        TAG, START + TAG * 576 + END
    )
    assert inputs["pixel_values"].shape == (1, 1, 3, 384, 384)
    assert inputs["images_emb_mask"].shape == (1, 1, 576)
    assert inputs["images_seq_mask"].sum() == 576
    assert inputs.stop == ["<|User|>", JANUS_EOS]


@pytest.mark.parametrize(
    ("name", "size", "rows"),
    [("janus-pro", (1000, 333), 127), ("janus-pro", (2000, 20), 14), ("janus-hf", (1000, 333), 128)],
)
def test_sizes_and_the_grey_of_the_padding(changed, name, size, rows):
    processor = changed(name)[0]
    pixels = processor([user(image(np.full((*size[::-1], 3), 255, np.uint8)))], image_size=384)["pixel_values"]
    column = pixels.reshape(3, 384, 384)[0, :, 0]
    assert np.flatnonzero(column == 1).tolist() == list(range((384 - rows) // 2, (384 - rows) // 2 + rows))
    assert column[0] == pytest.approx(-0.00392, abs=1e-5)


def test_system_messages_and_early_role_names(processor_of):
    turns = [said("system", "Be brief."), said("user", "A"), said("assistant", "B"), said("user", "C")]
    inputs = processor_of("janus-1.3b")(turns)
    assert inputs.prompts == [f"Be brief.\n\nUser: A\n\nAssistant: B{JANUS_EOS}User: C\n\nAssistant:"]
    assert processor_of("janus-pro")([said("system", ""), turns[1]]).prompts == ["<|User|>: A\n\n<|Assistant|>:"]
    assert inputs["images_emb_mask"].shape == (1, 0, 9)


@pytest.mark.parametrize(("tags", "images"), [(2, 1), (1, 2)])
def test_tags_and_pictures_must_agree(processor_of, tags, images):
    with pytest.raises(InputError) as caught:
        processor_of("janus-pro")([said("user", TAG * tags)], images=[WHITE] * images)
    assert (caught.value.details["found"], caught.value.details["expected"]) == (tags, images)


def test_named_templates(changed):
    turns = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}<|Assistant|>:"
    templates = [{"name": "default", "template": turns}, {"name": "text_to_image", "template": turns + START}]
    processor, _ = changed("janus-pro", tokenizer_config={"chat_template": templates})
    plain = f"{JANUS_BOS}<|User|>: A cat\n\n<|Assistant|>:"

    def decoded(**options):
        return processor.decode(processor([said("<|User|>", "A cat")], **options)["input_ids"][0])

    assert decoded() == plain
    assert decoded(chat_template="text_to_image") == decoded(generation_mode="image") == plain + START
    assert decoded(chat_template="text_to_image", generation_mode="image") == plain + START


def test_text_to_image_with_guidance(processor_of):
    processor = processor_of("janus-pro")
    inputs = processor.batch([[user("A cat")], [user("A cat on a mat")]], generation_mode="image", guidance=True)
    lengths, rows = inputs["attention_mask"].sum(axis=1), list(map(processor.decode, inputs["input_ids"]))
    margin = JANUS_PAD * (lengths[2] - lengths[0])
    assert rows[0] == f"{margin}{JANUS_BOS}<|User|>: A cat\n\n<|Assistant|>:{START}"
    assert rows[1] == f"{margin}{JANUS_BOS}{JANUS_PAD * (lengths[0] - 2)}{START}"
    assert rows[3] == f"{JANUS_BOS}{JANUS_PAD * (lengths[2] - 2)}{START}"


def test_transformers_text_to_image(processor_of, folder_of):
    messages = [user("A cat")]
    found = processor_of("janus-hf")(messages, generation_mode="image")
    assert_matches(found, expected("janus-hf", folder_of("janus-hf"), [messages], generation_mode="image"))


def test_add_special_token_keeps_the_tag(changed):
    processor, _ = changed("janus-pro", processor_config={"add_special_token": True})
    inputs = processor.apply(f"a{TAG}b", {"image": WHITE})
    assert processor.decode(inputs["input_ids"][0]) == f"{JANUS_BOS}a{TAG}{START}{TAG * 9}{END}b"
    assert inputs["images_seq_mask"].sum() == 10


def test_the_settings_of_an_onnx_export(changed, processor_of):
    square = {"width": 48, "height": 48}
    pixels, tags = (
        {"size": square, "pad_size": square, "do_pad": True},
        {"image_start_tag": START, "image_end_tag": END},
    )
    processor, _ = changed("janus-pro", preprocessor_config=pixels, processor_config=tags)
    assert_same(processor([user(image(WHITE))]), processor_of("janus-pro")([user(image(WHITE))]))
    for setting in ({"size": {"width": 48, "height": 40}}, {"sft_format": "plain"}, {"image_tag": "<img>"}):
        with pytest.raises(InlaidError, match=next(iter(setting))):
            changed("janus-pro", preprocessor_config=setting)
