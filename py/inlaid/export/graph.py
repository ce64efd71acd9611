"""A small ONNX graph builder. Values are names; an array given as an input becomes an initializer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from inlaid.export.storage import ModelFile

Operand = str | NDArray[Any] | list[int] | None  # a list is int64; None skips an optional input
StateKind = Literal["kv", "snapshot", "cross"]

_MICROSOFT = "com.microsoft"


class Graph:
    """`declared` is what the manifest will say of the graph."""

    def __init__(self, name: str, file: ModelFile, opset: int) -> None:
        self._name = name
        self._file = file
        self._opset = opset
        self._nodes: list[NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._published: dict[str, str] = {}
        self._direct_inputs: list[ValueInfoProto] = []
        self._shortcuts: dict[str, str] = {}
        self._numbers = count()
        self.declared: dict[str, Any] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int | str]) -> None:
        """Publish a value. It is renamed where it can be, since an Identity node would copy it."""
        if value in self._published or not any(value in node.output for node in reversed(self._nodes)):
            value = self.op("Identity", value)
        self._published[value] = name
        self._outputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))

    def state(self, kind: StateKind, name: str, output: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        """An input that is fed with what the run before published as `output`."""
        self.declared.setdefault("state", []).append({"kind": kind, "input": name, "output": output})
        return self.input(name, dtype, shape)

    def shortcut(self, value: str, instead: str) -> str:
        """`value`, which the direct graph does not compute: there `instead` takes its place.

        The direct graph is the one that Inlaid runs. It leaves out what only others need, such as transformers.js.
        """
        self._shortcuts[value] = instead
        return value

    def given(self, value: str, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        """`value`, which the direct graph takes as an input. That replaces any other of its name."""
        self._direct_inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))
        return self.shortcut(value, name)

    def constant(self, array: NDArray[Any], shared: bool = False) -> str:
        name = f"constant_{next(self._numbers)}"
        self._file.add(name, array, shared)
        return name

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node with one output. A kind that starts with "ms." is one of ONNX Runtime's own operators."""
        return self.multi(kind, inputs, [0], **attributes)[0]

    def multi(self, kind: str, inputs: Sequence[Operand], slots: Sequence[int], **attributes: Any) -> list[str]:
        """Add a node, and return its outputs at `slots`."""
        domain = _MICROSOFT if kind.startswith("ms.") else None
        kind = kind.removeprefix("ms.")
        name = attributes.pop("name", f"{kind}_{next(self._numbers)}")
        names = [self._operand(operand) for operand in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [f"{name}.{slot}" if slot in slots else "" for slot in range(max(slots) + 1)]
        self._nodes.append(helper.make_node(kind, names, outputs, name=name, domain=domain, **attributes))
        return [outputs[slot] for slot in slots]

    def choose(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str], dtype: DTypeLike) -> str:
        """The value that one of two functions builds. Only its nodes are run, and nothing outside may read them."""
        branches = self._branch(then, dtype), self._branch(otherwise, dtype)
        return self.op("If", condition, then_branch=branches[0], else_branch=branches[1])

    def either(self, first: str, second: str) -> str:
        """Or, which WebGPU would leave to the CPU."""
        return self.op("Not", self.op("And", self.op("Not", first), self.op("Not", second)))

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=_onnx_type(dtype))

    def save(self) -> int:
        """Write the model and its direct graph, and return the number of external data files."""
        _rename(self._nodes, self._published, made=True)
        # State comes last, so the main output is first, where callers that go by position look for it.
        state = {entry["output"] for entry in self.declared.get("state", ())}
        outputs = sorted(self._outputs, key=lambda output: output.name in state)
        model = self._model(self._nodes, self._inputs, outputs)

        _rename(self._nodes, self._shortcuts, made=False)
        nodes, needed = _needed(self._nodes, {output.name for output in outputs})
        inputs = list(
            {port.name: port for port in (*self._inputs, *self._direct_inputs) if port.name in needed}.values()
        )
        return self._file.finish(model, self._model(nodes, inputs, outputs), needed)

    def _model(self, nodes: list[NodeProto], inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> ModelProto:
        opsets = [helper.make_opsetid("", self._opset), helper.make_opsetid(_MICROSOFT, 1)]
        graph = helper.make_graph(nodes, self._name, inputs, outputs)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name="inlaid")

    def _branch(self, build: Callable[[], str], dtype: DTypeLike) -> GraphProto:
        outer, self._nodes = self._nodes, []
        value = build()
        value = value if self._nodes else self.op("Identity", value)
        inner, self._nodes = self._nodes, outer
        return helper.make_graph(inner, value, [], [helper.make_tensor_value_info(value, _onnx_type(dtype), None)])

    def _operand(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        return self.constant(np.array(operand, np.int64) if isinstance(operand, list) else operand)


def _rename(nodes: Iterable[NodeProto], new: Mapping[str, str], made: bool) -> None:
    """Give values new names where they are read, and perhaps also where they are `made`."""
    for node in nodes:
        for names in (node.input, node.output) if made else (node.input,):
            names[:] = [new.get(name, name) for name in names]
        for attribute in node.attribute:
            _rename(attribute.g.node, new, made)


def _needed(nodes: Sequence[NodeProto], values: set[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes on which `values` depend, and every value that those read."""
    kept = []
    for node in reversed(nodes):
        if values.intersection(filter(None, node.output)):
            kept.append(node)
            values.update(node.input)
            for branch in (attribute.g for attribute in node.attribute):
                values |= _needed(branch.node, {output.name for output in branch.output})[1]
    return kept[::-1], values


def scalar(value: float) -> NDArray[np.float32]:
    return np.array(value, np.float32)


def _onnx_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
