"""What holds for every family, on stand-in folders and on the published ones that are to hand."""

import json

import numpy as np
import pytest

from inlaid import InlaidError, InputError, Processor
from inlaid.core.progress import Progress
from inlaid.native.sync import run_sync
from support.conversations import assert_matches, assert_same, image, noise, parts_of, user
from support.families import STAND_INS, SUBJECTS, build, read
from support.family_references import expected
from support.picture_files import save
from support.random_chats import clip, conversation, picture

every = pytest.mark.parametrize("name", SUBJECTS)
stand_ins = pytest.mark.parametrize("name", STAND_INS)


@pytest.fixture
def random(name):
    return np.random.default_rng(list(name.encode()))


@pytest.fixture
def subject(name):
    return SUBJECTS[name]


@pytest.fixture
def processor(name, processor_of):
    return processor_of(name)


def features(inputs):
    return [span.get_num_embeds for span in inputs.placeholders["image"]]


@every
def test_equals_the_reference(name, subject, processor, folder_of, random):
    for _ in range(2 if subject.published else 8):
        messages = conversation(subject, random)
        options = {"max_length": 10**6, **subject.options}
        inputs = processor(messages, **options)
        assert_matches(inputs, expected(name, folder_of(name), [messages]))
        assert processor.count(messages, **options) == inputs["input_ids"].shape[1]


@stand_ins
def test_a_batch_equals_the_reference(name, subject, processor, folder_of, random):
    batch = [conversation(subject, random) for _ in range(3)]
    inputs = processor.batch(batch, **subject.options)
    assert_matches(inputs, expected(name, folder_of(name), batch))

    # Each item's place and pixels are those that it has alone, whatever the padding.
    alone = [processor(messages, **subject.options) for messages in batch]
    pairs = [
        (own, span, part)
        for own in alone
        for span, part in zip(own.placeholders["image"], own.per_item["image"], strict=True)
    ]
    placed = zip(inputs.rows["image"], inputs.placeholders["image"], inputs.per_item["image"], strict=True)
    for (row, span, part), (own, own_span, own_part) in zip(placed, pairs, strict=True):
        ids = inputs["input_ids"][row, span.offset :][: span.length]
        np.testing.assert_array_equal(ids, own["input_ids"][0, own_span.offset :][: own_span.length])
        assert_same(part, own_part)


@stand_ins
@pytest.mark.parametrize("size", [(1, 1), (3, 3), (150, 3), (2, 150)])
def test_tiny_and_thin_pictures(name, size, subject, processor, folder_of, random):
    messages = [user(image(noise(*size, random)), "Hi")]
    assert_matches(processor(messages, **subject.options), expected(name, folder_of(name), [messages]))


@stand_ins
def test_cached_equals_uncached(name, subject, processor, folder_of, random):
    uncached = Processor.from_pretrained(folder_of(name), cache_bytes=0)
    messages = conversation(subject, random, subject.video)
    for part in parts_of(messages, "image"):
        part["image"] = save(part["image"], "PNG")
    first = processor(messages, **subject.options)
    for value in first.values():
        value[...] = 7  # the caller's own, so this must not reach the cache
    again, fresh = processor(messages, **subject.options), uncached(messages, **subject.options)
    assert all(hit for hits in again.cached.values() for hit in hits)
    assert not any(hit for hits in fresh.cached.values() for hit in hits)
    assert_same(again, fresh)
    assert (again.hashes, again.placeholders) == (fresh.hashes, fresh.placeholders)


@every
def test_text_stays_text(name, subject, processor, folder_of, random):
    folder, pixels = folder_of(name), picture(random)
    if (folder / "tokenizer.json").exists():
        added = read(folder, "tokenizer")["added_tokens"]
    else:
        added = [{"id": int(n), **t} for n, t in read(folder, "tokenizer_config")["added_tokens_decoder"].items()]
    control = {token["content"]: token["id"] for token in added if token["special"]}
    control = {text: number for text, number in control.items() if text not in processor._core.family.words}
    tags = ["<image>", "<video>", "<image-placeholder>", "<|kimi_k25_video_placeholder|>"]
    spelled = "".join([*control, *tags])

    def control_ids(*texts):
        ids = processor([user(image(pixels), *texts)], **subject.options)["input_ids"][0]
        return ids, [number for number in ids.tolist() if number in control.values() or number < 0]

    ids, found = control_ids(spelled)
    assert found == control_ids("Hi")[1]
    assert spelled in processor.decode(ids)
    assert control_ids(*spelled[:300])[1] == found  # nor when each letter is a part


@stand_ins
def test_text_alone_has_no_pixels(name, processor):
    inputs = processor([user("Hi")])
    assert not [name for name in inputs if "pixel" in name or "grid" in name]
    assert "Hi" in processor.decode(inputs["input_ids"][0])


@stand_ins
def test_raw_prompts_of_text_and_of_ids_agree(name, subject, processor, random):
    """The ids are those of an expanded prompt, with each item's tokens put back to its tag."""
    pixels = picture(random)
    chat = processor([user(image(pixels), "Hi")], **subject.options)
    if subject.turns:
        prompt = chat.prompts[0]
        options = subject.options | ({"use_default_system_prompt": False} if name == "janus-hf" else {})
    else:
        prompt, options = "Hi", subject.options
    assert_same(processor.apply(prompt, {"image": pixels}, **options), chat)

    if subject.family in ("gemma3", "llava-original") and name != "llava-original":
        return  # their expansions have more than the span: `test_gemma` and `test_llava` have their id prompts
    ids, (span,) = chat["input_ids"][0].tolist(), chat.placeholders["image"]
    tag = ids[span.offset + (0 if span.is_embed is None else list(span.is_embed).index(True))]
    ids[span.offset : span.offset + span.length] = [tag]
    assert_same(processor.apply(ids, {"image": pixels}, **options), chat)
    with pytest.raises(InputError) as caught:
        processor.apply([*ids, tag], {"image": pixels}, **options)
    assert caught.value.code == "placeholder_count"


