import io
import json
from base64 import b64encode

import numpy as np
import pytest
import sentencepiece

from inlaid import InlaidError, InputError, Processor
from support.conversations import assert_matches, assert_same, assistant, image, noise, refusal, user
from support.families import SUBJECTS, build, read
from support.family_references import LLAVA_SYSTEM, expected
from support.paths import PHOTOS
from support.strings import awkward
from support.vocabularies import PROSE

PHOTO = b64encode((PHOTOS / "coffee.png").read_bytes()).decode()
PIXELS = noise(120, 100)
published = pytest.mark.skipif("published-llava" not in SUBJECTS, reason="needs LLaVA's published vocabulary")


def instance(prompt):
    return {"prompt": prompt, "base64_image": PHOTO}


@pytest.mark.parametrize(
    ("name", "prompt", "written"),
    [
        ("llava-original", "What is this?", "<image>\nWhat is this?"),
        ("llava-original", "Is <image-placeholder> a cup?", "Is <image> a cup?"),
    ],
)
def test_a_vertex_instance(processor_of, name, prompt, written):
    inputs = processor_of(name)(instance(prompt))
    assert inputs.prompts == [f"{LLAVA_SYSTEM} USER: {written} ASSISTANT:"]
    assert list(inputs) == ["input_ids", "pixel_values"]
    assert (inputs["input_ids"] == -200).sum() == 1
    assert (inputs["pixel_values"].dtype, inputs["pixel_values"].shape) == (np.float16, (1, 3, 28, 28))
    assert inputs.stop == ["</s>"]


def test_several_instances_are_padded_on_the_left(processor_of):
    processor, instances = processor_of("llava-original"), [instance("Hi"), instance("What is in this picture?")]
    inputs = processor.batch(instances)
    for row, mask, own in zip(inputs["input_ids"], inputs["attention_mask"], instances, strict=True):
        assert mask[-1] == 1
        np.testing.assert_array_equal(row[mask == 1], processor(own)["input_ids"][0])
    assert inputs["pixel_values"].shape == (2, 3, 28, 28)


def test_markers_are_written_once(processor_of):
    processor = processor_of("llava-original-anyres")
    marked = processor.apply("a <im_start><image><im_end> b", {"image": PIXELS})
    assert processor.decode(marked["input_ids"][0]).count("<im_start>") == 1
    assert_same(processor.apply("a <image> b", {"image": PIXELS}), marked)
    assert_same(processor.apply(marked["input_ids"][0], {"image": PIXELS}), marked)


def test_a_budget_counts_the_features_behind_the_sentinel(processor_of):
    processor, messages = processor_of("llava-original-anyres"), [user(image(PIXELS))]
    assert processor(messages)["pixel_values"].shape[1] == 5
    assert processor(messages, max_image_tokens=16)["pixel_values"].shape[1] == 3
    with pytest.raises(InputError, match="at least 4"):
        processor_of("llava-original")(messages, max_image_tokens=3)


def test_any_other_aspect_ratio_is_clips_crop(changed, processor_of):
    found = changed("llava-original", config={"image_aspect_ratio": None})[0]([user(image(PIXELS))])
    cropped = processor_of("llava")([user(image(PIXELS))])["pixel_values"]
    np.testing.assert_array_equal(found["pixel_values"], cropped.astype(np.float16), strict=True)


def test_an_unknown_tower_needs_its_settings(changed):
    with pytest.raises(InlaidError, match=r"siglip.*preprocessor_config"):
        changed("llava-original", config={"mm_vision_tower": "google/siglip-so400m-patch14-384"})


@published
def test_the_published_ids(changed):
    ending = [29871, 13, 5618, 338, 445, 29973, 319, 1799, 9047, 13566, 29901]
    processor, folder = changed("published-llava")
    assert processor(instance("What is this?"))["input_ids"][0].tolist() == [
        1,
        3148,
        1001,
        29901,
        29871,
        *[32000] * 576,
        *ending,
    ]

    original = {"model_type": "llava", "mm_vision_tower": "openai/clip-vit-large-patch14-336"}
    (folder / "config.json").write_text(json.dumps(original))
    for path in [*folder.glob("chat_template.*"), *folder.glob("*processor_config.json")]:
        path.unlink()
    inputs = Processor.from_pretrained(folder)(instance("What is this?"))
    assert inputs["input_ids"].shape == (1, 47)
    assert inputs["input_ids"][0, -16:].tolist() == [3148, 1001, 29901, 29871, -200, *ending]
    assert inputs["pixel_values"].shape == (1, 3, 336, 336)


