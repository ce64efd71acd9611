"""What the graphs promise, checked without torch. tests/parity compares them with transformers."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

from inlaid.core.generation.weights import graph_path
from inlaid.export import export
from inlaid.export.architectures import llama
from inlaid.export.architectures.llama import read_llama
from inlaid.export.precision import Float32, quantize_blocks, quantize_for_matmul
from support.checkpoints import tiny_llava
from support.exported import Graphs, cosine

DTYPES = ["fp32", "int8", "fp16", "q8", "q4", "q4f16"]
PIXELS = {"smolvlm": (1, 3, 3, 64, 64), "llava": (3, 3, 56, 56)}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_signatures(exports, dtype):
    graphs = Graphs(exports["smolvlm"], dtype)
    cache = "tensor(float16)" if "16" in dtype else "tensor(float)"
    layers = [f"{index}.{part}" for index in range(2) for part in ("key", "value")]
    sessions = graphs.vision, graphs.embedding, graphs.decoder
    assert [{value.name: value.type for value in session.get_inputs()} for session in sessions] == [
        {"pixel_values": "tensor(float)", "pixel_attention_mask": "tensor(bool)"},
        {"input_ids": "tensor(int64)"},
        {"inputs_embeds": "tensor(float)", "attention_mask": "tensor(int64)"}
        | {f"past_key_values.{layer}": cache for layer in layers},
    ]
    assert [{value.name: value.type for value in session.get_outputs()} for session in sessions] == [
        {"image_features": "tensor(float)"},
        {"inputs_embeds": "tensor(float)"},
        {"logits": "tensor(float)"} | {f"present.{layer}": cache for layer in layers},
    ]
    assert graphs.decoder.get_outputs()[0].name == "logits"
    assert [value.name for value in Graphs(exports["llava"], dtype).vision.get_inputs()] == ["pixel_values"]


@pytest.mark.parametrize("family", PIXELS)
@pytest.mark.parametrize(
    ("dtype", "least"), [("int8", 0.995), ("fp16", 0.9999), ("q8", 0.998), ("q4", 0.85), ("q4f16", 0.85)]
)
def test_smaller_weights_follow_float32(exports, family, dtype, least):
    full, small, pixels = Graphs(exports[family]), Graphs(exports[family], dtype), noise(*PIXELS[family])
    ids = [list(range(30, 70))]
    assert cosine(small.encode(pixels), full.encode(pixels)) > least
    assert cosine(small.step(small.embed(ids))[0], full.step(full.embed(ids))[0]) > least


@pytest.mark.parametrize("family", PIXELS)
@pytest.mark.parametrize("dtype", ["fp32", "int8"])
def test_a_tile_does_not_depend_on_its_neighbours(exports, family, dtype):
    graphs, pixels = Graphs(exports[family], dtype), noise(*PIXELS[family])
    alone = [graphs.encode(tile) for tile in np.split(pixels, 3, axis=-4)]
    np.testing.assert_allclose(graphs.encode(pixels), np.concatenate(alone), atol=1e-5)


def test_padding_frames_are_dropped(exports):
    graphs, pixels = Graphs(exports["smolvlm"]), noise(2, 2, 3, 64, 64)
    expected = graphs.encode(pixels)[[0, 2, 3]]
    pixels[0, 1] = 0
    np.testing.assert_allclose(graphs.encode(pixels), expected, atol=1e-5)


@pytest.mark.parametrize("family", PIXELS)
def test_replies_vary_and_depend_on_the_picture(exports, family):
    graphs = Graphs(exports[family])
    pictures = [graphs.encode(noise(*PIXELS[family], seed=seed)).reshape(1, -1, 64) for seed in (1, 2)]
    first, second = (graphs.greedy(np.hstack([rows, graphs.embed([[40, 41, 42]])]), 24) for rows in pictures)
    assert first != second
    assert len(set(first)) > 8


@pytest.mark.parametrize(("dtype", "least"), [("fp32", 1 - 1e-8), ("int8", 0.999), ("fp16", 0.9999)])
@pytest.mark.parametrize("cuts", [[1], [19], [7, 8, 15], list(range(1, 20))])
def test_any_split_of_a_prompt_gives_the_same_logits(exports, dtype, least, cuts):
    graphs, embeds, past = Graphs(exports["smolvlm"], dtype), noise(1, 20, 64), None
    for part in np.split(embeds, cuts, axis=1):
        logits, past = graphs.step(part, past)
    assert cosine(logits, graphs.step(embeds)[0]) > least


def test_a_trimmed_cache_can_be_continued(exports):
    graphs, embeds = Graphs(exports["llava"]), noise(1, 20, 64)
    _, past = graphs.step(np.hstack([embeds[:, :12], noise(1, 5, 64, seed=1)]))
    logits, _ = graphs.step(embeds[:, 12:], {name: cache[:, :, :12] for name, cache in past.items()})
    np.testing.assert_allclose(logits, graphs.step(embeds)[0], atol=1e-4)


def test_the_manifest_declares_roles_and_state(exports):
    manifest = json.loads((exports["llava"] / "inlaid.json").read_text())
    layers = [f"{index}.{part}" for index in range(2) for part in ("key", "value")]
    state = [{"kind": "kv", "input": f"past_key_values.{name}", "output": f"present.{name}"} for name in layers]
    abilities = {"row_lengths": True, "in_place": True, "replayable": True}
    assert manifest["format"] == 2
    assert manifest["graphs"] == {
        "vision_encoder": {"role": "vision_encoder"},
        "embed_tokens": {"role": "embeddings"},
        "decoder_model_merged": {"role": "decoder", **abilities, "state": state},
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_of_different_lengths_get_the_logits_that_they_get_alone(exports, dtype):
    graphs, lengths = Graphs(exports["smolvlm"], dtype), np.array([5, 31, 1, 2, 17, 40, 8, 33])
    rows = [noise(1, length, 64, seed=length) for length in lengths]
    pasts = [graphs.step(row[:, :-1])[1] if row.shape[1] > 1 else None for row in rows]
    buffers = {name: 9 * noise(8, 2, 48, 16).astype(cache.dtype) for name, cache in pasts[0].items()}
    binding = graphs.decoder.io_binding()
    for name, buffer in buffers.items():
        for index in np.flatnonzero(lengths > 1):
            buffer[index, :, : lengths[index] - 1] = pasts[index][name][0]
        shared = onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
        binding.bind_ortvalue_input(name, shared)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), shared)
    binding.bind_cpu_input("inputs_embeds", np.vstack([row[:, -1:] for row in rows]))
    binding.bind_cpu_input("attention_mask", (np.arange(40) < lengths[:, None]).astype(np.int64))
    binding.bind_output("logits")
    graphs.decoder.run_with_iobinding(binding)

    for index, (row, past) in enumerate(zip(rows, pasts, strict=True)):
        logits, present = graphs.step(row[:, -1:], past)
        tolerance = 1e-2 if "16" in dtype else 1e-5
        np.testing.assert_allclose(binding.get_outputs()[-1].numpy()[index], logits, atol=tolerance)
        for name, buffer in buffers.items():
            np.testing.assert_allclose(buffer[index, :, : lengths[index]], present[name][0], atol=tolerance)


def test_a_batch_without_padding(exports):
    graphs, embeds = Graphs(exports["llava"]), noise(2, 9, 64)
    logits, _ = graphs.step(embeds[:, 8:], graphs.step(embeds[:, :8])[1])
    np.testing.assert_allclose(logits, np.vstack([graphs.step(row[None])[0] for row in embeds]), atol=1e-4)


@pytest.mark.parametrize(("row", "new"), [([0, 1, 1], 3), ([1, 1, 0], 3), ([0, 1, 1], 1), ([1, 0, 1], 1), ([0] * 3, 1)])
def test_other_masks_fail_instead_of_answering_wrongly(exports, row, new):
    graphs = Graphs(exports["llava"])
    past = graphs.step(noise(2, 2, 64))[1] if new == 1 else None
    with pytest.raises(Exception, match="padded_batches_are_not_supported"):
        graphs.step(noise(2, new, 64), past, attention_mask=np.array([row, [1, 1, 1]]))


@pytest.mark.parametrize("axes", [None, (0, 0, 1, 1, 1, 2, 2, 2)])
def test_positions_as_an_input(tmp_path, monkeypatch, exports, axes):
    def with_positions(*arguments):
        text = read_llama(*arguments)
        layers = tuple(replace(layer, rope=replace(layer.rope, axes=axes)) for layer in text.layers)
        return replace(text, position_ids=True, layers=layers)

    monkeypatch.setattr(llama, "read_llama", with_positions)
    graphs = Graphs(export(tiny_llava(tmp_path / "checkpoint"), tmp_path / "out", dtypes=["fp32"], progress=False))
    embeds, positions = noise(2, 9, 64), np.arange(9) + np.array([[0], [50]])
    positions = np.stack([positions, positions + 3, positions + 7]) if axes else positions
    plain, _ = Graphs(exports["llava"]).step(embeds)
    _, past = graphs.step(embeds[:, :8], position_ids=positions[..., :8])
    np.testing.assert_allclose(graphs.step(embeds[:, 8:], past, position_ids=positions[..., 8:])[0], plain, atol=1e-4)
    assert np.abs(graphs.step(embeds, position_ids=positions * 3)[0] - plain).max() > 0.1


@pytest.mark.parametrize(
    "text", [{}, {"attention_bias": True, "mlp_bias": True}, {"tie_word_embeddings": True}, {"hidden_size": 48}]
)
@pytest.mark.parametrize(("setting", "value"), [("rotates", True), ("headroom", 16)])
def test_rotation_and_headroom_keep_the_function(tmp_path, monkeypatch, text, setting, value):
    checkpoint = tiny_llava(tmp_path / "checkpoint", text_config={"head_dim": 16} | text)
    plain = export(checkpoint, tmp_path / "plain", dtypes=["fp32"], progress=False)
    monkeypatch.setattr(Float32, setting, value)
    changed = export(checkpoint, tmp_path / "changed", dtypes=["fp32"], progress=False)
    embeds = noise(1, 9, text.get("hidden_size", 64))
    np.testing.assert_allclose(Graphs(changed).step(embeds)[0], Graphs(plain).step(embeds)[0], atol=2e-4)


def test_int8_weights_cannot_saturate_sixteen_bits():
    weight = np.vstack([noise(200, 65), np.ones((1, 65)), -np.ones((1, 65)), np.zeros((1, 65))]).astype(np.float32)
    levels, scales = quantize_for_matmul(weight.copy())
    pairs = levels[:, :64].astype(int).reshape(-1, 32, 2)
    assert 255 * max(pairs.clip(min=0).sum(-1).max(), -pairs.clip(max=0).sum(-1).min()) < 2**15
    assert (np.abs(levels * scales[:, None] - weight) <= scales[:, None] * 0.501).all()


@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_are_within_a_step_of_the_weights(bits):
    weight = np.vstack([noise(50, 70), np.ones((1, 70)), np.zeros((1, 70))]).astype(np.float32)
    packed, scales = quantize_blocks(weight.copy(), bits)
    levels = packed if bits == 8 else np.stack([packed & 15, packed >> 4], axis=-1).reshape(52, 3, 32)
    restored = (levels.astype(int) - 2 ** (bits - 1)) * scales[..., None]
    assert np.abs(restored.reshape(52, -1)[:, :70] - weight).max() <= 1.1 / 2 ** (bits - 1)


@pytest.mark.parametrize("dtype", ["q8", "q4", "q4f16"])
@pytest.mark.parametrize("max_file_bytes", [10**9, 30_000])
def test_tied_embeddings_are_one_download(tmp_path, dtype, max_file_bytes):
    text = {"tie_word_embeddings": True, "hidden_size": 80, "head_dim": 16}
    checkpoint = tiny_llava(tmp_path / "checkpoint", text_config=text)
    out = export(checkpoint, tmp_path / "out", dtypes=["fp32", dtype], progress=False, max_file_bytes=max_file_bytes)
    files = json.loads((out / "inlaid.json").read_text())["files"]
    table, head = (files[graph_path(stem, dtype) + "_data"] for stem in ("embed_tokens", "decoder_model_merged"))
    assert table == head
    assert files[graph_path("embed_tokens", dtype)]["size"] < 2000
    ids, small, full = [list(range(30, 70))], Graphs(out, dtype), Graphs(out)
    assert cosine(small.embed(ids), full.embed(ids)) > 0.995
    assert cosine(small.step(small.embed(ids))[0], full.step(full.embed(ids))[0]) > (0.999 if dtype == "q8" else 0.85)


def test_int8_copes_with_a_token_of_zeros(exports):
    embeds = noise(1, 3, 64)
    embeds[:, 1] = 0
    assert cosine(*(Graphs(exports["llava"], dtype).step(embeds)[0] for dtype in ("fp32", "int8"))) > 0.99


def test_fp16_carries_a_stream_beyond_its_range(checkpoint, tmp_path):
    tensors = load_file(checkpoint / "model.safetensors")
    tensors["model.text_model.layers.1.mlp.down_proj.weight"] *= 1e5
    save_file(tensors, checkpoint / "model.safetensors")
    out = export(checkpoint, tmp_path / "out", dtypes=["fp32", "fp16"], progress=False)
    # The CPU keeps values in float32 between nodes. As outputs they are rounded to float16, as on a GPU.
    model = onnx.load(out / "onnx/decoder_model_merged_fp16.onnx")
    products = [node.output[0] for node in model.graph.node if node.op_type == "MatMul"]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, products))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {value.name: np.zeros((1, 2, 0, 16), np.float16) for value in session.get_inputs()}
    feed |= {"attention_mask": np.ones((1, 9), np.int64)}
    assert all(np.isfinite(value).all() for value in session.run(None, feed | {"inputs_embeds": noise(1, 9, 64)}))
    assert cosine(*(Graphs(out, dtype).step(noise(1, 9, 64))[0] for dtype in ("fp32", "fp16"))) > 0.9999


@pytest.mark.parametrize("family", PIXELS)
def test_the_runtime_does_not_fuse_the_encoders_norms_into_its_slow_kernel(exports, family, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(exports[family] / "onnx/vision_encoder_int8.onnx", options)
    kinds = {node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node}
    assert {kind for kind in kinds if "Norm" in kind} == {"LayerNormalization"}
