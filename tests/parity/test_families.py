"""The families against the parts of transformers that need torch: whole processors, video, M-RoPE and generation."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

from inlaid import Model, Processor
from support.checkpoints import tiny_llava, tiny_smolvlm
from support.conversations import assert_matches, image, noise, parts_of, user
from support.families import SUBJECTS, build
from support.family_references import pictures_in, transformers
from support.paths import PHOTOS
from support.random_chats import clip, conversation
from support.reference import horizontal_first, resize

pytestmark = pytest.mark.parity

QWENS = [name for name, subject in SUBJECTS.items() if subject.family == "qwen"]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda name: build(name, tmp_path_factory.mktemp("families") / name))


@pytest.fixture
def pillow_for_video(monkeypatch):
    """transformers resizes video only with torchvision, which is a level or two from Pillow here and there."""
    import torch
    from transformers.image_processing_backends import TorchvisionBackend

    def with_pillow(_, image, size, resample=None, **__):
        planes = image.reshape(-1, *image.shape[-2:]).numpy()
        resized = [resize(Image.fromarray(plane), (size.width, size.height), int(resample)) for plane in planes]
        return torch.from_numpy(np.stack(resized)).reshape(*image.shape[:-2], size.height, size.width)

    monkeypatch.setattr(TorchvisionBackend, "resize", with_pillow)


@cache
def whole(folder):
    """Asking for the Pillow back end fails where there is a video processor, which has none."""
    from transformers import AutoImageProcessor, AutoProcessor

    processor = AutoProcessor.from_pretrained(folder)
    processor.image_processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor


def with_video(folder, conversations, **options):
    processor = whole(folder)
    clips = [part for messages in conversations for part in parts_of(messages, "video")]
    metadata = [
        {
            "fps": part["fps"],
            "total_num_frames": (count := len(part["video"])),
            "duration": count / part["fps"],
            "frames_indices": list(range(count)),
        }
        for part in clips
    ]
    pictures = [picture for messages in conversations for picture in pictures_in(messages)]
    with horizontal_first():
        inputs = processor(
            text=processor.apply_chat_template(conversations, add_generation_prompt=True),
            images=pictures or None,
            videos=[np.stack(part["video"]) for part in clips],
            videos_kwargs={"video_metadata": metadata, **options},
            padding=True,
            return_tensors="pt",
        )
    return {name: value.numpy() for name, value in inputs.items()}


@pytest.mark.parametrize("name", [*QWENS, "smolvlm2", "gemma4"])
def test_whole_processors_on_pictures(name, folder_of):
    random, processor = np.random.default_rng(0), Processor.from_pretrained(folder_of(name))
    for _ in range(4):
        batch = [conversation(SUBJECTS[name], random) for _ in range(2)]
        with horizontal_first():
            assert_matches(processor.batch(batch), transformers(folder_of(name), batch, whole(folder_of(name))))


@pytest.mark.parametrize("name", [name for name, subject in SUBJECTS.items() if subject.family == "lfm2"])
@pytest.mark.parametrize(
    "options",
    [{}, {"do_image_splitting": False}, {"max_tiles": 3}, {"max_image_tokens": 20, "max_pixels_tolerance": 1.0}],
    ids=str,
)
def test_lfm2(name, options, folder_of, pillow_for_video):
    from transformers import AutoProcessor

    processor, reference = Processor.from_pretrained(folder_of(name)), AutoProcessor.from_pretrained(folder_of(name))
    random, scale = np.random.default_rng(0), 8 if SUBJECTS[name].published else 1
    for sizes in [*random.integers(30, 150, (3, 3, 2)), np.array([[125, 100], [9, 7], [40, 30]])]:
        first, *others = (noise(*size * scale, random) for size in sizes)
        batch = [[user(image(first), "Hi")], [user("Compare", *map(image, others))]]
        for marked in (True, False):
            given = {"images_kwargs": options, "use_image_special_tokens": marked}
            assert_matches(processor.batch(batch, **given), transformers(folder_of(name), batch, reference, **given))


def test_lfm2_plans_any_size_as_transformers_does(folder_of):
    from transformers import AutoProcessor

    processor, reference = (kind.from_pretrained(folder_of("lfm2")) for kind in (Processor, AutoProcessor))
    sizes = np.exp(np.random.default_rng(0).uniform(np.log(20), np.log(300), (300, 2))).astype(int).tolist()
    for (height, width), right in zip(sizes, reference._get_num_multimodal_tokens(sizes).num_image_tokens, strict=True):
        inputs = processor([user(image(np.zeros((height, width, 1), np.uint8)))], pixels=False)
        assert inputs.placeholders["image"][0].get_num_embeds == right, (width, height)


@pytest.mark.parametrize("name", QWENS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample_frames": False},
        {"fps": 3},
        {"num_frames": 2},
        {"cap_pixels_per_frame": True, "max_video_tokens": 9},
    ],
    ids=str,
)
def test_qwen_video(name, options, folder_of, pillow_for_video):
    random, processor = np.random.default_rng(1), Processor.from_pretrained(folder_of(name))
    theirs = {"fps": None, "do_sample_frames": True} if {"fps", "num_frames"} & set(options) else {}
    if "qwen2" in name:  # these sample and cap by default as Qwen's tools do, which transformers does not
        options = {"do_sample_frames": bool(theirs), "cap_pixels_per_frame": False} | options
    for _ in range(4):
        batch = [conversation(SUBJECTS[name], random, video=True) for _ in range(2)]
        found = processor.batch(batch, videos_kwargs=options, max_length=10**6)
        assert_matches(found, with_video(folder_of(name), batch, **theirs | options))


def test_qwen2_keeps_the_same_frames_of_any_clip(folder_of):
    """Its indices come from float32 steps, so a long clip can differ from exact arithmetic."""
    from transformers.video_utils import VideoMetadata

    processor, reference = Processor.from_pretrained(folder_of("qwen2")), whole(folder_of("qwen2"))
    random, plain = np.random.default_rng(0), {"do_normalize": False, "do_rescale": False, "min_pixels": 1}
    frames = [np.full((28, 28, 3), (n % 256, n // 256, 0), np.uint8) for n in range(900)]
    for total in random.integers(4, 900, 60).tolist():
        count = 2 * int(random.integers(1, min(total // 2, 60) + 1))
        inputs = processor([user({"type": "video", "video": frames[:total], "fps": 30})], num_frames=count, **plain)
        levels = inputs["pixel_values_videos"].reshape(-1, 4, 3, 2, 196)[:, 0, :, :, 0]
        right = reference.video_processor.sample_frames(VideoMetadata(total, 30), num_frames=count).tolist()
        assert (levels[:, 0] + 256 * levels[:, 1]).ravel().tolist() == right[:count], (total, count)


@pytest.mark.parametrize("name", ["qwen2", "qwen3", "smolvlm2"])
def test_torchvision_resizes_video_within_two_levels(name, folder_of):
    batch = [[user(clip(np.random.default_rng(2)), "Hi")]]
    right = with_video(folder_of(name), batch, do_sample_frames=name != "qwen2")
    assert_matches(
        Processor.from_pretrained(folder_of(name)).batch(batch, do_sample_frames=name != "qwen2"),
        right,
        atol=2.01 / 255 / (0.26 if name == "qwen2" else 0.5),
    )


@pytest.mark.parametrize("options", [{}, {"fps": 0.5, "num_frames": 3}, {"do_sample_frames": False}], ids=str)
def test_smolvlm_video(options, folder_of, pillow_for_video):
    random, processor = np.random.default_rng(3), Processor.from_pretrained(folder_of("smolvlm2"))
    for _ in range(8):
        part = clip(random, random.integers(1, 80))
        batch = [[user(part, "What happens?")], [user("And ", part, part)]]
        right = with_video(folder_of("smolvlm2"), batch, **{"do_sample_frames": True} | options)
        assert_matches(processor.batch(batch, **options), right)


@pytest.mark.parametrize(
    ("name", "model"), [("qwen2", "Qwen2VL"), ("qwen2.5", "Qwen2_5_VL"), ("qwen3", "Qwen3VL"), ("qwen3.5", "Qwen3_5")]
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_mrope_positions(name, model, side, folder_of):
    import torch
    import transformers

    with torch.device("meta"):
        config = getattr(transformers, f"{model}Config")(
            text_config={"num_hidden_layers": 1}, vision_config={"depth": 1, "tokens_per_second": 2}
        )
        reference = getattr(transformers, f"{model}Model")(config)
    random, processor = np.random.default_rng(4), Processor.from_pretrained(folder_of(name))
    for _ in range(6):
        batch = [conversation(SUBJECTS[name], random, video=True) for _ in range(2)] + [[user("Hi")]]
        inputs = dict(processor.batch(batch, return_position_ids=True, padding_side=side, pixels=False))
        found = {key: inputs.pop(key) for key in ("position_ids", "rope_deltas")}
        right = reference.get_rope_index(**{key: torch.from_numpy(value) for key, value in inputs.items()})
        assert_matches(found, dict(zip(found, right, strict=True)))


def test_llava_generates_transformers_tokens(tmp_path, monkeypatch):
    import torch
    from transformers import AutoModelForImageTextToText

    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    checkpoint = tiny_llava(tmp_path / "llava")
    reference = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)
    model = Model.from_pretrained(checkpoint, dtype="fp32", device="cpu")
    pictures = np.asarray(Image.open(PHOTOS / "coffee.png").convert("RGB")), noise(70, 120)
    messages = []
    for turn, pixels in enumerate(pictures):
        messages.append(user(image(pixels), "What is in the picture?"))
        with horizontal_first():
            inputs = {key: torch.from_numpy(value) for key, value in transformers(checkpoint, [messages]).items()}
        right = reference.generate(**inputs, max_new_tokens=24, do_sample=False)[0, -24:].tolist()
        reply = model.generate(messages, max_new_tokens=24)
        assert reply.token_ids == right
        assert (reply.encoded_tiles, reply.cached_tokens > 0) == (1, turn > 0)
        messages.append({"role": "assistant", "content": [{"type": "text", "text": "A cup."}]})


def test_smolvlm2_generates_transformers_tokens_for_a_video(tmp_path, monkeypatch):
    import torch
    from transformers import AutoModelForImageTextToText

    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    checkpoint = tiny_smolvlm(tmp_path / "smolvlm2", model_type="smolvlm")
    reference = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)
    model, random = Model.from_pretrained(checkpoint, dtype="fp32", device="cpu"), np.random.default_rng(0)
    messages = [user(clip(random, 3), image(noise(90, 70, random)), "What happens?")]
    inputs = {key: torch.from_numpy(value) for key, value in model.processor(messages).items()}
    right = reference.generate(**inputs, max_new_tokens=16, do_sample=False)[0, -16:].tolist()
    assert model.generate(messages, max_new_tokens=16).token_ids == right
