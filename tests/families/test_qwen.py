import numpy as np
import pytest

from inlaid import InputError
from support.conversations import assert_matches, assert_same, image, noise, user
from support.family_references import expected

IMAGE, VIDEO, START, END = "<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"


def blank(width, height):
    return np.zeros((height, width, 3), np.uint8)


@pytest.mark.parametrize(("name", "grid", "tokens"), [("qwen2", [1, 34, 46], 391), ("qwen3", [1, 30, 40], 300)])
def test_the_published_sizes(processor_of, name, grid, tokens):
    inputs = processor_of(name).apply(IMAGE, {"image": blank(640, 480)}, max_pixels=12845056)
    assert (inputs["image_grid_thw"].tolist(), inputs["input_ids"].size) == ([grid], tokens)


def test_positions_of_a_picture(processor_of):
    inputs = processor_of("qwen2").apply(
        f"{END}{START}{IMAGE}{END}", {"image": blank(84, 56)}, return_position_ids=True
    )
    assert inputs["position_ids"][:, 0].tolist() == [
        [0, 1, 2, 2, 2, 2, 2, 2, 5],
        [0, 1, 2, 2, 2, 3, 3, 3, 5],
        [0, 1, 2, 3, 4, 2, 3, 4, 5],
    ]
    assert inputs["rope_deltas"].tolist() == [[-3]]


def test_positions_of_a_video_follow_the_clock(processor_of):
    video = {"video": [blank(56, 28)] * 6, "fps": 2}
    inputs = processor_of("qwen2.5").apply(
        START + VIDEO + END, {"video": video}, min_pixels=1, return_position_ids=True
    )
    assert inputs["second_per_grid_ts"].tolist() == [1]
    assert inputs["position_ids"][:, 0].tolist() == [
        [0, 1, 1, 3, 3, 5, 5, 6],
        [0, 1, 1, 1, 1, 1, 1, 6],
        [0, 1, 2, 1, 2, 1, 2, 6],
    ]
    assert inputs["rope_deltas"].tolist() == [[-1]]


def test_qwen3_replaces_the_whole_triple_or_a_bare_pad(processor_of):
    processor, videos = processor_of("qwen3"), [{"video": [blank(64, 64)] * n, "fps": 30} for n in (60, 2)]
    inputs = processor.apply(f"{VIDEO}, {START}{VIDEO}{END}", {"video": videos})
    block = START + VIDEO * 4 + END
    assert processor.decode(inputs["input_ids"][0]) == f"<0.3 seconds>{block}<1.6 seconds>{block}, <0.0 seconds>{block}"
    ids = processor.apply([f"{END}"])["input_ids"][0].tolist()
    pad = int(inputs["input_ids"][inputs["mm_token_type_ids"] == 2][0])
    assert_same(processor.apply([*ids, pad], {"video": videos[0]}), processor.apply(END + VIDEO, {"video": videos[0]}))


@pytest.mark.parametrize(
    "settings",
    [
        {"size": {"shortest_edge": 12544, "longest_edge": 15680}, "min_pixels": None, "max_pixels": None},
        {"size": {"shortest_edge": 784, "longest_edge": 784}, "min_pixels": 6272},
        {"patch_size": 7, "temporal_patch_size": 3, "resample": 2},
    ],
)
def test_spellings_of_the_bounds(changed, settings):
    processor, folder = changed("qwen2.5", preprocessor_config=settings)
    random = np.random.default_rng(0)
    messages = [user(image(noise(20, 30, random)), image(noise(300, 200, random)))]
    assert_matches(processor(messages), expected("qwen2.5", folder, [messages]))


def test_an_option_for_size_overrides_the_files_bounds(processor_of):
    processor, messages = processor_of("qwen2"), [user(image(blank(300, 200)))]
    assert_same(processor(messages, size={"longest_edge": 7840}), processor(messages, max_pixels=7840))
    assert_same(processor(messages, max_image_tokens=6), processor(messages, max_pixels=6 * 784))


@pytest.mark.parametrize(
    ("name", "part", "options", "words"),
    [
        ("qwen2", image(blank(402, 2)), {}, "200 times"),
        ("qwen2", image(blank(30, 28)), {"do_resize": False}, "multiples of 28"),
        ("qwen2", {"type": "video", "video": [blank(28, 28)] * 3, "fps": 1}, {"num_frames": 8}, "has 3"),
        ("qwen2", {"type": "video", "video": [blank(28, 28)], "fps": 1}, {"fps": 1}, "keeps none"),
        ("qwen3", {"type": "video", "video": [blank(28, 28)], "fps": 1}, {}, "at least 2"),
        ("qwen3", image(blank(28, 28)), {"fps": 1, "num_frames": 2}, "exclude"),
        ("qwen2", image(blank(28, 28)), {"nframes": 2, "num_frames": 2}, "exclude"),
        ("qwen2", image(blank(28, 28), resized_width=56), {}, "go together"),
        ("qwen3", {"type": "video", "video": [blank(28, 28)] * 4, "fps": 1, "video_start": 9}, {}, "keeps none"),
    ],
)
def test_what_cannot_be_planned(processor_of, name, part, options, words):
    with pytest.raises(InputError, match=words):
        processor_of(name)([user(part)], **options)
