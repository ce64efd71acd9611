"""The checkpoints and configs that the exporter reads, and those it refuses."""

import codecs
import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from inlaid.errors import InlaidError, InputError
from inlaid.export import can_export, export, tensor_files
from inlaid.export.architectures import read_architecture
from support.checkpoints import tiny_llava

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 513028808\n"


def graphs_of(checkpoint):
    out = export(checkpoint, checkpoint.parent / "out", progress=False)
    return {path.name: path.read_bytes() for path in (out / "onnx").iterdir()}


def rewrite(checkpoint, change):
    path = checkpoint / "model.safetensors"
    save_file(change(load_file(path)), path)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_sixteen_bit_checkpoints(checkpoint, dtype):
    rewrite(checkpoint, lambda tensors: {name: value.astype(dtype) for name, value in tensors.items()})
    narrow = graphs_of(checkpoint)
    rewrite(checkpoint, lambda tensors: {name: value.astype(np.float32) for name, value in tensors.items()})
    assert graphs_of(checkpoint) == narrow


@pytest.mark.parametrize("columns", [None, range(2, 5)])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
def test_a_large_tensor_is_read_in_slabs(tmp_path, monkeypatch, columns, dtype):
    monkeypatch.setattr(tensor_files, "_SLAB", 20)
    values = np.arange(77).reshape(11, 7)
    save_file({"table": values.astype(dtype)}, tmp_path / "model.safetensors")
    (stored,) = tensor_files.list_tensors(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(stored.read(columns), values[:, columns or range(7)])


def test_shards(checkpoint):
    expected, tensors = graphs_of(checkpoint), load_file(checkpoint / "model.safetensors")
    (checkpoint / "model.safetensors").unlink()
    places = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == shard}, checkpoint / shard)
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert graphs_of(checkpoint) == expected

    (checkpoint / "part-1.safetensors").unlink()
    with pytest.raises(InlaidError, match=r"part-1\.safetensors"):
        graphs_of(checkpoint)


@pytest.mark.parametrize("tower", ["model.vision_tower.", "model.vision_tower.vision_model."])
def test_newer_weight_names(tmp_path, tower):
    checkpoint = tiny_llava(tmp_path / "checkpoint")
    expected = graphs_of(checkpoint)

    def renamed(name):
        name = name.replace("language_model.lm_head", "lm_head").replace("language_model.model", "model.language_model")
        return name.replace("vision_tower.vision_model.", tower).replace("multi_modal", "model.multi_modal")

    rewrite(checkpoint, lambda tensors: {renamed(name): value for name, value in tensors.items()})
    assert graphs_of(checkpoint) == expected


def test_byte_order_marks(checkpoint, tmp_path):
    for path in checkpoint.glob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    out = export(checkpoint, tmp_path / "out", progress=False)
    assert {path.read_bytes()[:1] for path in out.glob("*.json")} == {b"{"}


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda data: LFS_POINTER, "git lfs pull"),
        ("model.safetensors", lambda data: data[:-10], "cut short"),
        ("model.safetensors", lambda data: data[:100], "cut short"),
        ("model.safetensors", lambda data: b"", "cut short"),
        ("model.safetensors", None, "has no weights"),
        ("tokenizer.json", lambda data: LFS_POINTER, "git lfs pull"),
        ("config.json", lambda data: data[:20], "not JSON"),
        ("config.json", lambda data: b"[]", "JSON object"),
        ("config.json", None, "has no config"),
        ("config.json", lambda data: data.replace(b'"intermediate_size": 96', b'"intermediate_size": 80'), "shape"),
    ],
)
def test_damaged_files(checkpoint, tmp_path, name, damage, message):
    path = checkpoint / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InlaidError, match=message) as caught:
        export(checkpoint, tmp_path / "out", progress=False)
    assert name in str(caught.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (None, r"lack lm_head\.weight"),
        (lambda value: value.astype(np.int8), "needs BF16, F16 or F32"),
        (lambda value: value * 1e6, "does not fit fp16"),
    ],
)
def test_unusable_weights(checkpoint, tmp_path, head, message):
    tensors = load_file(checkpoint / "model.safetensors")
    value = tensors.pop("lm_head.weight")
    save_file(tensors | ({"lm_head.weight": head(value)} if head else {}), checkpoint / "model.safetensors")
    with pytest.raises(InputError, match=message):
        export(checkpoint, tmp_path / "out", dtypes=["fp16"], progress=False)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("model.text_model.layers.0.self_attn.q_proj.bias", r"q_proj\.bias, which config.json has no place for"),
        ("model.text_model.layers.2.input_layernorm.weight", r"layers\.2\.input_layernorm"),
        ("text_model.norm.weight", "one tensor twice"),
    ],
)
def test_tensors_left_over(checkpoint, extra, message):
    rewrite(checkpoint, lambda tensors: tensors | {extra: np.ones(64, np.float32)})
    with pytest.raises(InputError, match=message):
        graphs_of(checkpoint)


