"""The same bytes in CPython, Node and Chromium, for every family and for one that a user adds."""

import json
import re

import numpy as np
import pytest

from inlaid import InputError
from support import vocabularies
from support.conversations import assert_same, image, noise, user
from support.families import SUBJECTS
from support.paths import ROOT
from support.random_chats import conversation
from support.videos import make_video


@pytest.mark.parametrize("name", SUBJECTS)
def test_the_same_bytes(name, javascript, processor_of, folder_of):
    subject, random = SUBJECTS[name], np.random.default_rng(list(name.encode()))
    ours, theirs = processor_of(name), javascript.processor(folder_of(name))
    options = {"max_length": 10**6, **subject.options} | (
        {"return_position_ids": True} if subject.family == "qwen" else {}
    )
    batch = [conversation(subject, random, subject.video) for _ in range(1 if subject.published else 2)]
    found, right = theirs.batch(batch, **options), ours.batch(batch, **options)
    assert_same(found, right)
    assert (found.placeholders, found.hashes, found.stop) == (right.placeholders, right.hashes, right.stop)
    assert found.decoder_input_ids == right.decoder_input_ids
    assert theirs.count(batch[0], **options) == ours.count(batch[0], **options)
    assert_same(theirs([user("<image> alone")]), ours([user("<image> alone")]))
    theirs.dispose()


@pytest.mark.parametrize(
    ("name", "planes"), [("kimi", "yuv420p"), ("qwen3", "yuv420p"), ("smolvlm2", "yuv420p"), ("qwen3", "gbrp")]
)
def test_a_video_file(name, planes, javascript, processor_of, folder_of):
    messages = [user({"type": "video", "video": make_video(40, rate=10, rotation=90, planes=planes)})]
    theirs = javascript.processor(folder_of(name))
    assert_same(theirs(messages), processor_of(name)(messages))
    theirs.dispose()


def test_the_family_in_the_docs(runtime, tmp_path):
    page = (ROOT / "docs/adding-a-family.md").read_text(encoding="utf-8")
    source, config, messages = re.findall(r"```(?:python|json)\n(.*?)```", page, re.DOTALL)[:3]
    assert len(source.splitlines()) < 50
    (tmp_path / "toy.py").write_text(source, encoding="utf-8")
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "config.json").write_text(config)
    (folder / "tokenizer.json").write_bytes(vocabularies.byte_level(["<pic>", "<wave>", "<slot>"]))
    processor = runtime.processor(folder, families=[tmp_path / "toy.py"])

    messages, pixels = json.loads(messages), noise(16, 16)
    messages[0]["content"][0] = image(pixels)
    inputs = processor(messages)
    assert processor.decode(inputs["input_ids"][0]) == f"user: {'<slot>' * 4}{'<slot>' * 2}Is <wave> a tag?\nassistant:"
    assert [inputs.placeholders[modality][0].length for modality in ("image", "audio")] == [4, 2]
    assert inputs["audio_values"].tolist() == [[0, 0.5, 1, 0.5], [0, 0, 0, 0]]
    np.testing.assert_allclose(inputs["pixel_values"][1], pixels[:8, 8:].transpose(2, 0, 1) / 127.5 - 1, atol=1e-6)
    assert processor(messages, side=24)["pixel_values"].shape == (9, 3, 8, 8)
    with pytest.raises(InputError, match="side must be"):
        processor(messages, side=0)
