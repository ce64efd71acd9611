"""The exported graphs against transformers on torch. Run with -s to see the figures in docs/export.md."""

from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from PIL import Image

from inlaid.export import export
from support.checkpoints import tiny_llava, tiny_smolvlm
from support.exported import Graphs, cosine
from support.paths import PHOTOS, SMOLVLM

pytestmark = pytest.mark.parity

TOKENS = 32
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = {
    "smolvlm": (tiny_smolvlm, {}),
    "smolvlm's own model type": (tiny_smolvlm, {"model_type": "smolvlm"}),
    "pixels left over after the patches": (tiny_smolvlm, {"vision_config": {"image_size": 88, "patch_size": 14}}),
    "a shuffle of three": (tiny_smolvlm, {"scale_factor": 3, "vision_config": {"image_size": 96}}),
    "tied embeddings": (tiny_smolvlm, {"tie_word_embeddings": True}),
    "llama3 rope": (tiny_smolvlm, {"text_config": {"rope_scaling": LLAMA3_ROPE}}),
    "llava": (tiny_llava, {}),
    "embeddings tied in the text config": (tiny_llava, {"text_config": {"tie_word_embeddings": True}}),
    "linear rope": (tiny_llava, {"text_config": {"rope_scaling": {"type": "linear", "factor": 4.0}}}),
    "rope parameters": (tiny_llava, {"text_config": {"rope_parameters": {"rope_type": "default", "rope_theta": 50}}}),
    "a sliding window": (tiny_llava, {"text_config": {"model_type": "mistral", "sliding_window": 9}}),
    "decoder biases": (tiny_llava, {"text_config": {"attention_bias": True, "mlp_bias": True}}),
    "wide, ungrouped heads": (tiny_llava, {"text_config": {"head_dim": 32, "num_key_value_heads": 4}}),
    "several feature layers": (tiny_llava, {"vision_feature_layer": [0, 1, -1]}),
    "the class token kept": (tiny_llava, {"vision_feature_select_strategy": "full"}),
    "no projector bias": (tiny_llava, {"multimodal_projector_bias": False}),
    "other activations": (
        tiny_llava,
        {
            "projector_hidden_act": "relu",
            "text_config": {"hidden_act": "gelu_new"},
            "vision_config": {"hidden_act": "gelu"},
        },
    ),
}


class Reference:
    """What transformers makes of a question about the coffee photo, in float32."""

    def __init__(self, checkpoint):
        import torch
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self.model, report = AutoModelForImageTextToText.from_pretrained(
            checkpoint, dtype=torch.float32, output_loading_info=True
        )
        assert not report["missing_keys"]
        assert not report["unexpected_keys"]
        self.model.requires_grad_(False)
        processor = AutoProcessor.from_pretrained(checkpoint, backend="pil")
        content = [{"type": "image"}, {"type": "text", "text": "Describe this picture in detail."}]
        prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = processor(text=prompt, images=[Image.open(PHOTOS / "coffee.png").convert("RGB")], return_tensors="pt")
        reply = self.model.generate(
            **inputs,
            max_new_tokens=TOKENS,
            do_sample=False,
            eos_token_id=-1,
            output_logits=True,
            return_dict_in_generate=True,
        )
        self.ids, self.pixels = inputs.input_ids.numpy(), inputs.pixel_values.numpy()
        self.features = torch.cat(list(self.model.get_image_features(inputs.pixel_values).pooler_output)).numpy()
        self.tokens, self.logits = reply.sequences[0, -TOKENS:].tolist(), torch.cat(reply.logits).numpy()

    def prompt_for(self, graphs):
        """The graphs' own features, and the prompt's embeddings with those in place."""
        features = graphs.encode(self.pixels).reshape(self.features.shape)
        embeds = graphs.embed(self.ids)
        embeds[self.ids == self.model.config.image_token_id] = features
        return features, embeds

    def divergence_of(self, graphs, embeds):
        """The mean KL divergence of the graphs' next-token distributions along the reference's reply."""
        rows, past = [], None
        for token in self.tokens:
            logits, past = graphs.step(embeds, past)
            rows.append(logits[0])
            embeds = graphs.embed([[token]])
        theirs, ours = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in np.float64([self.logits, rows]))
        return (np.exp(theirs) * (theirs - ours)).sum(axis=1).mean()


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    checkpoint = Path(snapshot_download(SMOLVLM, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    return Reference(checkpoint), checkpoint


@pytest.mark.parametrize(
    ("dtype", "least_cosine", "most_divergence"),
    [
        ("fp32", 0.9999, 1e-6),
        ("fp16", 0.9999, 1e-3),
        ("int8", 0.995, 0.05),
        ("q8", 0.9995, 0.01),
        ("q4", 0.999, 0.7),
        ("q4f16", 0.999, 0.7),
    ],
)
def test_real_smolvlm(smolvlm, tmp_path, dtype, least_cosine, most_divergence):
    reference, checkpoint = smolvlm
    out = export(checkpoint, tmp_path / "out", dtypes=[dtype], progress=False)
    graphs = Graphs(out, dtype)
    features, embeds = reference.prompt_for(graphs)
    similarity, divergence = cosine(features, reference.features), reference.divergence_of(graphs, embeds)
    size = sum(path.stat().st_size for path in (out / "onnx").iterdir()) / 1e6
    print(f"\n{dtype}: {size:.0f} MB, feature cosine {similarity:.6f}, divergence {divergence:.2g}")
    assert similarity >= least_cosine
    assert divergence <= most_divergence
    if dtype == "fp32":
        assert graphs.greedy(embeds, TOKENS) == reference.tokens


@pytest.mark.parametrize(("make", "changes"), VARIANTS.values(), ids=VARIANTS)
def test_tiny_checkpoint(tmp_path, make, changes):
    checkpoint = make(tmp_path / "checkpoint", **changes)
    reference = Reference(checkpoint)
    out = export(checkpoint, tmp_path / "out", dtypes=["fp32", "int8", "fp16"], progress=False)

    graphs = Graphs(out)
    features, embeds = reference.prompt_for(graphs)
    np.testing.assert_allclose(features, reference.features, atol=5e-5)
    np.testing.assert_allclose(graphs.step(embeds)[0][0], reference.logits[0], atol=5e-4)
    assert graphs.greedy(embeds, TOKENS) == reference.tokens

    for dtype, least, least_for_logits in [("fp16", 0.9999, 0.9999), ("int8", 0.995, 0.98)]:
        graphs = Graphs(out, dtype)
        features, embeds = reference.prompt_for(graphs)
        assert cosine(features, reference.features) >= least
        assert cosine(graphs.step(embeds)[0], reference.logits[0]) >= least_for_logits


@pytest.mark.parametrize("make", [tiny_smolvlm, tiny_llava])
def test_checkpoint_as_transformers_saves_it_today(tmp_path, make):
    reference = Reference(make(tmp_path / "checkpoint"))
    reference.model.save_pretrained(tmp_path / "saved", max_shard_size="100KB", save_original_format=False)
    graphs = Graphs(export(tmp_path / "saved", tmp_path / "out", dtypes=["fp32"], progress=False))
    assert graphs.greedy(reference.prompt_for(graphs)[1], TOKENS) == reference.tokens
