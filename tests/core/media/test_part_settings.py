"""A family's setting on a part is honoured for that part alone, or refused by name."""

from functools import cache
from typing import Literal, get_args, get_origin

import pytest

from inlaid import InputError, Processor
from support.conversations import assert_same, image, noise, refusal, user
from support.families import STAND_INS, build
from support.videos import make_video


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda name: build(name, tmp_path_factory.mktemp("families") / name))


def another(value, hint):
    """Some other value for a setting."""
    if get_origin(hint) is Literal:
        return next((choice for choice in get_args(hint) if choice != value), value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return 2 * value or 1
    if isinstance(value, dict):
        return {key: another(member, None) for key, member in value.items()} or None
    return [another(member, None) for member in value] if isinstance(value, tuple) else value or 2


def outcome(processor, part, **options):
    try:
        inputs = processor([user(part, "Hi")], **options)
    except InputError as error:
        return error.code
    return {name: (value.shape, value.tobytes()) for name, value in inputs.items()}, inputs.decoder_input_ids


@pytest.mark.parametrize("name", STAND_INS)
def test_every_setting_does_on_a_part_what_it_does_on_the_call(name, folder_of):
    processor = Processor.from_pretrained(folder_of(name))
    family, changed = processor._core.family, 0
    parts = [image(noise(70, 30))] + [{"type": "video", "video": make_video(12, rate=4)}] * STAND_INS[name].video
    for part in parts:
        usual = outcome(processor, part)
        for setting, hint in family.names().items():
            given = {setting: another(getattr(family, setting), hint)}
            if setting in family.per_call:
                assert setting in refusal("invalid_message", processor, [user(part | {setting: 1})]).message
            elif setting != "max_image_tokens":  # on a call, this is the budget that all families share
                found = outcome(processor, part | given)
                assert found == outcome(processor, part, **given), setting
                changed += found != usual
    assert changed > 5


def test_qwens_examples(runtime, folder_of):
    processor, photo, clip = runtime.processor(folder_of("qwen2.5")), noise(280, 140), make_video(40, rate=5)
    spelled = "max_pixels" if runtime.name == "python" else "maxPixels"
    video = {"type": "video", "video": clip}
    inputs = processor([user(image(photo, **{spelled: 8 * 784}), image(photo), video | {"fps": 1}, video | {"fps": 3})])
    assert inputs["image_grid_thw"].tolist() == [[1, 4, 8], [1, 6, 14]]
    assert inputs["video_grid_thw"][:, 0].tolist() == [4, 12]
    assert len({*inputs.hashes["image"], *inputs.hashes["video"]}) == 4


@pytest.mark.parametrize("name", [name for name, subject in STAND_INS.items() if subject.video])
def test_fps_samples_a_file_and_describes_a_list_of_frames(name, folder_of):
    processor, clip = Processor.from_pretrained(folder_of(name)), make_video(40, rate=5)
    slow, named = processor([user({"type": "video", "video": clip, "fps": 0.5, "uuid": "a"})]), {"uuid": "a"}
    assert slow["input_ids"].size < processor.count([user({"type": "video", "video": clip})])
    assert_same(processor([user({"type": "video", "fps": 0.5} | named)]), slow)
    frames = {"type": "video", "video": [noise(56, 56, n) for n in range(20)]}
    assert_same(
        processor([user(frames | {"fps": 5})]), processor([user(frames | {"times": [n / 5 for n in range(20)]})])
    )


def test_what_a_part_may_not_set(folder_of):
    processor, photo = Processor.from_pretrained(folder_of("qwen2")), noise(64, 64)
    assert "'max_pixels'?" in refusal("invalid_message", processor, [user(image(photo, max_pixel=9))]).message
    assert "content[0].max_pixels" in refusal("invalid_option", processor, [user(image(photo, max_pixels=0))]).message
    assert "sizes" in refusal("invalid_option", processor, [user(photo, image(photo, patch_size=16))]).message
    refusal("invalid_message", processor, [user(image(photo, max_pixels=10**9))], trusted=False)
