"""The command line on a stand-in for CUDA, which computes nothing and waits as long as an H100 took.

    python -m bench.delayed_gpu serve MODEL_FOLDER

All that the host does is real: HTTP, decoding, its own pixel work, the scheduler and the GIL. The delays come from
SmolVLM-256M in fp16 on that card, except the last three, which are assumed.
"""

import math
import statistics
import sys
import time
import timeit
from typing import NamedTuple

import numpy as np
import onnx

from inlaid.cli import main
from inlaid.core.generation import encoder, model
from inlaid.native.host import NativeHost

NODE = 8.5e-6  # to launch one: a step of 470 took 4.2 ms
REPLAY, REPLAYED_ROW = 1.4e-3, 25e-6  # a recorded step took 1.47 ms for one row and 3.06 for 32, with logits read
TILE, TOKEN = 1.45e-3, 3e-6  # 13 tiles took 24 ms with their upload, and their prefill 14 ms
RUN, BUS_BYTES, MEMORY_BYTES = 40e-6, 8e9, 1e12
OVERSLEEP = statistics.median(timeit.repeat(lambda: time.sleep(2e-4), number=1, repeat=99)) - 2e-4

SHAPES = {
    "cut": lambda shape, feeds: _changed(shape, dict(zip(feeds["axes"], feeds["ends"] - feeds["starts"], strict=True))),
    "pad": lambda shape, feeds: np.add(shape, feeds["pads"][len(shape) :]),
    "rows": lambda shape, feeds: (len(feeds["rows"]), *shape[1:]),
    "join": lambda shape, feeds: (sum(own.shape[0] for own in feeds.values()), *shape[1:]),
    "resize": lambda _, feeds: (feeds["height"][0], 3 * feeds["width"][0]),
    "normalise": lambda _, feeds: (feeds["runs"].size * feeds["line_shape"][1],),
    "shape": lambda _, feeds: feeds["shape"],
    "share": lambda shape, feeds: (feeds["end"][0] - feeds["start"][0], shape[-1]),
    "top": lambda shape, feeds: (shape[0], 1, 2 * feeds["count"][0] + 1),
}


class Blank(NamedTuple):
    shape: tuple
    dtype: str
    step: str

    @property
    def nbytes(self):
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Graph(NamedTuple):
    step: str
    nodes: int
    inputs: list
    outputs: list


def _wait(seconds):
    """Like ONNX Runtime, it lets go of the GIL."""
    time.sleep(max(seconds - OVERSLEEP, 0))


def _changed(shape, sizes):
    return [sizes.get(axis, size) for axis, size in enumerate(shape)]


def _port(value):
    kind = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return {"name": value.name, "dtype": dtype, "shape": [size.dim_value or None for size in kind.shape.dim]}


def _shape(graph, number, feeds):
    port = graph.outputs[number]
    if graph.step == "vision":
        return feeds["pixel_values"].shape[1], *port["shape"][1:]
    if graph.step == "embed":
        return *next(iter(feeds.values())).shape, port["shape"][2]
    if graph.step == "decoder":
        return feeds["inputs_embeds"].shape[0], *port["shape"][1:]
    first = feeds.get(f"state_{number}", feeds[graph.inputs[0]["name"]]).shape
    return SHAPES.get(graph.step, lambda shape, _: shape)(first, feeds)


load_graph, read = NativeHost.load_graph, NativeHost.read


async def devices(_):
    return [{"name": "cuda", "half": True, "problem": None, "emulated": False}]


async def load_blank(host, source, data, device, replayable=False):
    if device is None:
        return await load_graph(host, source, data, device)
    proto = (onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source, None, False)).graph
    inputs, outputs = list(map(_port, proto.input)), list(map(_port, proto.output))
    graph = Graph(proto.name.partition("_")[0], len(proto.node), inputs, outputs)
    return {"ref": graph, "inputs": inputs, "outputs": outputs, "replays": replayable}


async def run_blank(_, graph, feeds, over=(), lasting=False, repeated=False):
    made = {
        port["name"]: Blank(tuple(map(int, _shape(graph, number, feeds))), port["dtype"], graph.step)
        for number, port in enumerate(graph.outputs)
        if port["name"] not in over
    }
    passes = 2 * graph.nodes / len(graph.outputs)  # Each node reads and writes about as much as an output holds.
    launching, working = NODE * graph.nodes, passes * sum(own.nbytes for own in made.values()) / MEMORY_BYTES
    if graph.step == "vision":
        working = TILE * feeds["pixel_values"].shape[1]
    elif graph.step == "decoder":
        rows, tokens, _ = feeds["inputs_embeds"].shape
        launching, working = launching * (not repeated), REPLAY + REPLAYED_ROW * rows + TOKEN * tokens
    uploaded = sum(own.nbytes for own in feeds.values() if isinstance(own, np.ndarray))
    _wait(RUN + uploaded / BUS_BYTES + max(launching, working))
    return made


async def read_blank(host, part):
    """Token 1000 always wins."""
    if not isinstance(part.tensor, Blank):
        return await read(host, part)
    values = np.zeros(part.shape, np.float32)
    if part.tensor.step == "top":
        count = part.shape[1] // 2
        values[:, :count], values[:, count:-1] = -np.arange(count), 1000 + np.arange(count)
    else:
        values[..., 1000:1001] = 1
    _wait(RUN + values.nbytes / BUS_BYTES)
    return values


async def unchecked(*_):
    return []


async def on_device(core):
    core.vision.resizes_on_device = True
    return True


NativeHost.devices, NativeHost.load_graph, NativeHost.run, NativeHost.read = devices, load_blank, run_blank, read_blank
encoder.check_device, model.check_decoder, encoder.Encoder._resizes_exactly = unchecked, unchecked, on_device
sys.exit(main(sys.argv[1:]))
