"""What golden replies do not show of Gemma's and LFM2's exports: other spellings, ragged rows, float16's range."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig

from inlaid import InputError, Model
from inlaid.core.generation.weights import graph_path
from inlaid.export import export
from inlaid.export.architectures import read_architecture
from inlaid.export.precision import Float16
from support.conversations import image, noise, refusal, user
from support.families import read
from support.paths import EXTRA_MODELS
from support.tiny import build, checkpoints, golden

NAMES = ["lfm2", "gemma3", "paligemma", "paligemma2", "gemma4", "gemma4-both-ways"]
PUBLISHED = {
    "lfm2": ("lfm2-vl/config.json", "lfm2-vl/weights.transcribed.txt"),
    "gemma3": ("gemma-3/config.json", "gemma-3/weights.txt"),
    "paligemma": ("paligemma/config.transcribed.json", "paligemma/weights.txt"),
    "gemma4": ("gemma-4/config.json", "gemma-4/weights.txt"),
}
published = pytest.mark.parametrize(
    "name", [name for name, files in PUBLISHED.items() if (EXTRA_MODELS / files[0]).exists()]
)


def config_of(name, folder):
    checkpoints()[name].write(folder)
    return read(folder, "config")


def as_transformers_saves(config):
    return json.loads(AutoConfig.for_model(**json.loads(json.dumps(config))).to_json_string())


def reweighed(name, folder, change):
    path = build(name, folder) / "model.safetensors"
    save_file(change(load_file(path)), path)
    return folder


def graphs_of(checkpoint, dtype="fp32"):
    return export(checkpoint, checkpoint.with_name(f"{checkpoint.name}-onnx"), dtypes=[dtype], progress=False) / "onnx"


def empty_feeds(session, tokens, random):
    """Random embeddings for one row, with no state."""
    feeds = {"attention_mask": np.ones((1, tokens), np.int64), "position_ids": np.arange(tokens)[None]}
    for port in session.get_inputs():
        shape = [{"batch_size": 1, "sequence_length": tokens, "past_sequence_length": 0}.get(n, n) for n in port.shape]
        if port.name not in feeds:
            values = np.zeros(shape) if port.name.startswith("past") else random.standard_normal(shape)
            feeds[port.name] = values.astype(np.float16 if "16" in port.type else np.float32)
    return feeds


@pytest.mark.parametrize("name", NAMES)
def test_a_config_means_the_same_once_transformers_has_saved_it(name, tmp_path):
    config = config_of(name, tmp_path)
    assert read_architecture(as_transformers_saves(config)) == read_architecture(config)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("lfm2_vl", "lfm2"),
        ("gemma3", "gemma3_text"),
        ("paligemma", "gemma"),
        ("paligemma", "gemma2"),
        ("gemma4", "gemma4_text"),
    ],
)
def test_omitted_settings_have_transformers_defaults(kind, text):
    vision = {"image_size": 1024, "patch_size": 16}
    config = {"model_type": kind, "text_config": {"model_type": text}, "vision_config": vision}
    assert read_architecture(as_transformers_saves(config)) == read_architecture(config)


@published
def test_a_published_config_means_what_transformers_takes_it_to(name):
    config = json.loads((EXTRA_MODELS / PUBLISHED[name][0]).read_text())
    assert read_architecture(as_transformers_saves(config)) == read_architecture(config)


@published
def test_every_published_tensor_is_read_or_known_to_be_unused(name, tmp_path):
    architecture = read_architecture(config_of(name, tmp_path))

    def needed(keys):
        for pattern, replacement in architecture.names.items():
            keys = [re.sub(pattern, replacement, key) for key in keys]
        kept = (key for key in keys if not any(re.match(unused, key) for unused in architecture.unused()))
        return {re.sub(r"\.\d+\.", ".N.", key) for key in kept}

    lines = (EXTRA_MODELS / PUBLISHED[name][1]).read_text().splitlines()
    theirs = [
        line.split("\t")[0].removeprefix("vlm.") for line in lines if not line.startswith(("#", "embedding_proj"))
    ]
    # The tiny LFM2-VL has two optional parts that the listed one lacks.
    ours = [key for key in golden(name)["shapes"] if not re.search(r"conv\..*bias|projector\.layer_norm", key)]
    assert needed(theirs) == needed(ours)


@pytest.mark.parametrize("name", ["lfm2", "gemma3", "paligemma", "gemma4"])
def test_published_tensors_give_the_same_graphs(name, tmp_path):
    def respelled(tensors):
        if name != "gemma4":
            return {key.replace("vision_tower.", "vision_tower.vision_model."): value for key, value in tensors.items()}
        spare = [
            "language_model.layers.4.self_attn.k_proj",
            "language_model.layers.3.self_attn.k_norm",
            "audio_tower.output_proj",
        ]
        return tensors | {f"model.{key}.weight": np.ones(3, np.float32) for key in spare}

    saved, other = graphs_of(build(name, tmp_path / "saved")), graphs_of(reweighed(name, tmp_path / "other", respelled))
    assert {path.name: path.read_bytes() for path in other.iterdir()} == {
        path.name: path.read_bytes() for path in saved.iterdir()
    }


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("lfm2", "layer_types", ["conv", "sliding_attention", "conv", "conv"]),
        ("gemma3", "use_bidirectional_attention", True),
        ("gemma3", "layer_types", ["full_attention"]),
        ("gemma4", "enable_moe_block", True),
        ("gemma4", "use_bidirectional_attention", "all"),
        ("gemma4", "num_kv_shared_layers", 3),
    ],
)
def test_a_network_that_would_differ_is_refused(name, setting, value, tmp_path):
    config = config_of(name, tmp_path)
    config["text_config"][setting] = value
    with pytest.raises(InputError, match=f"text_config.{setting}"):
        read_architecture(config)


@pytest.mark.parametrize("name", NAMES)
def test_a_row_ignores_its_neighbours_and_what_lies_past_its_end(name, tmp_path):
    session = onnxruntime.InferenceSession(graphs_of(build(name, tmp_path / name)) / "decoder_model_merged.onnx")
    outputs, random, lengths = [port.name for port in session.get_outputs()], np.random.default_rng(0), (20, 3, 13)
    rows = []
    for length in lengths:
        state = dict(zip(outputs, session.run(None, empty_feeds(session, length, random)), strict=True))
        past = {
            key.replace("present.", "past_key_values.").replace("present", "past"): state[key] for key in outputs[1:]
        }
        step = {"attention_mask": np.ones((1, length + 1), np.int64), "position_ids": np.array([[length]])}
        rows.append(empty_feeds(session, 1, random) | past | step)

    def widened(key, value):
        if key == "attention_mask":
            return np.pad(value, [(0, 0), (0, max(lengths) + 1 - value.shape[1])])
        spare = [(0, 0), (0, 0), (0, 32 - value.shape[2]), (0, 0)] if "key_values" in key else None
        return np.pad(value, spare, constant_values=np.nan) if spare else value

    binding = session.io_binding()
    feeds = {key: np.concatenate([widened(key, row[key]) for row in rows]) for key in rows[0]}
    buffers = {key: onnxruntime.OrtValue.ortvalue_from_numpy(value) for key, value in feeds.items()}
    binding.bind_output("logits")
    for key, buffer in buffers.items():
        binding.bind_ortvalue_input(key, buffer)
        if "key_values" in key:
            binding.bind_ortvalue_output(key.replace("past_key_values", "present"), buffer)
    session.run_with_iobinding(binding)
    alone = np.concatenate([session.run(["logits"], row)[0] for row in rows])
    np.testing.assert_allclose(binding.get_outputs()[0].numpy(), alone, rtol=0, atol=2e-5, equal_nan=False)


@pytest.mark.parametrize("name", ["gemma3", "paligemma2", "gemma4"])
def test_float16_holds_a_stream_and_an_mlp_that_are_beyond_its_range(name, tmp_path, monkeypatch):
    def enlarged(tensors):
        large = re.compile(r"language_model.*(post_feedforward_layernorm|up_proj)")
        return {
            key: value * 30_000 + 30_000 * ("norm" in key) if large.search(key) else value
            for key, value in tensors.items()
        }

    def values(dtype):
        """Every value is made an output, since a CPU would otherwise skip the rounding between its float32 kernels."""
        path = graphs_of(checkpoint, dtype).parent / graph_path("decoder_model_merged", dtype)
        model, options = onnx.load(path), onnxruntime.SessionOptions()
        inner = {value for node in model.graph.node for value in node.output if value} - {
            o.name for o in model.graph.output
        }
        model.graph.output.extend(onnx.ValueInfoProto(name=value) for value in sorted(inner))
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return session.run(None, empty_feeds(session, 20, np.random.default_rng(0)))

    def overflows(found):
        return not all(np.isfinite(value).all() for value in found if value.dtype == np.float16)

    checkpoint = reweighed(name, tmp_path / name, enlarged)
    exact, half = values("fp32"), values("fp16")
    assert not overflows(half)
    np.testing.assert_allclose(half[0], exact[0], atol=0.05)
    monkeypatch.setattr(Float16, "headroom", 1)
    assert overflows(values("fp16"))


def test_paligemma_does_not_generate_after_a_suffix(tmp_path):
    model = Model.from_pretrained(graphs_of(build("paligemma", tmp_path / "checkpoint")).parent, dtype="fp32")
    refusal("invalid_option", model.generate, [user(image(noise(30, 30)), "caption")], suffix="A cup.")