def test_next_at_full_size(changed):
    points = [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]
    pixels = {"size": 336, "crop_size": 336, "image_grid_pinpoints": points}
    processor, _ = changed("llava-next", preprocessor_config=pixels, processor_config={"patch_size": 14})
    inputs = processor([user(image(np.zeros((480, 640, 3), np.uint8)))])
    assert (inputs["pixel_values"].shape[1], inputs.placeholders["image"][0].length) == (5, 2340)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 35, "crop_size": 28},
        {"size": {"height": 21, "width": 35}, "do_center_crop": False},
        {"size": {"shortest_edge": 21}, "do_center_crop": False},
        {"crop_size": {"height": 14, "width": 21}, "resample": 2, "do_normalize": False, "do_pad": True},
        {"image_processor_type": "SiglipImageProcessor", "size": [14, 28], "image_mean": None, "image_std": None},
    ],
)
def test_other_spellings_and_sizes(changed, settings):
    processor, folder = changed("llava", preprocessor_config=settings)
    settings = {name: value for name, value in read(folder, "preprocessor_config").items() if value is not None}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    messages = [user(image(PIXELS), "Hi")]
    assert_matches(processor(messages), expected("llava", folder, [messages]))


def test_an_old_folder_takes_its_token_count_from_the_model(tmp_path, processor_of):
    (build("llava", tmp_path) / "processor_config.json").unlink()
    assert_same(
        Processor.from_pretrained(tmp_path)([user(image(PIXELS))]), processor_of("llava")([user(image(PIXELS))])
    )


@pytest.fixture(scope="module")
def pieces():
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*PROSE, LLAVA_SYSTEM] * 20 + awkward(300, seed=0)),
        model_writer=file,
        model_type="bpe",
        vocab_size=1500,
        character_coverage=0.98,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    return file.getvalue()


def sentencepiece_folder(folder, data, **config):
    (build("llava-original", folder) / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(data)
    named = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>", "unk_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(named | config))
    return folder


@pytest.mark.parametrize("legacy", [True, False])
def test_a_folder_with_only_a_sentencepiece_model(runtime, pieces, tmp_path, legacy):
    processor = runtime.processor(sentencepiece_folder(tmp_path, pieces, legacy=legacy))
    reference = sentencepiece.SentencePieceProcessor(model_proto=pieces)
    texts = [text for text in [*PROSE, " spaced  out", *awkward(150, seed=3)] if text and "<" not in text]
    inputs = processor.apply([f"{text}<image>{text}" for text in texts], {"image": [PIXELS] * len(texts)}, pixels=False)
    for text, ids, mask in zip(texts, inputs["input_ids"], inputs["attention_mask"], strict=True):
        assert ids[mask == 1].tolist() == [1, *reference.encode(text), -200, *reference.encode(text)], text

    # Only the legacy rule puts a space after a control token.
    after = processor.apply("</s>USER")["input_ids"][0, 2:].tolist()
    assert "".join(map(reference.id_to_piece, after)) == "▁" * legacy + "USER"


def test_a_damaged_sentencepiece_model(pieces, tmp_path):
    with pytest.raises(InlaidError, match=r"tokenizer\.model"):
        Processor.from_pretrained(sentencepiece_folder(tmp_path, pieces[:1001]))


def test_an_instance_as_the_handler_takes_it(runtime, folder_of):
    processor, plain = runtime.processor(folder_of("llava-original")), instance("Is <image-placeholder> a cup?")
    assert_same(processor([plain | {"key": 7}]), processor(plain))
    twice = processor(instance("Is <image-placeholder> like <image-placeholder>, or <image>?"))
    assert (twice["input_ids"] == -200).sum() == len(twice["pixel_values"]) == 2
    assert "batch" in refusal("invalid_message", processor, [plain, plain]).message


