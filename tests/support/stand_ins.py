"""Stand-ins for the ONNX folders that others publish: a tiny checkpoint's export, reworked to a published signature.

A module in `support.tiny` lists its own in `PUBLISHED`, a dict of `StandIn` by name.
"""

import json
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import onnx
from onnx import helper

from inlaid.export import export
from support.tiny import build


class StandIn(NamedTuple):
    checkpoint: str  # its name in `CHECKPOINTS`
    # For each graph, by file stem, every input as "name type rank". `*` stands for a layer's number.
    signature: dict
    rework: Callable | None = None  # rework(folder) changes the exported graphs to that signature
    exact: bool = True  # whether it still computes what transformers does, and so gives the golden tokens
    model_class: str = "AutoModelForImageTextToText"  # in transformers.js
    case: str = "one picture"
    unlike: tuple = ()  # inputs that Inlaid feeds otherwise on purpose


DECODER = (
    "inputs_embeds float32 3",
    "attention_mask int64 2",
    "past_key_values.*.key float32 4",
    "past_key_values.*.value float32 4",
)
EMBEDDINGS = ("input_ids int64 2",)


def make(stand_in, root):
    checkpoint = build(stand_in.checkpoint, root / "checkpoint")
    folder = export(checkpoint, root / "published", dtypes=["fp32"], progress=False)
    for path in (folder / "inlaid.json", *folder.glob("onnx/*.direct.onnx")):
        path.unlink()
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    del config["transformers.js_config"]
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    if stand_in.rework:
        stand_in.rework(folder)
    return folder


@contextmanager
def editing(folder, stem):
    """A graph of the folder, which is saved again afterwards."""
    model = onnx.load(path := folder / f"onnx/{stem}.onnx")
    yield model.graph
    onnx.save(model, path)


def rename(graph, old, new):
    """Give a port, or any other value, another name."""
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    for port in (*graph.input, *graph.output):
        port.name = new if port.name == old else port.name


def declare(graph, name, kind, shape):
    """Add an input that the graph has no use for, unless it is there already."""
    if all(port.name != name for port in graph.input):
        graph.input.append(helper.make_tensor_value_info(name, kind, shape))
