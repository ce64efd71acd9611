"""Qwen's graphs against transformers on torch, beyond the golden cases."""

import json
import shutil

import numpy as np
import pytest

from inlaid import Model
from inlaid.export import export
from support.conversations import image, noise, user, variant
from support.golden import load_model, reference_inputs
from support.tiny import build

pytestmark = pytest.mark.parity


def assert_same_logits(checkpoint, reference, out, sizes):
    import torch

    model = Model.from_pretrained(export(checkpoint, out, dtypes=["fp32"], progress=False))
    for size in sizes:
        messages, options = [user(image(noise(*size)), "What is this? " * 20)], {"min_pixels": 1, "max_pixels": 10**6}
        inputs = reference_inputs(checkpoint, messages, size={"shortest_edge": 1, "longest_edge": 10**6})
        right = reference(**{key: torch.as_tensor(value) for key, value in inputs.items()}).logits[0, -1].log_softmax(0)
        (step,) = model.generate(messages, max_new_tokens=1, logprobs=True, top_logprobs=20, **options).logprobs
        np.testing.assert_allclose([one.logprob for one in step.top], right[[one.id for one in step.top]], atol=1e-4)


@pytest.mark.parametrize("name", ["qwen2-vl", "qwen2.5-vl", "qwen3-vl", "qwen3.5"])
def test_any_size_as_transformers_saves_it_today(name, tmp_path):
    checkpoint = build(name, tmp_path / "checkpoint")
    reference, saved = load_model(checkpoint), shutil.copytree(checkpoint, tmp_path / "saved")
    reference.save_pretrained(saved, save_original_format=False)
    assert_same_logits(saved, reference, tmp_path / "out", [(30, 30), (600, 30), (30, 350), (224, 448), (500, 410)])


def test_deepstack_into_the_last_layer(tmp_path):
    from safetensors.numpy import load_file, save_file

    checkpoint = build("qwen3-vl", tmp_path / "checkpoint")
    text = json.loads((checkpoint / "config.json").read_text())["text_config"] | {"num_hidden_layers": 2}
    short = variant(checkpoint, tmp_path / "short", config={"text_config": text})
    tensors = load_file(checkpoint / "model.safetensors")
    save_file({key: value for key, value in tensors.items() if ".layers.2." not in key}, short / "model.safetensors")
    assert_same_logits(short, load_model(short), tmp_path / "out", [(100, 70)])
