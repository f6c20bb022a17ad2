"""`Graph`: ONNX's helpers, with the names of values made up as they are needed."""

import itertools
from collections.abc import Callable, Iterable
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

Value = str
"""The name of a tensor in a graph."""


def check_size(n_bytes: int, fix: str) -> None:
    """Refuse weights that no ONNX file can hold."""
    if n_bytes > MOST_BYTES:
        raise UserError(f"The weights take {n_bytes / 2**30:.2f} GiB, and an ONNX file holds 2. {fix}")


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
        self._nodes = self.model.graph.node
        marks = "#" * (1 + max((name.count("#") for name in taken), default=0))
        self._names = (f"{marks}{number}" for number in itertools.count())

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node, and give its first output. An input that is not a `Value` becomes a constant."""
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, n_outputs: int, operator: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node, and give its outputs."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [next(self._names) for _ in range(n_outputs)]
        attributes = {
            key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in attributes.items()
        }
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def constant(self, values: Any) -> Value:
        """A tensor. As in NumPy, Python's numbers are doubles and 64-bit integers."""
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name := next(self._names)))
        return name

    def input(self, name: str, element: int, shape: Iterable[int], optional: bool = False) -> None:
        """Declare an input of rows x `shape`."""
        kind = helper.make_tensor_type_proto(element, ["rows", *shape])
        self.model.graph.input.append(
            helper.make_value_info(name, helper.make_optional_type_proto(kind) if optional else kind)
        )

    def output(self, name: str, value: Value, element: int, shape: Iterable[int]) -> None:
        """Make `value`, of rows x `shape`, an output."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self.model.graph.output.append(helper.make_tensor_value_info(name, element, ["rows", *shape]))

    def either(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """One of two float tensors, each added by a function. Only the one that `condition` picks is computed."""
        outer, branches = self._nodes, {}
        for name, build in {"then_branch": then, "else_branch": otherwise}.items():
            branches[name] = branch = helper.make_graph([], name, [], [])
            self._nodes = branch.node
            branch.output.append(helper.make_tensor_value_info(build(), FLOAT, None))
        self._nodes = outer
        return self("If", condition, **branches)

    def include(self, other: onnx.ModelProto, x: Value) -> Value:
        """What another model, of one input and one output, gives for `x`."""
        other = onnx.compose.add_prefix(other, f"{next(self._names)}/", rename_functions=False)
        self._nodes.append(helper.make_node("Identity", [x], [other.graph.input[0].name]))
        self._nodes.extend(other.graph.node)
        self.model.graph.initializer.extend(other.graph.initializer)
        return str(other.graph.output[0].name)
