"""Florence-2, in Microsoft's format and transformers': DaViT's cells, led by their mean, go into BART."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from inlaid.core.text.tokenizer_overrides import BART_TOKENS
from inlaid.export.architectures import Architecture, Builders, davit
from inlaid.export.architectures.bart import Bart
from inlaid.export.blocks.decoder import BATCH, TEXT_NAMES
from inlaid.export.blocks.layers import Layers
from inlaid.export.blocks.vit import VISION_NAMES
from inlaid.export.checkpoint import Floats, read_json
from inlaid.export.folder import write_json
from inlaid.export.settings import Section
from inlaid.families.florence2 import MARKUP, TASKS

_PROJECTOR_NAMES = {r"^(model\.)?multi_modal_projector\.": "", r"^image_position_embed\.": "image_pos_embed."}
_TIMES = "visual_temporal_embed.pos_idx_to_embed"


@dataclass(frozen=True)
class Florence2(Architecture):
    model_types = ("florence2",)
    names = TEXT_NAMES | VISION_NAMES | davit.NAMES | _PROJECTOR_NAMES

    vision: davit.Davit
    places: int  # the rows of the tables of rows and of columns
    times: int  # and of the table of frames, of which a picture takes the first
    text: Bart

    @classmethod
    def read(cls, config: Section) -> Self:
        vision = config.section("vision_config", {})
        text = Bart.read(config.section("text_config", {}), config.flag("tie_word_embeddings", True))
        if vision.size("projection_dim", 1024) != text.width:
            raise vision.refusal("projection_dim", "the language model's d_model")
        vision.choice("image_feature_source", [["spatial_avg_pool", "temporal_avg_pool"]])
        places, times = vision.section("image_pos_embed", {}), vision.section("visual_temporal_embedding", {})
        places.choice("type", ["learned_abs_2d"])
        times.choice("type", ["COSINE"])
        return cls(
            davit.Davit.read(vision),
            vision.size("max_position_embeddings", places.size("max_pos_embeddings", 50)),
            vision.size("max_temporal_embeddings", times.size("max_temporal_embeddings", 100)),
            text,
        )

    def unused(self) -> Sequence[str]:
        return self.text.unused()

    def graphs(self) -> Builders:
        return {"vision_encoder": self._vision_encoder, **self.text.graphs()}

    def restate(self, folder: Path) -> None:
        """Write down what the makers' code knows, which transformers.js can read only from the files."""
        config = read_json(folder / "config.json")
        text = {"model_type": "florence2_language", **config.get("text_config", {})}
        write_json(folder / "config.json", config | {"is_encoder_decoder": True, "text_config": text})
        if (path := folder / "preprocessor_config.json").exists():
            sentences = {task: sentence for task, (sentence, _) in TASKS.items()}
            tasks = {
                "task_prompts_without_inputs": {task: own for task, own in sentences.items() if "{input}" not in own},
                "task_prompts_with_input": {task: own for task, own in sentences.items() if "{input}" in own},
                "tasks_answer_post_processing_type": {task: kind for task, (_, kind) in TASKS.items()},
            }
            write_json(path, tasks | read_json(path))
        if (path := folder / "tokenizer_config.json").exists():
            write_json(path, {"tokenizer_class": "BartTokenizer", **BART_TOKENS, **read_json(path)})
        if (path := folder / "tokenizer.json").exists():
            tokenizer = read_json(path)
            size = 1 + max([*tokenizer["model"]["vocab"].values(), *(own["id"] for own in tokenizer["added_tokens"])])
            if size + len(MARKUP) == self.text.vocabulary:
                flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
                tokenizer["added_tokens"] += [{"id": n, "content": tag, **flags} for n, tag in enumerate(MARKUP, size)]
                write_json(path, tokenizer)

    def _vision_encoder(self, net: Layers) -> None:
        g, width = net.graph, self.vision.width
        x = self.vision.encode(net, g.input("pixel_values", np.float32, [BATCH, 3, "height", "width"]))

        # A cell's first channels are given its column, and the others its row.
        half = width // 2
        columns = net.weights.read("image_pos_embed.column_embeddings.weight", self.places, width - half)
        rows = net.weights.read("image_pos_embed.row_embeddings.weight", self.places, half)
        columns, rows = np.pad(columns, ((0, 0), (0, half))), np.pad(rows, ((0, 0), (width - half, 0)))[:, None]
        for axis, table in ((1, rows), (2, columns + self._first_frame(net))):
            x = g.op("Add", x, g.op("Slice", table, [0], g.op("Shape", x, start=axis, end=axis + 1), [0]))

        x = g.op("Reshape", x, [0, -1, width])
        x = net.precision.narrow(g.op("Concat", g.op("ReduceMean", x, [1]), x, axis=1))
        net.precision.tokens_changed()
        if "image_projection" in net.weights:  # Microsoft's is a bare matrix, the other way round.
            x = net.precision.matmul(x, net.weights.read("image_projection", width, self.text.width).T.copy())
        else:
            x = net.matmul(x, "image_projection", self.text.width, width)
        x = net.layer_norm(net.precision.widen(x), "image_proj_norm", self.text.width, davit.EPSILON)
        g.output("image_features", x, np.float32, [BATCH, "features", self.text.width])

    def _first_frame(self, net: Layers) -> Floats:
        """The sines and cosines of zero by turns, which a checkpoint may hold."""
        if _TIMES not in net.weights:
            return np.arange(self.vision.width, dtype=np.float32) % 2
        first: Floats = net.weights.read(_TIMES, self.times, self.vision.width)[0]
        return first
