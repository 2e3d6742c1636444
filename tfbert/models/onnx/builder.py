"""Builds an ONNX graph node by node. Nothing here is specific to BERT."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

Value = str  # the name of a tensor in the graph

_OPSET = 20  # the first with Gelu, which ONNX Runtime has had since 1.17
_IR_VERSION = 9  # the one that belongs to that opset


class GraphBuilder:
    """Collects the inputs, nodes, constants and outputs of a graph."""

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

    def add_input(self, name: str, shape: Sequence[int | str]) -> Value:
        """Declares an int64 input. A string in `shape` names a dimension of any size."""
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, shape))
        return name

    def add_output(self, name: str, value: Value, shape: Sequence[int | str]) -> None:
        """Declares a float32 output."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def add_optional_output(self, name: str, value: Value) -> None:
        """Keeps a tensor under this name, so that a session can make it an output later."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._optional_outputs.add(name)

    def add_constant(self, value: ArrayLike) -> Value:
        """Stores a number or an array in the graph. float64 becomes float32."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"constant/{len(self._constants)}"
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
        outputs = [f"{op_type}/{len(self._nodes)}:{index}" for index in range(num_outputs)]
        self._nodes.append(helper.make_node(op_type, input_names, outputs, **attributes))
        return outputs

    def cast_to_float(self, value: Value) -> Value:
        """Adds a cast to float32."""
        return self.op("Cast", value, to=TensorProto.FLOAT)

    def build_model(self) -> onnx.ModelProto:
        """Returns the finished model, without the nodes and constants that no output needs."""
        needed_values = {output.name for output in self._outputs} | self._optional_outputs
        needed_nodes = []
        for node in reversed(self._nodes):
            if needed_values.intersection(node.output):
                needed_values.update(node.input)
                needed_nodes.append(node)
        needed_nodes.reverse()

        graph = helper.make_graph(
            nodes=needed_nodes,
            name=self._name,
            inputs=self._inputs,
            outputs=self._outputs,
            initializer=[tensor for tensor in self._constants if tensor.name in needed_values],
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="tfbert",
        )
