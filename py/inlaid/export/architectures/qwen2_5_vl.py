"""Qwen2.5-VL: Qwen2-VL, whose tower has RMS norms and gated MLPs, and attends within windows in most layers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from inlaid.export.architectures import Architecture, Builders, llama, qwen2_vl
from inlaid.export.blocks.decoder import Text
from inlaid.export.blocks.layers import Layers
from inlaid.export.checkpoint import read_json
from inlaid.export.folder import write_json
from inlaid.export.settings import Section

_VISION = qwen2_vl.VISION | {"hidden_act": "silu", "window_size": 112, "fullatt_block_indexes": (7, 15, 23, 31)}


@dataclass(frozen=True)
class Qwen25VL(Architecture):
    model_types = ("qwen2_5_vl",)
    names = qwen2_vl.NAMES

    vision: qwen2_vl.Vision
    window: int  # its side, in patches
    full_layers: tuple[int, ...]  # those that attend to the whole frame
    text: Text

    @classmethod
    def read(cls, config: Section) -> Self:
        section = config.section("vision_config", _VISION)
        vision = qwen2_vl.Vision.read(section, section.size("hidden_size"), section.size("intermediate_size", 3420))
        squares = section.size("window_size") // vision.merge // section.size("patch_size")
        if not squares:
            raise section.refusal("window_size", "a window that holds a square of merged patches")
        full_layers = section.integers("fullatt_block_indexes", 0)
        return cls(vision, squares * vision.merge, full_layers, qwen2_vl.read_qwen2(config))

    def restate(self, folder: Path) -> None:
        """transformers.js needs a `text_config`, which the published configs lack."""
        config = read_json(folder / "config.json")
        text = config.get("text_config") or {name: value for name, value in config.items() if name != "vision_config"}
        write_json(folder / "config.json", config | {"text_config": text | {"model_type": "qwen2_5_vl_text"}})

    def graphs(self) -> Builders:
        return {"vision_encoder": lambda net: _Encoder(net, self).build(), **llama.llama_graphs(self.text)}


class _Encoder(qwen2_vl.Encoder):
    def __init__(self, net: Layers, model: Qwen25VL) -> None:
        super().__init__(net, model.vision, model.text.width)
        self._full_layers, self._frames, self._windows = (
            model.full_layers,
            self.groups,
            self.grids.windows(model.window),
        )

    def block(self, index: int, stream: str) -> str:
        self.groups = self._frames if index in self._full_layers else self._windows
        return super().block(index, stream)

    def norm(self, name: str, stream: str) -> str:
        return self.net.rms_norm(stream, self.net.weights.read(f"{name}.weight", self.tower.width), self.tower.epsilon)

    def mlp(self, name: str, stream: str, x: str) -> str:
        g, net, precision, width, inner = self.graph, self.net, self.precision, self.tower.width, self.tower.inner
        gate = net.activate(net.linear(x, f"{name}.gate_proj", inner, width), self.tower.activation)
        # As in the decoder, the product is computed too small so that it fits float16, and scaled back in float32.
        headroom = np.array(precision.headroom, np.float32)
        up = precision.matmul(x, net.weights.read(f"{name}.up_proj.weight", inner, width) / headroom)
        up = net.add(up, net.weights.read(f"{name}.up_proj.bias", inner) / headroom)
        update = precision.widen(net.matmul(g.op("Mul", gate, up), f"{name}.down_proj", width, inner))
        if headroom != 1:
            update = g.op("Mul", update, headroom)
        return g.op("Add", g.op("Add", update, stream), net.bias(f"{name}.down_proj", width))
