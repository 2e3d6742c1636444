"""Builds an ONNX graph node by node. Nothing here is specific to BERT."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

Value = str  # the name of a tensor in the graph
Shape = Sequence[int | str]  # a string names a dimension of any size

ML_DOMAIN = "ai.onnx.ml"  # the standard's second set of operators

_OPSET = 20  # the first with Gelu, which ONNX Runtime has had since 1.17
_ML_OPSET = 2  # the first whose LabelEncoder maps integers to integers
_IR_VERSION = 9  # the one that belongs to those


class GraphBuilder:
    """Collects the inputs, nodes, constants and outputs of a graph.

    The values that it names start with its own name, so one graph can be nested in another.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._optional_outputs: set[Value] = set()

    @property
    def first_input(self) -> Value:
        """The input that was added first."""
        return self._inputs[0].name

    def add_input(self, name: str, shape: Shape, dtype: DTypeLike = np.int64) -> Value:
        """Declares an input."""
        self._inputs.append(helper.make_tensor_value_info(name, to_onnx_type(dtype), shape))
        return name

    def add_output(
        self, name: str, value: Value, shape: Shape, dtype: DTypeLike = np.float32
    ) -> None:
        """Declares an output."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, to_onnx_type(dtype), shape))

    def add_sequence_input(self, name: str) -> Value:
        """Declares an input that is a list of float32 tensors."""
        self._inputs.append(helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None))
        return name

    def add_sequence_output(self, value: Value) -> None:
        """Declares that a list of float32 tensors is an output."""
        self._outputs.append(helper.make_tensor_sequence_value_info(value, TensorProto.FLOAT, None))

    def add_optional_output(self, name: str, value: Value) -> None:
        """Keeps a tensor under this name, so that a session can make it an output later."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._optional_outputs.add(name)

    def add_constant(self, value: ArrayLike, name: str | None = None) -> Value:
        """Stores a number or an array in the graph. float64 becomes float32."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = name or f"{self._name}/constant/{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def op(self, op_type: str, *inputs: Value | ArrayLike, **attributes: Any) -> Value:
        """Adds a node, and returns its output. An input that is no `Value` becomes a constant."""
        [output] = self.add_node(op_type, inputs, attributes, num_outputs=1)
        return output

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[Value | ArrayLike],
        attributes: dict[str, Any],
        num_outputs: int,
    ) -> list[Value]:
        """Adds a node with any number of outputs, and returns them."""
        input_names = [
            value if isinstance(value, str) else self.add_constant(value) for value in inputs
        ]
        prefix = f"{self._name}/{op_type}/{len(self._nodes)}"
        outputs = [f"{prefix}:{index}" for index in range(num_outputs)]
        self._nodes.append(helper.make_node(op_type, input_names, outputs, **attributes))
        return outputs

    def copy_nodes(self, nodes: Iterable[onnx.NodeProto], new_names: dict[Value, Value]) -> None:
        """Adds the nodes of another graph, and renames some of the values that they use."""
        for node in nodes:
            copy = onnx.NodeProto()
            copy.CopyFrom(node)
            copy.input[:] = [new_names.get(name, name) for name in node.input]
            copy.output[:] = [new_names.get(name, name) for name in node.output]
            self._nodes.append(copy)

    def cast_to_float(self, value: Value) -> Value:
        """Adds a cast to float32."""
        return self.op("Cast", value, to=TensorProto.FLOAT)

    def build_graph(self) -> onnx.GraphProto:
        """Returns the finished graph, without the nodes and constants that no output needs."""
        needed_values = {output.name for output in self._outputs} | self._optional_outputs
        needed_nodes = []
        for node in reversed(self._nodes):
            if needed_values.intersection(node.output):
                needed_values.update(name for each in _walk([node]) for name in each.input)
                needed_nodes.append(node)
        needed_nodes.reverse()

        return helper.make_graph(
            nodes=needed_nodes,
            name=self._name,
            inputs=self._inputs,
            outputs=self._outputs,
            initializer=[tensor for tensor in self._constants if tensor.name in needed_values],
        )

    def build_model(self) -> onnx.ModelProto:
        """Returns the finished graph as a model, which is what a file holds."""
        graph = self.build_graph()
        opsets = [helper.make_opsetid("", _OPSET)]
        if any(node.domain == ML_DOMAIN for node in _walk(graph.node)):
            opsets.append(helper.make_opsetid(ML_DOMAIN, _ML_OPSET))
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tfbert"
        )


def to_onnx_type(dtype: DTypeLike) -> int:
    """Returns ONNX's number for one of NumPy's types."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields the nodes, and those in the bodies of any loops and branches among them."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g.node)
