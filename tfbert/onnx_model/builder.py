"""ONNX nodes, and the layers that hold weights, in float32 or in int8."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tfbert.configs.weights import Weights

Value = str  # the name of a tensor in the graph
Shape = Sequence[int | str]

_OPSET, _IR_VERSION = 20, 9  # the first with Gelu, which ONNX Runtime has had since 1.17
_LARGEST = 127
# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, and clips the sum. With
# weights of 7 bits, which ONNX Runtime calls `reduce_range`, it cannot overflow.
_LARGEST_IN_A_PRODUCT = 64


class Builder:
    def __init__(self, weights: Weights, is_int8: bool) -> None:
        self.weights, self._is_int8 = weights, is_int8
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str) -> Value:
        self._inputs.append(
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "sequence"])
        )
        return name

    def output(self, name: str, value: Value, shape: Shape) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """An input that is no `Value` becomes a constant."""
        return self.ops(kind, 1, inputs, attributes)[0]

    def ops(
        self, kind: str, count: int, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Value]:
        """The outputs of an operator that has several."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        outputs = [f"{kind}/{len(self._nodes)}:{n}" for n in range(count)]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def floats(self, x: Value) -> Value:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def rows(self, table: np.ndarray, ids: Value) -> Value:
        """Looks up embeddings. Only the rows that are read become floats."""
        if not self._is_int8:
            return self.op("Gather", table, ids)
        values_and_scales = _quantized(table, 1, _LARGEST, np.float16)
        return self.op("Mul", *(self.floats(self.op("Gather", v, ids)) for v in values_and_scales))

    def product(self, x: Value, kernel: np.ndarray, is_per_token: bool) -> Value:
        """One vector for each text takes no time, so there int8 only makes the file smaller."""
        if not self._is_int8:
            return self.op("MatMul", x, kernel)
        values, scales = _quantized(kernel, -2, _LARGEST_IN_A_PRODUCT if is_per_token else _LARGEST)
        if not is_per_token:
            return self.op("MatMul", x, self.op("Mul", self.floats(self._constant(values)), scales))
        # ONNX Runtime fuses these five, and a bias after them, into one.
        x, scale, zero = self.ops("DynamicQuantizeLinear", 3, [x], {})
        sums = self.op("MatMulInteger", x, values, zero, np.zeros(kernel.shape[1], np.int8))
        return self.op("Mul", self.floats(sums), self.op("Mul", scale, scales[0]))

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "bert", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tfbert"
        )

    def _constant(self, value: Any) -> Value:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, f"constant/{len(self._constants)}"))
        return self._constants[-1].name


def _quantized(
    values: np.ndarray, axis: int, largest: int, scale_type: type = np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers up to `largest`, and a scale for each vector along the axis."""
    scales = abs(values).max(axis, keepdims=True) / largest
    scales = np.maximum(scales.astype(scale_type), np.finfo(scale_type).smallest_subnormal)
    return np.rint(values / scales).clip(-largest, largest).astype(np.int8), scales
