"""The exporter against the configs and the tensors' names of published checkpoints, where those are to hand."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from inlaid.export.architectures import read_architecture
from inlaid.export.blocks.layers import Layers
from inlaid.export.graph import Graph
from inlaid.export.precision import Float32
from support.paths import EXTRA_MODELS

pytestmark = pytest.mark.skipif(not EXTRA_MODELS.is_dir(), reason="needs the published configs")


def architecture_of(path):
    return read_architecture(json.loads((EXTRA_MODELS / path).read_text(encoding="utf-8")))


def listed(folder):
    for line in (EXTRA_MODELS / folder / "weights.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            last = re.search(r"N=0-(\d+)", line)
            yield from (line.split()[0].replace(".N.", f".{n}.") for n in range(int(last[1]) + 1 if last else 1))


class Recorder:
    """Weights that only note their names. A matrix has no inputs, so that a 7B model takes no memory."""

    def __init__(self, names):
        self.names, self.asked = names, set()

    def __contains__(self, name):
        return name in self.names

    def read(self, name, *shape):
        self.asked.add(name)
        return np.zeros((shape[0], 0) if len(shape) == 2 and "position" not in name else shape, np.float32)


@pytest.mark.parametrize(("folder", "borrowed"), [("llava-1.5-7b-hf", ()), ("llava-v1.5-7b", "vision.")])
def test_the_graphs_read_exactly_the_published_tensors(folder, borrowed):
    architecture, names = architecture_of(f"{folder}/config.json"), set()
    for name in listed(folder):
        for pattern, replacement in architecture.names.items():
            name = re.sub(pattern, replacement, name)
        names.add(name)
    weights = Recorder(names)
    for role, build in architecture.graphs().items():
        build(Layers(Float32(Graph(role, SimpleNamespace(add=lambda *_: None), 18), role), weights))
    needed = {name for name in names if not re.match("|".join(architecture.unused()), name)}
    assert {name for name in weights.asked if not name.startswith(borrowed)} == needed


def test_both_formats_of_janus_describe_one_network():
    ours, theirs = architecture_of("janus-pro/config.json"), architecture_of("janus-pro-hf/config.json")
    assert replace(ours, text=replace(ours.text, tied=theirs.text.tied)) == theirs


def test_mistral_has_a_window_only_where_its_config_does_not_say_null():
    assert {layer.window for layer in architecture_of("llava-next/config.transcribed.json").text.layers} == {None}
    config = {"model_type": "llava_next", "text_config": {"model_type": "mistral"}}
    assert {layer.window for layer in read_architecture(config).text.layers} == {4096}
