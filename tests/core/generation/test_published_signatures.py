"""Folders that others exported are run by their graphs' own names and types. These are stand-ins for such folders."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from inlaid import InlaidError, Model
from support.conversations import assistant, png, user, variant


def retype(graph, port, kind, is_input):
    """Give a port another type, with a cast between it and the rest of the graph."""
    inner, old = f"{port.name}.inner", port.type.tensor_type.elem_type
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [inner if name == port.name else name for name in names]
    port.type.tensor_type.elem_type = kind
    if is_input:
        graph.node.insert(0, helper.make_node("Cast", [port.name], [inner], to=old))
    else:
        graph.node.append(helper.make_node("Cast", [inner], [port.name], to=kind))


def half_kv_and_extra_inputs(graph):
    for port in [*graph.input, *graph.output]:
        if port.name.startswith(("past_key_values", "present")):
            retype(graph, port, TensorProto.FLOAT16, port.name.startswith("past"))
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
    graph.input.append(helper.make_tensor_value_info("num_logits_to_keep", TensorProto.INT64, []))


def every_positions_logits(graph):
    """Only the last position's are real."""
    for node in graph.node:
        node.output[:] = ["last" if name == "logits" else name for name in node.output]
    graph.node.extend(
        [
            helper.make_node("Neg", ["last"], ["earlier"]),
            helper.make_node("Concat", ["earlier", "last"], ["logits"], axis=1),
        ]
    )
    graph.output[0].type.tensor_type.shape.dim[1].dim_param = "positions"
    retype(graph, next(port for port in graph.input if port.name == "attention_mask"), TensorProto.INT32, True)


def flat_features(graph):
    for node in graph.node:
        node.output[:] = ["tiles" if name == "image_features" else name for name in node.output]
    graph.initializer.append(numpy_helper.from_array(np.array([-1, 64], np.int64), "flat"))
    graph.node.append(helper.make_node("Reshape", ["tiles", "flat"], ["image_features"]))
    del graph.output[0].type.tensor_type.shape.dim[0]


def published(tiny_folder, tmp_path, name, change):
    folder = variant(tiny_folder, tmp_path / "model", config={"transformers.js_config": {}})
    (folder / "inlaid.json").unlink()
    model = onnx.load(path := folder / f"onnx/{name}.onnx")
    change(model.graph)
    onnx.save(model, path)
    return folder


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("decoder_model_merged", half_kv_and_extra_inputs),
        ("decoder_model_merged", every_positions_logits),
        ("vision_encoder", flat_features),
    ],
)
def test_the_graph_says_what_it_is_fed(runtime, tiny_folder, tmp_path, name, change):
    model = runtime.model(published(tiny_folder, tmp_path, name, change))
    assert set(model.dtypes.values()) == {"fp32"}  # another exporter's int8 is not trusted
    ours = Model.from_pretrained(tiny_folder, dtype="fp32")
    for messages in ([user(png(), "Hi")], [user(png(), "Hi"), assistant("x"), user("More")]):
        assert (
            model.generate(messages, max_new_tokens=5).token_ids == ours.generate(messages, max_new_tokens=5).token_ids
        )


def test_an_input_that_cannot_be_fed_is_named(tiny_folder, tmp_path):
    extra = helper.make_tensor_value_info("mystery", TensorProto.FLOAT, [1])
    with pytest.raises(InlaidError, match="mystery"):
        Model.from_pretrained(published(tiny_folder, tmp_path, "decoder_model_merged", lambda g: g.input.append(extra)))
