"""Video, for every family that takes it. The parity tests compare with transformers' video processors."""

import io
import re
import subprocess
import sys

import av
import numpy as np
import pytest
from num2words import num2words
from PIL import Image

from support.conversations import assert_same, image, noise, user
from support.families import CLIP, HALF, STAND_INS
from support.family_references import normalised
from support.random_chats import clip
from support.reference import resize
from support.videos import make_video

every = pytest.mark.parametrize("name", [name for name, subject in STAND_INS.items() if subject.video])


def video(source, **more):
    return [user({"type": "video", "video": source, **more}, "What happens?")]


def frames_of(data):
    with av.open(io.BytesIO(data)) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]


def prompt_of(processor, messages, **options):
    return processor.decode(processor(messages, pixels=False, **options)["input_ids"][0])


@every
@pytest.mark.parametrize("rotation", [0, 90])
def test_a_file_equals_its_upright_frames(name, rotation, processor_of):
    processor, data = processor_of(name), make_video(21, rate=5, rotation=rotation)
    frames = [np.rot90(frame, rotation // 90) for frame in frames_of(data)]
    inputs = processor(video(data))
    assert_same(inputs, processor(video(frames, fps=5)))
    assert_same(inputs, processor(video(np.stack(frames), times=[n / 5 for n in range(21)])))
    assert processor.count(video(data)) == inputs["input_ids"].size


def test_timestamps_are_source_times(processor_of):
    messages = video(make_video(300, size=(48, 32)))
    stamps = re.findall(r"<([\d.]+) seconds>", prompt_of(processor_of("qwen3"), messages, num_frames=8))
    assert stamps == ["0.7", "3.5", "6.4", "9.2"]  # the last pair is frames 256 and 299, at 8.53 and 9.97 s
    stamps = re.findall(r"00:00:([\d.]+)<", prompt_of(processor_of("kimi"), messages, temporal_merge_kernel_size=1))
    assert (len(stamps), stamps[-1]) == (20, "09.966")
    stamps = re.findall(r"Frame from 00:(\d+)", prompt_of(processor_of("smolvlm2"), messages, num_frames=8))
    assert stamps == ["00", "01", "02", "04", "05", "07", "08", "09"]
    assert processor_of("qwen2.5")(messages, num_frames=8)["second_per_grid_ts"].tolist() == [2.5]


def test_a_variable_frame_rate(processor_of):
    messages = video(make_video(4, times=[0, 0.2, 5, 9], container="matroska"))
    assert re.findall(r"<([\d.]+) seconds>", prompt_of(processor_of("qwen3"), messages)) == ["0.1", "7.0"]


@pytest.mark.parametrize(("name", "patch", "colours"), [("qwen2", 14, CLIP), ("qwen3", 16, HALF)])
def test_qwens_patches_pair_frames(name, patch, colours, processor_of):
    part = clip(np.random.default_rng(2), 5)
    inputs = processor_of(name)([user(part)], do_sample_frames=False)
    ((steps, rows, columns),) = inputs["video_grid_thw"]
    size = columns * patch, rows * patch
    frames = [normalised(resize(Image.fromarray(frame), size, Image.BICUBIC), **colours) for frame in part["video"]]
    cells = np.stack([*frames, frames[-1]]).reshape(steps, 2, 3, rows // 2, 2, patch, columns // 2, 2, patch)
    right = np.einsum("tfcyiaxjb->tyxijcfab", cells).reshape(steps * rows * columns, -1)
    np.testing.assert_allclose(inputs["pixel_values_videos"], right, rtol=0, atol=1e-6, strict=True)


def test_smolvlm_keeps_pictures_and_frames_in_prompt_order(processor_of):
    random, processor = np.random.default_rng(3), processor_of("smolvlm2")
    frames, photo = [noise(50, 26, random) for _ in range(2)], image(noise(40, 40, random))
    inputs = processor([user({"type": "video", "video": frames, "fps": 1}, photo)])
    small = [
        resize(resize(Image.fromarray(frame), (96, 50), Image.LANCZOS), (32, 32), Image.LANCZOS) for frame in frames
    ]
    np.testing.assert_allclose(inputs["pixel_values"][0, :2], [normalised(frame, **HALF) for frame in small], atol=1e-6)
    np.testing.assert_array_equal(inputs["pixel_values"][:, 2:], processor([user(photo)])["pixel_values"])


@pytest.mark.parametrize("count", [1, 13, 19, 20, 64, 100, 101, 999, 1000, 1005, 1112])
def test_smolvlm_counts_frames_in_words(processor_of, count):
    messages = video([np.zeros((2, 2, 3), np.uint8)] * count, fps=1)
    assert f"of {num2words(count)} frames" in prompt_of(processor_of("smolvlm2"), messages, do_sample_frames=False)


@every
def test_no_video_costs_more_than_the_dummy(name, changed):
    processor, random = (
        changed(name, config={"max_position_embeddings": 600, "text_config": {}})[0],
        np.random.default_rng(0),
    )
    most = processor.dummy_inputs({"video": 1}).placeholders["video"][0].get_num_embeds
    assert most <= 600
    for _ in range(20):
        assert processor([user(clip(random))], pixels=False).placeholders["video"][0].get_num_embeds <= most


MEASURE = """
import re, sys
from inlaid import Processor
processor = Processor.from_pretrained(sys.argv[1], cache_bytes=0)
for path in sys.argv[2:]:
    processor([{"role": "user", "content": [{"type": "video", "video": path}]}], num_frames=40)
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_the_clip(folder_of, tmp_path):
    """Each frame decodes to 0.9 MB, so holding the long clip's would take 270 MB."""
    for count in (40, 300):
        (tmp_path / f"{count}.mp4").write_bytes(make_video(count, codec="mpeg4", size=(640, 480)))
    command = [sys.executable, "-c", MEASURE, folder_of("qwen3"), tmp_path / "40.mp4", tmp_path / "300.mp4"]
    short, long = map(int, subprocess.run(command, capture_output=True, check=True).stdout.split())
    assert long - short < 25_000  # kB


@every
def test_a_prompt_of_ids(name, processor_of):
    """Kimi's and SmolVLM's tags are no tokens, so there they are spelled out in ordinary ids."""
    processor, part = processor_of(name), clip(np.random.default_rng(4))
    tag = {"kimi": "<|kimi_k25_video_placeholder|>", "smolvlm2": "<video>"}.get(name, "<|video_pad|>")
    if name.startswith("qwen"):
        ids = processor.apply(tag, {"video": part})["input_ids"][0]
        ids = [*processor.apply("a")["input_ids"][0], np.bincount(ids).argmax(), *processor.apply("b")["input_ids"][0]]
    else:
        ids = processor.apply(list(f"a{tag}b"))["input_ids"][:, 0]
    assert_same(processor.apply(ids, {"video": part}), processor.apply(f"a{tag}b", {"video": part}))