@pytest.mark.parametrize(("config", "skipped"), [({"mm_use_im_patch_token": False}, 0), ({}, 1)])
def test_markers_are_added_as_llavas_loader_adds_them(runtime, pieces, tmp_path, config, skipped):
    folder = sentencepiece_folder(tmp_path, pieces, legacy=False)
    (folder / "config.json").write_text(json.dumps(read(folder, "config") | config | {"mm_use_im_start_end": True}))
    processor, size = runtime.processor(folder), len(sentencepiece.SentencePieceProcessor(model_proto=pieces))
    ids = processor(instance("<image-placeholder> is <im_end>"))["input_ids"][0].tolist()
    assert [token for token in ids if not 0 <= token < size] == [size + skipped, -200, size + skipped + 1]
    assert processor.decode(ids).endswith("<im_start><im_end> is <im_end> ASSISTANT:")


def test_the_slow_tokenizer_comes_first(runtime, pieces, tmp_path):
    alone = runtime.processor(sentencepiece_folder(tmp_path / "alone", pieces, legacy=False))
    both = sentencepiece_folder(tmp_path / "both", pieces, legacy=False)
    (both / "tokenizer.json").write_bytes(SUBJECTS["llava"].files()["tokenizer.json"])
    assert_same(runtime.processor(both).apply("</s>USER"), alone.apply("</s>USER"))


LLAMA_2 = (
    "<<SYS>>\nYou are a helpful language and vision assistant. You are able to understand the visual content that the "
    "user provides, and assist the user with a variety of tasks using natural language.\n<</SYS>>\n\n"
)


@pytest.mark.parametrize(
    ("config", "written"),
    [
        ({}, f"{LLAVA_SYSTEM} USER: <image>\nA ASSISTANT: B</s>USER: C ASSISTANT:"),
        ({"model_type": "llava_mistral"}, "[INST] <image>\nA [/INST] B </s>[INST] C [/INST]"),
        ({"_name_or_path": "Llama-2-13b-chat"}, f"[INST] {LLAMA_2}<image>\nA [/INST] B </s><s>[INST] C [/INST]"),
        (
            {"_name_or_path": "NousResearch/Nous-Hermes-2-Yi-34B"},
            "<|im_start|>system\nAnswer the questions.<|im_end|><|im_start|>user\n<image>\nA<|im_end|>"
            "<|im_start|>assistant\nB<|im_end|><|im_start|>user\nC<|im_end|><|im_start|>assistant\n",
        ),
    ],
    ids=["vicuna", "mistral", "llama-2", "yi"],
)
def test_llavas_own_choice_of_conversation(runtime, tmp_path, config, written):
    inherited = {"chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}
    processor = runtime.processor(build("llava-original", tmp_path, config=config, tokenizer_config=inherited))
    messages = [user(image(PIXELS), "A"), assistant("B"), user("C")]
    assert processor(messages).prompts == [written]
    assert processor(instance("A")).prompts == [f"{LLAVA_SYSTEM} USER: <image>\nA ASSISTANT:"]
    assert processor(instance("A"), conv_mode="mistral_instruct").prompts == ["[INST] <image>\nA [/INST]"]
    assert processor(messages, chat_template="tokenizer").prompts == ["<image>\nABC"]


@pytest.mark.parametrize(
    ("config", "before", "after"), [({"add_eos_token": True}, [1], [2]), ({"add_bos_token": False}, [], [])]
)
def test_the_tokens_around_a_text_follow_the_config(runtime, pieces, tmp_path, config, before, after):
    ids = runtime.processor(sentencepiece_folder(tmp_path, pieces, **config)).apply("Hi")["input_ids"][0].tolist()
    assert ids == [*before, *sentencepiece.SentencePieceProcessor(model_proto=pieces).encode("Hi"), *after]


def test_a_later_kind_of_tiling_is_refused(changed):
    with pytest.raises(InlaidError, match="anyres_max_9"):
        changed("llava-original", config={"image_aspect_ratio": "anyres_max_9"})
