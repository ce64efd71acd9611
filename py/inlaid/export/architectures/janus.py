"""Janus and Janus-Pro: SigLIP and Llama, with a second head and a VQGAN to draw.

The graphs are those of the published ONNX folder, which transformers.js expects. So the embeddings graph holds the
vision tower too, and the decoder gives its hidden state to either head.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, llama, siglip, vqgan
from inlaid.export.blocks.decoder import BATCH, TEXT_NAMES, TOKENS, Text, embedding_rows, head_name
from inlaid.export.blocks.layers import ACTIVATIONS, Layers
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.checkpoint import read_json
from inlaid.export.folder import write_json
from inlaid.export.settings import Section

_VISION = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "image_size": 384, "patch_size": 16}
_VQ = {"latent_channels": 256, "base_channels": 128, "channel_multiplier": [1, 1, 2, 2, 4], "num_res_blocks": 2}
# DeepSeek's configs only name these two parts.
TOWERS: dict[str, Mapping[str, Any]] = {"siglip_large_patch16_384": _VISION}
VQGANS: dict[str, Mapping[str, Any]] = {"VQ-16": _VQ}

_FROM_DEEPSEEK = {
    r"^vision_model\.vision_tower\.": "vision.",
    r"^vision\.blocks\.": "vision.encoder.layers.",
    r"^(vision\..*)\.attn\.": r"\1.self_attn.",
    r"^(vision\..*)\.norm(\d)\.": r"\1.layer_norm\2.",
    r"^vision\.pos_embed$": "vision.embeddings.position_embedding.weight",
    r"^vision\.patch_embed\.proj\.": "vision.embeddings.patch_embedding.",
    r"^vision\.norm\.": "vision.post_layernorm.",
    r"^gen_vision_model\.": "vq.",
    r"\.conv_blocks\.": ".up.",
    r"\.res\.": ".block.",
    r"\.mid\.0\.": ".mid.block_1.",
    r"\.mid\.1\.": ".mid.attn_1.",
    r"\.mid\.2\.": ".mid.block_2.",
    r"aligner\.layers\.0\.": "aligner.fc1.",
    r"aligner\.layers\.2\.": "aligner.hidden_layers.0.",
    r"\.output_mlp_projector\.": ".proj_out.",
    r"^gen_embed\.": "generation_embeddings.",
    r"^gen_": "generation_",
}


@dataclass(frozen=True)
class Janus(Architecture):
    model_types = ("janus", "multi_modality")
    names = {
        **_FROM_DEEPSEEK,
        **TEXT_NAMES,
        **VISION_NAMES,
        r"^model\.(?=aligner|generation_)": "",
        r"^model\.vqmodel\.": "vq.",
        r"\.self_attn\.(proj|projection_layer)\.": ".self_attn.out_proj.",
    }
    stems = {
        "embeddings": "prepare_inputs_embeds",
        "decoder": "language_model",
        "head": "lm_head",
        "image_head": "gen_head",
        "image_embeddings": "gen_img_embeds",
        "image_decoder": "image_decode",
    }

    vision: siglip.Siglip
    aligner_depth: int
    text: Text
    vq: vqgan.Vqgan
    code_aligner_depth: int
    code_activation: str

    @classmethod
    def read(cls, config: Section) -> Self:
        deepseek = config.get("model_type") == "multi_modality"
        vision, vq = (
            _named_parts(config) if deepseek else (config.section(key, {}) for key in ("vision_config", "vq_config"))
        )
        vision = vision.with_defaults(_VISION | {"hidden_act": "gelu"})
        vision.choice("attention_bias", [True])
        vision.choice("use_qk_norm", [False])
        inner = int(vision.size("hidden_size") * vision.number("mlp_ratio", 4))
        vq = vq.with_defaults(_VQ | {"embed_dim": 8, "num_embeddings": 16384})
        text = config.section("language_config" if deepseek else "text_config", {})
        return cls(
            vision=siglip.Siglip.read(vision.with_defaults({"intermediate_size": inner})),
            aligner_depth=vision.size("depth", 2),
            text=llama.read_llama(text, config.flag("tie_word_embeddings", not deepseek)),
            vq=vqgan.Vqgan.read(vq),
            code_aligner_depth=vq.size("num_hidden_layers", 2),
            code_activation=vq.choice("hidden_act", ACTIVATIONS),
        )

    def unused(self) -> Sequence[str]:
        return r"vision\.attn_pool\.", *vqgan.UNUSED, *llama.UNUSED

    def graphs(self) -> Builders:
        return {
            "embeddings": self._embeddings,
            "decoder": lambda net: _Headless(net, self.text).build(),
            "head": self._head,
            "image_head": self._image_head,
            "image_embeddings": self._image_embeddings,
            "image_decoder": lambda net: self.vq.decode(net, self.vision.tiles.side),
        }

    def restate(self, folder: Path) -> None:
        """transformers.js looks for the image's markers in the processor's config, and DeepSeek's has none."""
        if (path := folder / "processor_config.json").exists() and "image_tag" in (settings := read_json(path)):
            write_json(path, {"image_start_tag": "<begin_of_image>", "image_end_tag": "<end_of_image>"} | settings)

    def _embeddings(self, net: Layers) -> None:
        g, text, size = net.graph, self.text, self.vision.tiles.size
        ids = g.input("input_ids", np.int64, [BATCH, TOKENS])
        pixels = g.input("pixel_values", np.float32, ["image_batch_size", "images", 3, "height", "width"])
        places = g.input("images_seq_mask", np.bool_, ["mask_batch_size", "mask_length"])
        real = g.input("images_emb_mask", np.bool_, ["rows_batch_size", "rows_images", "rows"])
        rows = embedding_rows(net, text, ids)

        def with_pictures() -> str:
            x = net.precision.narrow(self.vision.encode(net, g.op("Reshape", pixels, [-1, 3, size, size])))
            x = self._align(
                net, x, "aligner", self.aligner_depth, self.vision.tower.width, self.vision.tower.activation
            )
            chosen = g.op("Reshape", g.op("NonZero", g.op("Reshape", real, [-1])), [-1])
            features = g.op("Gather", g.op("Reshape", x, [-1, text.width]), chosen)
            # Each place takes the next feature. ScatterND would do this too, but on CUDA it prints a warning.
            counts = g.op("CumSum", g.cast(g.op("Reshape", places, [-1]), np.int32), np.array(0, np.int32))
            numbers = g.op("Reshape", g.op("Sub", counts, np.array(1, np.int32)), g.op("Shape", places))
            return g.op("Where", g.op("Unsqueeze", places, [2]), g.op("Gather", features, numbers), rows)

        embeds = g.choose(g.cast(g.op("Size", pixels), np.bool_), with_pictures, lambda: rows, np.float32)
        g.output("inputs_embeds", embeds, np.float32, [BATCH, TOKENS, text.width])

    def _head(self, net: Layers) -> None:
        text = self.text
        logits = net.matmul(self._hidden_states(net), head_name(net, text), text.vocabulary, text.width)
        net.graph.output("logits", net.precision.widen(logits), np.float32, [BATCH, TOKENS, text.vocabulary])

    def _image_head(self, net: Layers) -> None:
        layers = {"generation_head.proj_out": self.text.width, "generation_head.vision_head": self.vq.codes}
        logits = net.perceptron(self._hidden_states(net), layers, self.text.width, self.code_activation)
        net.graph.output("logits", net.precision.widen(logits), np.float32, [BATCH, TOKENS, self.vq.codes])

    def _image_embeddings(self, net: Layers) -> None:
        g, vq = net.graph, self.vq
        table = net.weights.read("generation_embeddings.weight", vq.codes, vq.code_size)
        x = net.precision.narrow(g.op("Gather", table, g.input("image_ids", np.int64, [BATCH, TOKENS])))
        x = self._align(net, x, "generation_aligner", self.code_aligner_depth, vq.code_size, self.code_activation)
        g.output("inputs_embeds", x, np.float32, [BATCH, TOKENS, self.text.width])

    def _hidden_states(self, net: Layers) -> str:
        return net.precision.narrow(net.graph.input("hidden_states", np.float32, [BATCH, TOKENS, self.text.width]))

    def _align(self, net: Layers, x: str, name: str, depth: int, inputs: int, activation: str) -> str:
        names = [f"{name}.fc1", *(f"{name}.hidden_layers.{index}" for index in range(depth - 1))]
        return net.precision.widen(net.perceptron(x, dict.fromkeys(names, self.text.width), inputs, activation))


class _Headless(llama.Llama):
    def head(self, x: str) -> None:
        self.graph.output("hidden_states", self.leave(x), np.float32, [BATCH, 1, self.text.width])


def _named_parts(config: Section) -> tuple[Section, Section]:
    """DeepSeek's vision tower and VQGAN, as transformers' config describes them."""
    for key in ("aligner_config", "gen_aligner_config"):
        aligner = config.section(key, {}).section("params", {})
        aligner.choice("projector_type", ["mlp_gelu"])
        aligner.choice("depth", [2])
    tower = config.section("vision_config", {}).section("params", {"select_layer": -2, "image_size": 336})
    tower.choice("select_layer", [-1])
    for key in ("pixel_mean", "pixel_std"):
        tower.choice(key, [None])
    vision = {**TOWERS[tower.choice("model_name", list(TOWERS))], "image_size": tower.size("image_size")}
    vq = config.section("gen_vision_config", {})
    codebook = vq.section("params", {})
    sizes = {"num_embeddings": codebook.size("image_token_size"), "embed_dim": codebook.size("n_embed")}
    return Section(vision), Section({**VQGANS[vq.choice("cls", list(VQGANS))], **sizes})
