"""Qwen's video by default, and with the keys of Qwen's examples. The right values are qwen-vl-utils 0.0.14's."""

import re

import numpy as np
import pytest

from inlaid.families import Media
from support.conversations import assert_same, image, noise, user
from support.videos import make_video

PUBLISHED = {"min_pixels": 3136, "max_pixels": 12845056, "size": None}
QWEN3 = {"size": {"shortest_edge": 4096, "longest_edge": 25165824}}


def clip(count, fps, size=(56, 56), **keys):
    """Each frame's level is its number."""
    frames = [np.full((size[1], size[0], 3), number, np.uint8) for number in range(count)]
    return [user({"type": "video", "video": frames, "fps": fps, **keys})]


def kept(processor, messages, **options):
    inputs = processor(messages, do_normalize=False, do_rescale=False, **options)
    return (
        inputs["pixel_values_videos"].reshape(inputs["video_grid_thw"][0, 0], -1, 2, 196)[:, 0, :, 0].ravel().tolist()
    )


@pytest.mark.parametrize("name", ["qwen2", "qwen2.5"])
@pytest.mark.parametrize(
    ("context", "seconds", "grid"),
    [
        (128000, 12, [12, 40, 72]),
        (128000, 120, [120, 40, 72]),
        (128000, 600, [384, 24, 46]),
        (32768, 12, [12, 40, 72]),
        (32768, 120, [120, 22, 40]),
    ],
)
def test_a_1080p_clip_fits_the_context(changed, name, context, seconds, grid):
    processor, _ = changed(name, config={"max_position_embeddings": context}, preprocessor_config=PUBLISHED)
    plan = processor._core.video.plan(Media("video", 1920, 1080, [n / 30 for n in range(30 * seconds)], 30))
    assert plan.fields["video_grid_thw"].tolist() == grid
    assert plan.tokens <= 0.9 * context


@pytest.mark.parametrize("name", ["qwen2", "qwen2.5"])
def test_a_1080p_file_is_taken_with_no_option(changed, name):
    saved = PUBLISHED | {"do_sample_frames": False}  # as transformers saves it
    processor, _ = changed(name, config={"max_position_embeddings": 8192}, video_preprocessor_config=saved)
    messages = [user({"type": "video", "video": make_video(36, rate=3, codec="mpeg4", size=(1920, 1080))})]
    assert processor(messages, pixels=False)["video_grid_thw"].tolist() == [[12, 36, 66]]
    whole = processor(messages, pixels=False, do_sample_frames=False, max_length=10**6)
    assert whole["video_grid_thw"].tolist() == [[18, 78, 138]]


@pytest.mark.parametrize(
    ("count", "fps", "keys", "frames"),
    [
        (90, 30, {}, [0, 18, 36, 53, 71, 89]),
        (30, 30, {}, [0, 10, 19, 29]),
        (90, 30, {"video_start": 1, "video_end": 2}, [30, 40, 50, 60]),
        (5, 1, {}, [0, 1, 2, 3, 4, 4]),
        (1, 30, {}, [0, 0]),
    ],
)
def test_the_frames_that_are_kept(processor_of, count, fps, keys, frames):
    assert kept(processor_of("qwen2"), clip(count, fps, **keys)) == frames


def test_every_frame_is_kept_on_request(processor_of):
    assert kept(processor_of("qwen2.5"), clip(30, 30), do_sample_frames=False) == list(range(30))


def test_an_excerpt_keeps_its_times(processor_of):
    messages = clip(90, 30, (64, 64), video_start=1, video_end=2)
    prompt = processor_of("qwen3").decode(processor_of("qwen3")(messages)["input_ids"][0])
    assert re.findall(r"<([\d.]+) seconds>", prompt) == ["1.2", "1.8"]
    np.testing.assert_allclose(processor_of("qwen2.5")(messages)["second_per_grid_ts"], [2 / (4 / 31 * 30)])


@pytest.mark.parametrize(
    ("name", "keys", "grid"),
    [
        ("qwen2.5", {"max_pixels": 360 * 420}, [4, 20, 36]),
        ("qwen2.5", {"total_pixels": 480 * 784}, [4, 16, 28]),
        ("qwen2.5", {"resized_width": 290, "resized_height": 100, "nframes": 2}, [1, 8, 20]),
        ("qwen3", {"max_pixels": 360 * 420}, [4, 18, 32]),
        ("qwen3", {"total_pixels": 480 * 1024}, [4, 16, 28]),
    ],
)
def test_keys_on_a_video_part(changed, name, keys, grid):
    settings = {"video_preprocessor_config": QWEN3} if name == "qwen3" else {"preprocessor_config": PUBLISHED}
    inputs = changed(name, **settings)[0](clip(8, 2, (640, 360), **keys), pixels=False)
    assert inputs["video_grid_thw"].tolist() == [grid]


def test_a_size_on_a_picture_part(processor_of):
    processor, photo = processor_of("qwen2"), noise(200, 200)
    inputs = processor([user(image(photo, resized_width=420, resized_height=270))])
    assert inputs["image_grid_thw"].tolist() == [[1, 20, 30]]
    assert_same(inputs, processor([user(image(photo))], resized_width=420, resized_height=280))