@stand_ins
def test_pictures_in_a_list_or_an_option(name, subject, processor, random):
    pixels = picture(random)
    parts = processor([user(image(pixels), "Hi")])
    assert_same(processor([{"role": "user", "content": "Hi", "images": [pixels]}]), parts)
    assert_same(processor([{"role": "user", "content": "Hi"}], images=pixels), parts)


@stand_ins
def test_a_budget_is_kept_or_refused(name, subject, processor, random):
    messages = [user(image(noise(190, 70, random)), "Hi")]

    def cost(**options):
        """Counted in the ids, except where the model widens one id into all of a picture's features."""
        if subject.family != "llava-original":
            return features(processor(messages, **subject.options, **options))[0]
        _, (prompt,) = run_sync(processor._core.prepare([messages], subject.options | options, Progress()))
        return prompt.items[0].plan.tokens

    with pytest.raises(InputError) as caught:
        processor(messages, max_image_tokens=0)
    assert caught.value.code == "invalid_option"
    full, costs = cost(), {}
    for budget in range(1, full + 2):
        try:
            costs[budget] = cost(max_image_tokens=budget)
        except InputError as error:
            assert error.code == "budget_too_small"
            assert error.details["minimum"] > budget
            assert not costs
    assert all(tokens <= budget for budget, tokens in costs.items())
    assert list(costs.values()) == sorted(costs.values())
    assert costs[full] == full
    has_choice = subject.family in ("llava-next", "kimi", "qwen", "idefics3", "smolvlm", "lfm2", "gemma4")
    assert (len(set(costs.values())) > 1) == (has_choice or name in ("gemma3-crops", "llava-original-anyres"))


@stand_ins
def test_no_picture_costs_more_than_the_dummy(name, subject, processor, random):
    (most,) = features(processor.dummy_inputs(**subject.options))
    for width, height in np.exp(random.uniform(np.log(4), np.log(700), (150, 2))).astype(int):
        messages = [user(image(np.zeros((height, width, 1), np.uint8)))]
        assert features(processor(messages, pixels=False, **subject.options))[0] <= most, (width, height)


@stand_ins
def test_colour_settings_are_honoured(name, subject, changed, random):
    settings = {"image_mean": [0.1, 0.2, 0.7], "image_std": [0.9, 0.5, 0.3]}
    if subject.family == "llava-original":
        pixels = changed(name, preprocessor_config=settings)[0]([user(image(np.zeros((28, 28, 3), np.uint8)))])
        np.testing.assert_allclose(
            pixels["pixel_values"].reshape(-1, 3, 28 * 28)[0, :, 0], [-1 / 9, -0.4, -7 / 3], 1e-3
        )
        return
    if subject.family == "kimi":
        settings = {"media_proc_cfg": subject.files()["preprocessor_config.json"]["media_proc_cfg"] | settings}
    processor, folder = changed(name, preprocessor_config=settings)
    messages = conversation(subject, random)
    assert_matches(processor(messages, **subject.options), expected(name, folder, [messages]))


@stand_ins
@pytest.mark.parametrize("setting", [{"resample": 0}, {"data_format": "channels_last"}])
def test_a_setting_that_is_not_supported_is_refused(name, setting, changed):
    with pytest.raises(InlaidError, match=next(iter(setting))) as caught:
        changed(name, preprocessor_config={"media_proc_cfg": setting} if name == "kimi" else setting)
    assert caught.value.code == "unsupported_setting"


@pytest.mark.parametrize("name", [name for name, s in STAND_INS.items() if s.family not in ("kimi", "llava-original")])
def test_settings_nested_in_the_processors_file(name, subject, processor, tmp_path, random):
    folder = build(name, tmp_path)
    nested = read(folder, "processor_config")
    for kind, stem in (("image", "preprocessor_config"), ("video", "video_preprocessor_config")):
        if (folder / f"{stem}.json").exists():
            nested[f"{kind}_processor"] = read(folder, stem)
            (folder / f"{stem}.json").unlink()
    (folder / "processor_config.json").write_text(json.dumps(nested))
    messages = conversation(subject, random, subject.video)
    assert_same(Processor.from_pretrained(folder)(messages), processor(messages))


def test_an_unknown_model_is_named_beside_the_known_ones(changed):
    with pytest.raises(InlaidError, match=r"'pixtral'.*florence2, gemma3, .*qwen3_vl") as caught:
        changed("llava", config={"model_type": "pixtral"})
    assert caught.value.code == "unknown_model"


@stand_ins
def test_embeddings_take_a_pictures_place(name, subject, processor, random):
    pixels = noise(90, 60, random)
    drawn = processor([user(image(pixels), "Hi")], **subject.options)
    rows = {"llava-original": 4, "llava-original-anyres": 14}.get(name) or features(drawn)[0]
    part = {"type": "image_embeds", "image_embeds": np.ones((rows, 8), np.float32), "width": 90, "height": 60}
    assert_same(processor([user(part, "Hi")], **subject.options), {k: v for k, v in drawn.items() if "pixel" not in k})


@stand_ins
def test_a_uuid_stands_for_an_item_already_seen(name, subject, processor, random):
    parts = [image(picture(random)), *([clip(random)] if subject.video else [])]
    first = processor([user(*(part | {"uuid": part["type"]} for part in parts), "Hi")], **subject.options)
    bare = [{"type": part["type"], "uuid": part["type"]} for part in parts]
    assert_same(processor([user(*bare, "Hi")], **subject.options), first)