def test_a_shard_of_unused_tensors_need_not_be_there(checkpoint):
    expected, tensors = graphs_of(checkpoint), load_file(checkpoint / "model.safetensors")
    (checkpoint / "model.safetensors").rename(checkpoint / "first")
    places = dict.fromkeys(tensors, "first") | {"model.vision_model.head.probe": "second"}
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert graphs_of(checkpoint) == expected


@pytest.mark.parametrize("dtypes", [[], ["q3"], "fp32"])
def test_unknown_dtypes(checkpoint, tmp_path, dtypes):
    with pytest.raises(InputError, match="choose from fp32, int8, fp16"):
        export(checkpoint, tmp_path / "out", dtypes=dtypes)


@pytest.mark.parametrize(
    ("changes", "setting"),
    [
        ({"model_type": "whisper"}, "model_type"),
        ({"model_type": None}, "model_type"),
        ({"model_type": "idefics3", "scale_factor": 5}, "scale_factor"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"mm_vision_tower": ["one", "two"]}, "mm_vision_tower"),
        ({"mm_vision_tower": "clip", "mm_projector_type": "ldpnetv2"}, "mm_projector_type"),
        ({"model_type": "llava_next", "vision_feature_select_strategy": "full"}, "vision_feature_select_strategy"),
        ({"model_type": "janus", "vision_config": {"use_qk_norm": True}}, "vision_config.use_qk_norm"),
        ({"model_type": "multi_modality"}, "vision_config.params.select_layer"),
        ({"vision_feature_layer": -26}, "vision_feature_layer"),
        ({"vision_feature_select_strategy": "cls"}, "vision_feature_select_strategy"),
        ({"projector_hidden_act": "mish"}, "projector_hidden_act"),
        ({"vision_config": {"model_type": "siglip_vision_model"}}, "vision_config.model_type"),
        ({"vision_config": {"image_size": [224, 336]}}, "vision_config.image_size"),
        ({"vision_config": {"num_channels": 1}}, "vision_config.num_channels"),
        ({"text_config": "llama"}, "text_config"),
        ({"text_config": {"model_type": "mixtral"}}, "text_config.model_type"),
        ({"text_config": {"qk_layer_norms": True}}, "text_config.qk_layer_norms"),
        ({"text_config": {"sliding_window": 128}}, "text_config.sliding_window"),
        ({"text_config": {"head_dim": 24}}, "text_config.head_dim"),
        ({"text_config": {"num_key_value_heads": 5}}, "text_config.num_key_value_heads"),
        ({"text_config": {"rope_scaling": {"type": "dynamic", "factor": 2}}}, "text_config.rope_scaling.type"),
        ({"text_config": {"rope_scaling": {"type": "linear"}}}, "text_config.rope_scaling.factor"),
        ({"text_config": {"rope_parameters": {"rope_type": "yarn"}}}, "text_config.rope_parameters.rope_type"),
    ],
)
def test_refused_settings(tmp_path, changes, setting):
    config = {"model_type": "llava"} | changes
    assert not can_export(config)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=setting) as caught:
        export(tmp_path, tmp_path / "out")
    assert (caught.value.code, caught.value.details) == ("unsupported_model", {"setting": setting})


def test_omitted_settings_take_the_defaults_of_transformers():
    from transformers import AutoConfig

    for model_type in ("llava", "llava_next", "idefics3", "smolvlm", "janus"):
        for sections in ({}, {"text_config": {"vocab_size": 99}, "vision_config": {"patch_size": 14}}):
            config = sections | {"scale_factor": 1}
            spelled_out = AutoConfig.for_model(model_type, **json.loads(json.dumps(config))).to_dict()
            assert can_export(spelled_out)
            assert repr(read_architecture(config | {"model_type": model_type})) == repr(read_architecture(spelled_out))
