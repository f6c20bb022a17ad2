"""Building an ONNX graph as one writes array code: `op` and the operators of a `Value` each add a node."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from shiftzoo.core.errors import UserError

OPSET, ML_OPSET, IR_VERSION = 20, 3, 10
ML = "ai.onnx.ml"
FLOAT, DOUBLE, STRING = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.STRING
MOST_BYTES = 2**31 - 2**24
"""An ONNX file is one protobuf message, which holds under 2 GiB. Some of that is left for the graph."""


def check_size(n_bytes: int, fix: str) -> None:
    """Refuse weights that no ONNX file can hold."""
    if n_bytes > MOST_BYTES:
        raise UserError(f"The weights take {n_bytes / 2**30:.2f} GiB, and an ONNX file holds 2. {fix}")


def op(operator: str, *inputs: Any, **attributes: Any) -> "Value":
    """The output of a new node, in the graph of the `Value`s among `inputs`. Any other input becomes a constant."""
    graph = next(value.graph for value in inputs if isinstance(value, Value))
    return graph.node(operator, inputs, attributes)[0]


def _binary(operator: str) -> Callable[["Value", Any], "Value"]:
    return lambda left, right: op(operator, left, right)


@dataclass
class Value:
    """The tensor called `name` in a `graph`. In arithmetic with a constant, it must stand on the left."""

    graph: "Graph"
    name: str

    __add__ = _binary("Add")
    __sub__ = _binary("Sub")
    __mul__ = _binary("Mul")
    __truediv__ = _binary("Div")
    __matmul__ = _binary("MatMul")
    __or__ = _binary("Or")

    def to(self, element: int) -> "Value":
        """The same values as another type, such as `DOUBLE`."""
        return op("Cast", self, to=element)

    def through(self, model: onnx.ModelProto) -> "Value":
        """What another `model`, of one input and one output, gives for this tensor."""
        graph = self.graph
        other = onnx.compose.add_prefix(model, f"{next(graph.names)}/", rename_functions=False).graph
        graph.nodes.append(helper.make_node("Identity", [self.name], [other.input[0].name]))
        graph.nodes.extend(other.node)
        graph.model.graph.initializer.extend(other.initializer)
        return Value(graph, other.output[0].name)


class Graph:
    """An ONNX graph that is being built. No name that it makes up is one of `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        versions = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, ML_OPSET)]
        self.model = helper.make_model(
            helper.make_graph([], "shiftzoo", [], []),
            opset_imports=versions,
            ir_version=IR_VERSION,
            producer_name="shiftzoo",
        )
        self.nodes = self.model.graph.node
        marks = "#" * (1 + max((name.count("#") for name in taken), default=0))
        self.names = (f"{marks}{number}" for number in itertools.count())

    def node(self, operator: str, inputs: Iterable[Any], attributes: dict[str, Any], n_outputs: int = 1) -> list[Value]:
        """Add a node, and give its outputs. An input that is not a `Value` becomes a constant."""
        names = [(value if isinstance(value, Value) else self.constant(value)).name for value in inputs]
        outputs = list(itertools.islice(self.names, n_outputs))
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return [Value(self, name) for name in outputs]

    def constant(self, values: Any) -> Value:
        """A tensor. As in NumPy, Python's numbers are doubles and 64-bit integers."""
        name = next(self.names)
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return Value(self, name)

    def input(self, name: str, element: int, shape: Iterable[int], optional: bool = False) -> Value:
        """Declare an input of rows x `shape`."""
        kind = helper.make_tensor_type_proto(element, ["rows", *shape])
        self.model.graph.input.append(
            helper.make_value_info(name, helper.make_optional_type_proto(kind) if optional else kind)
        )
        return Value(self, name)

    def output(self, name: str, value: Value, element: int, shape: Iterable[int]) -> None:
        """Make `value`, of rows x `shape`, an output."""
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.model.graph.output.append(helper.make_tensor_value_info(name, element, ["rows", *shape]))

    def either(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """One of two float tensors, each added by a function. Only the one that `condition` picks is computed."""
        outer, branches = self.nodes, {}
        for name, build in {"then_branch": then, "else_branch": otherwise}.items():
            branches[name] = branch = helper.make_graph([], name, [], [])
            self.nodes = branch.node
            branch.output.append(helper.make_tensor_value_info(build().name, FLOAT, None))
        self.nodes = outer
        return op("If", condition, **branches)
