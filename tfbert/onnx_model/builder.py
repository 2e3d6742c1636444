"""ONNX nodes, and the layers that hold weights, in float32 or in int8.

In int8, a scale is fixed or is one token's own. One for the whole batch, as ONNX's dynamic
quantization has it, would make a text's answer depend on the other texts.
"""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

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
_MIDDLE, _ZERO_OF_ACTIVATIONS = np.uint8(128), np.uint8(32)  # the bytes that stand for 0
_LEAST_ACTIVATION = -0.171  # GELU's minimum


class _Norm(NamedTuple):
    before: Value
    gamma: np.ndarray
    beta: np.ndarray
    epsilon: float


class Builder:
    def __init__(self, weights: Weights, is_int8: bool) -> None:
        self.weights, self._is_int8 = weights, is_int8
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._norms: dict[Value, _Norm] = {}  # by their outputs
        self._activations: set[Value] = set()
        self._normed_bytes = cache(self._bytes_of_norm)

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

    def norm(self, x: Value, gamma: np.ndarray, beta: np.ndarray, epsilon: float) -> Value:
        y = self.op("LayerNormalization", x, gamma, beta, epsilon=epsilon)
        self._norms[y] = _Norm(x, gamma, beta, epsilon)
        return y

    def product_plus(
        self, x: Value, kernel: np.ndarray, is_per_token: bool, bias: np.ndarray | None, rest: Value
    ) -> Value:
        """A dense layer and its residual."""
        if self._is_int8 and (norm := self._norms.get(rest)) and bias is not None:
            # The shift takes the bias for free, as products in bytes have a norm of their own.
            rest, bias = self.norm(norm.before, norm.gamma, norm.beta + bias, norm.epsilon), None
        return self.op("Add", self.product(x, kernel, is_per_token, bias), rest)

    def activation(self, kind: str, x: Value, **attributes: Any) -> Value:
        """ReLU or GELU."""
        self._activations.add(y := self.op(kind, x, **attributes))
        return y

    def product(
        self, x: Value, kernel: np.ndarray, is_per_token: bool, bias: np.ndarray | None = None
    ) -> Value:
        """One vector for each text takes no time, so there int8 only makes the file smaller."""
        if not self._is_int8:
            y = self.op("MatMul", x, kernel)
        elif not is_per_token:
            values, steps = _quantized(kernel, -2, _LARGEST)
            y = self.op("MatMul", x, self.op("Mul", self.floats(self._constant(values)), steps))
        elif norm := self._norms.get(x):
            # The gain and the shift move into the weights, so that one scale suits every text.
            whole, scale = self._normed_bytes(x), len(norm.gamma) ** 0.5 / _LARGEST
            y = self._whole_product(whole, _MIDDLE, scale * norm.gamma[:, None] * kernel)
            bias = norm.beta @ kernel + (0 if bias is None else bias)
        else:
            whole, zero, scales = self._token_bytes(x)
            y = self.op("Mul", self._whole_product(whole, zero, kernel), scales)
        return y if bias is None else self.op("Add", y, bias)

    def _whole_product(self, x: Value, zero: np.uint8, kernel: np.ndarray) -> Value:
        values, scales = _quantized(kernel, -2, _LARGEST_IN_A_PRODUCT)
        sums = self.op("MatMulInteger", x, values, zero, np.zeros(kernel.shape[1], np.int8))
        # ONNX Runtime fuses these four, and a bias after them, unless both scales are constants.
        return self.op("Mul", self.floats(sums), self.op("Mul", self._one, scales[0]))

    @cached_property
    def _one(self) -> Value:
        return self.floats(self.op("Min", self.op("Size", self._inputs[0].name), 1))

    def _bytes_of_norm(self, x: Value) -> Value:
        """No value of a standardized vector exceeds the root of its width, so none is clipped."""
        before, gamma, _, epsilon = self._norms[x]
        standard = self.op("LayerNormalization", before, np.ones_like(gamma), epsilon=epsilon)
        return self.op("QuantizeLinear", standard, len(gamma) ** 0.5 / _LARGEST, _MIDDLE)

    def _token_bytes(self, x: Value) -> tuple[Value, np.uint8, Value]:
        """Bytes, the one that stands for 0, and a scale for each token."""
        if x in self._activations:  # which are never far below 0
            zero, least = _ZERO_OF_ACTIVATIONS, _LEAST_ACTIVATION / -int(_ZERO_OF_ACTIVATIONS)
            largest = self.op("ReduceMax", x, [-1])
        else:
            zero, least, largest = _MIDDLE, 1e-12, self.op("ReduceMax", self.op("Abs", x), [-1])
        scales = self.op("Max", self.op("Mul", largest, 1 / (255 - int(zero))), least)
        by_row = self.op("Reshape", scales, [-1])
        zeros = self.op("Expand", zero, self.op("Shape", by_row))
        whole = self.op("QuantizeLinear", self.op("Flatten", x, axis=-1), by_row, zeros, axis=0)
        return self.op("Reshape", whole, self.op("Shape", x)), zero, scales

    def model(self) -> onnx.ModelProto:
        needed, nodes = {each.name for each in self._outputs}, []
        for node in reversed(self._nodes):  # int8 leaves some norms unread
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [each for each in self._constants if each.name in needed]
        graph = helper.make_graph(nodes[::-1], "bert", self._inputs, self._outputs, constants)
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
