import pytest
from tokenizers import Tokenizer

from inlaid import InputError
from support import vocabularies
from support.conversations import assert_matches, assert_same, image, noise, refusal, user
from support.families import build
from support.family_references import auto

PIXELS = noise(70, 40)


@pytest.fixture(scope="module")
def everywhere(runtime, folder_of):
    return runtime.processor(folder_of("florence2"))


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


def test_a_message_may_name_a_region(processor_of):
    processor, prompt = processor_of("florence2"), "<REGION_TO_CATEGORY><loc_1><loc_1>"
    assert_same(processor([user(image(PIXELS), prompt)]), processor.apply(prompt, {"image": PIXELS}))


def test_tokens_are_added_as_microsofts_processor_adds_them(runtime, tmp_path):
    data = vocabularies.byte_level(["<s>", "<pad>", "</s>", "<unk>", "<mask>"], bos="<s>", eos="</s>")
    size = Tokenizer.from_buffer(data).get_vocab_size()
    folder = build("florence2", tmp_path, config={"text_config": {"vocab_size": size + 1024}})
    (folder / "tokenizer.json").write_bytes(data)
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 1024}')
    processor, markup = runtime.processor(folder), "<od><loc_0><loc_999><sep><poly><and>"
    ids = processor([user(image(PIXELS), markup)])["input_ids"][0].tolist()
    # As published, BART's 50,265 tokens are followed by <loc_0> at 50,269, <poly> at 51,286 and <image> at 51,289.
    assert [token - size for token in ids if token >= size] == [1024] * 5 + [0, 4, 1003, 1014, 1021, 1023]
    assert processor.decode(ids[5:]) == f"<s>{markup}</s>"
    assert processor.decode(processor.apply(["a", "a <and>"])["input_ids"][0].tolist()) == "<s>a</s><pad><pad>"


def box(*bins):
    return "".join(f"<loc_{n}>" for n in bins)


@pytest.mark.parametrize(
    ("task", "reply", "parsed"),
    [
        ("<CAPTION>", "<s> A cup. </s>", "A cup."),
        (
            "<OD>",
            f"</s><s>cup{box(0, 0, 999, 499, 100, 100, 200, 200)}spoon{box(500, 500, 501, 501)}</s>",
            {"bboxes": [[0, 0, 639, 239], [64, 48, 128, 96], [320, 240, 320, 240]], "labels": ["cup", "cup", "spoon"]},
        ),
        (
            "<CAPTION_TO_PHRASE_GROUNDING>",
            f"it{box(1, 2, 3, 4)} a cup{box(100, 100, 200, 200)}",
            {"bboxes": [[64, 48, 128, 96]], "labels": ["a cup"]},
        ),
        (
            "<OCR_WITH_REGION>",
            f"Café{box(0, 0, 100, 0, 100, 100, 0, 100)}",
            {"quad_boxes": [[0, 0, 64, 0, 64, 48, 0, 48]], "labels": ["Café"]},
        ),
        (
            "<REGION_TO_SEGMENTATION>",
            f"{box(0, 0, 100, 0, 100, 100)}<sep>{box(200, 200, 500)}",
            {"polygons": [[[0, 0, 64, 0, 64, 48], [128, 96]]], "labels": [""]},
        ),
        (
            "<OPEN_VOCABULARY_DETECTION>",
            f"cup<poly>{box(0, 0, 100, 100)}</poly>",
            {"bboxes": [], "bboxes_labels": [], "polygons": [[[0, 0, 64, 48]]], "polygons_labels": ["cup"]},
        ),
    ],
)
def test_parse(everywhere, task, reply, parsed):
    assert everywhere.parse(reply, task=task, size=(640, 480)) == {task: parsed}


def test_what_parse_refuses(everywhere, tiny):
    assert everywhere.parse("A cup.", task="<CAPTION>") == {"<CAPTION>": "A cup."}
    assert "`size`" in refusal("invalid_option", everywhere.parse, "cup", task="<OD>").message
    assert "width and height" in refusal("invalid_option", everywhere.parse, "cup", task="<OD>", size=(0, 5)).message
    assert "no tasks" in refusal("invalid_option", tiny.parse, "cup", task="<OD>", size=(5, 5)).message
