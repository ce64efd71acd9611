"""What is particular to exporting Qwen. test_golden.py holds its numbers to transformers."""

import json
import re

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

from inlaid import Model
from inlaid.core.generation.weights import graph_path
from inlaid.export import can_export, export
from inlaid.export.architectures import read_architecture
from support.conversations import noise, refusal, user, variant
from support.paths import EXTRA_MODELS
from support.tiny import build

NAMES = ["qwen2-vl", "qwen2.5-vl", "qwen3-vl", "qwen3.5"]


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return {name: build(name, tmp_path_factory.mktemp(name)) for name in NAMES}


@pytest.mark.parametrize("dtype", ["fp32", "int8"])
@pytest.mark.parametrize("name", NAMES)
def test_pictures_and_frames_in_one_run_do_not_see_each_other(name, dtype, checkpoints, tmp_path):
    folder = export(checkpoints[name], tmp_path / "out", dtypes=[dtype], progress=False)
    session = onnxruntime.InferenceSession(folder / graph_path("vision_encoder", dtype))
    pixels, grid = session.get_inputs()
    random = np.random.default_rng(0)

    def encode(patches, grids):
        return session.run(None, {pixels.name: np.concatenate(patches), grid.name: np.array(grids)})[0]

    for grids in ([(3, 4, 6)], [(1, 4, 6), (2, 6, 4)], [(2, 2, 10), (1, 10, 6), (1, 2, 2)]):
        frames = [(1, rows, columns) for count, rows, columns in grids for _ in range(count)]
        patches = [random.standard_normal((np.prod(frame), pixels.shape[1]), np.float32) for frame in frames]
        alone = np.concatenate([encode([own], [frame]) for own, frame in zip(patches, frames, strict=True)])
        # In 8 bits, the least difference between two attention kernels may round to another level.
        assert np.abs(encode(patches, grids) - alone).max() < (1e-4 if dtype == "fp32" else 0.2)


def test_the_same_frames_at_another_speed_are_another_prompt(checkpoints, tmp_path):
    """Their ids and features are the same, and only Qwen2.5-VL's positions differ."""
    folder = export(checkpoints["qwen2.5-vl"], tmp_path / "out", dtypes=["fp32"], progress=False)
    model, frames = Model.from_pretrained(folder), [noise(56, 56, seed) for seed in range(4)]

    def first_logprob(fps, **options):
        messages = [user({"type": "video", "video": frames, "fps": fps}, "What happens?")]
        return model.generate(messages, max_new_tokens=1, logprobs=True, **options).logprobs[0].logprob

    fast, slow = first_logprob(2), first_logprob(0.25)
    assert slow == pytest.approx(first_logprob(0.25, cache=False), abs=1e-5)
    assert slow != pytest.approx(fast, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "section", "setting", "value"),
    [
        ("qwen2-vl", None, "use_sliding_window", True),
        ("qwen2-vl", None, "rope_scaling", {"type": "mrope", "mrope_section": [2, 2, 2]}),
        ("qwen2.5-vl", None, "rope_scaling", {"type": "yarn", "factor": 4, "mrope_section": [2, 3, 3]}),
        ("qwen2.5-vl", "vision_config", "window_size", 14),
        ("qwen3-vl", "vision_config", "deepstack_visual_indexes", [1, 0]),
        ("qwen3-vl", "vision_config", "num_position_embeddings", 24),
        ("qwen3.5", "text_config", "layer_types", ["linear_attention"]),
        ("qwen3.5", "text_config", "linear_num_key_heads", 3),
    ],
)
def test_a_setting_that_is_not_honoured_is_refused(name, section, setting, value, checkpoints, tmp_path):
    config = json.loads((checkpoints[name] / "config.json").read_text())
    change = {section: config[section] | {setting: value}} if section else {setting: value}
    changed = variant(checkpoints[name], tmp_path / "changed", config=change)
    assert setting in refusal("unsupported_model", export, changed, tmp_path / "out").details["setting"]


@pytest.mark.parametrize(
    ("file", "axes"),
    [
        ("qwen2-vl/config.published.json", [0] * 16 + [1] * 24 + [2] * 24),
        ("qwen2.5-vl/config.published.json", [0] * 16 + [1] * 24 + [2] * 24),
        ("qwen3-vl/config.2b.json", [0, 1, 2] * 20 + [0] * 4),
        ("qwen3.5/config.json", [0, 1, 2] * 10 + [0, 1]),
    ],
)
def test_published_configs(file, axes):
    if not (EXTRA_MODELS / file).exists():
        pytest.skip("needs the published config")
    config = json.loads((EXTRA_MODELS / file).read_text())
    assert can_export(config)
    assert list(read_architecture(config).text.layers[-1].rope.axes) == axes


@pytest.mark.parametrize("name", ["qwen2-vl", "qwen2.5-vl", "qwen3.5"])
def test_the_tiny_weights_have_the_published_names(name, checkpoints):
    if not (listing := EXTRA_MODELS / name / "weights.txt").exists():
        pytest.skip("needs the published names")

    def patterns(names):
        return {re.sub(r"\.\d+\.", ".N.", each) for each in names if not each.startswith(("#", "mtp.", "lm_head."))}

    published = [line.split()[0] for line in listing.read_text().splitlines() if line]
    assert patterns(load_file(checkpoints[name] / "model.safetensors")) == patterns(published)
