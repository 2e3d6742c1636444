"""The basic layers as ONNX nodes, quantized to int8.

An activation's scale is either fixed or computed for each token. One scale for the whole batch, as
in ONNX's dynamic quantization, would make a text's prediction depend on the other texts.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from tfbert.models.onnx.builder import GraphBuilder, Value
from tfbert.models.onnx.four_bit_embeddings import add_four_bit_lookup, suits_four_bits
from tfbert.models.onnx.layers import DenseWeights, FloatLayers, NormWeights
from tfbert.runtime.choices import Activation
from tfbert.runtime.model_config import BertConfig

_MAX_INT8 = 127
_MAX_UINT8 = 255
# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, and clips the sum. With
# weights of 7 bits, which ONNX Runtime calls `reduce_range`, the sum cannot overflow.
_MAX_MATMUL_WEIGHT = 64

# A zero point is the uint8 that stands for 0.
_SYMMETRIC_ZERO_POINT = np.uint8(128)
_ACTIVATION_ZERO_POINT = np.uint8(32)  # the outputs of ReLU and GELU are never far below 0
_MIN_GELU = -0.171
_MIN_SCALE = 1e-12  # so that a vector of zeros is not divided by 0
# A cast to uint8 rounds down, so with half a step more it rounds to the nearest.
_STANDARD_OFFSET = int(_SYMMETRIC_ZERO_POINT) + 0.5


class _QuantizedWeights(NamedTuple):
    """Weights as `values * scales`."""

    values: np.ndarray  # int8
    scales: np.ndarray


class _QuantizedTokens(NamedTuple):
    """Activations as `(values - zero_point) * scales`."""

    values: Value  # uint8, (tokens, width)
    zero_point: np.uint8
    scales: Value  # (tokens, 1)


class _AddedNorm(NamedTuple):
    """A layer normalization that is in the graph."""

    levels: Value  # the standardized input, as `standard / step + _STANDARD_OFFSET`
    step: float
    weights: NormWeights


class Int8Layers(FloatLayers):
    """Adds layers whose weights are int8, and whose large products are computed on integers.

    How a dense layer quantizes its input depends on the layer that made that input. So this class
    remembers which values are the outputs of norms and of activations.
    """

    def __init__(self, graph: GraphBuilder, config: BertConfig) -> None:
        super().__init__(graph)
        self._config = config
        self._norms: dict[Value, _AddedNorm] = {}  # by their outputs
        self._quantized_norms: dict[Value, Value] = {}  # likewise
        self._activations: set[Value] = set()

    def add_lookup(self, embedding_matrix: np.ndarray, ids: Value) -> Value:
        """Adds an embedding lookup. Only the rows that are read become floats."""
        graph = self.graph
        matrix = _quantize(embedding_matrix, axis=1, max_value=_MAX_INT8, scale_dtype=np.float16)
        values = graph.cast_to_float(graph.op("Gather", matrix.values, ids))
        scales = graph.cast_to_float(graph.op("Gather", matrix.scales, ids))
        return graph.op("Mul", values, scales)

    def add_word_lookup(self, embedding_matrix: np.ndarray, ids: Value) -> Value:
        """Adds the lookup of the tokens' ids, in four bits if those suit the encoder."""
        if suits_four_bits(self._config):
            return add_four_bit_lookup(self.graph, embedding_matrix, ids)
        return self.add_lookup(embedding_matrix, ids)

    def add_norm(self, x: Value, norm: NormWeights) -> Value:
        """Adds a layer normalization in two steps, so that integer products can share the first.

        The first standardizes `x` into the range of a uint8. The second applies gamma and beta,
        and is dropped again if nothing reads it.
        """
        # No value of a standardized vector exceeds the root of its width, so all fit that range.
        step = len(norm.gamma) ** 0.5 / _MAX_INT8
        to_levels = NormWeights(
            gamma=np.full_like(norm.gamma, 1 / step),
            beta=np.full_like(norm.gamma, _STANDARD_OFFSET),
            epsilon=norm.epsilon,
        )
        added_norm = _AddedNorm(super().add_norm(x, to_levels), step, norm)
        output = self._add_gamma_and_beta(added_norm)
        self._norms[output] = added_norm
        return output

    def add_activation(self, x: Value, activation: Activation) -> Value:
        """Adds a ReLU or a GELU in float32."""
        # The tanh form of GELU is faster, and is within a tenth of a uint8's step of the erf form.
        output = super().add_activation(x, "relu" if activation == "relu" else "gelu_tanh")
        self._activations.add(output)
        return output

    def add_dense(self, x: Value, dense: DenseWeights, per_token: bool) -> Value:
        """Adds a dense layer with an int8 kernel."""
        if not per_token:
            # One vector for each text takes no time, so here int8 only makes the file smaller.
            return self._add_dequantized_dense(x, dense)
        if x in self._norms:
            return self._add_dense_after_norm(x, dense)
        tokens = self._quantize_tokens(x)
        product = self._add_integer_matmul(tokens.values, tokens.zero_point, dense.kernel)
        return self.add_bias(self.graph.op("Mul", product, tokens.scales), dense.bias)

    def add_dense_with_residual(
        self, x: Value, dense: DenseWeights, residual: Value, per_token: bool
    ) -> Value:
        """Adds a dense layer, and the sum of its output and `residual`."""
        if residual in self._norms and dense.bias is not None:
            # Integer products read the norm's first step, so only this sum reads its second, and
            # beta can take the bias at no cost.
            residual = self._add_gamma_and_beta(self._norms[residual], extra_bias=dense.bias)
            dense = DenseWeights(dense.kernel, bias=None)
        return super().add_dense_with_residual(x, dense, residual, per_token=per_token)

    def _add_gamma_and_beta(self, norm: _AddedNorm, extra_bias: np.ndarray | float = 0.0) -> Value:
        """Adds the second step of a norm, which gives its output in float32."""
        gamma, beta, _ = norm.weights
        factor = norm.step * gamma
        shift = beta + extra_bias - _STANDARD_OFFSET * factor
        # `BatchNormalization` does both in one pass, and gains a thin encoder 3% from ONNX Runtime
        # 1.31 on. In earlier versions, it nearly doubles that encoder's time.
        return self.graph.op("Add", self.graph.op("Mul", norm.levels, factor), shift)

    def _add_dequantized_dense(self, x: Value, dense: DenseWeights) -> Value:
        """Adds a dense layer that stores its kernel in int8, and multiplies in float32."""
        graph = self.graph
        quantized = _quantize(dense.kernel, axis=-2, max_value=_MAX_INT8)
        values = graph.cast_to_float(graph.add_constant(quantized.values))
        kernel = graph.op("Mul", values, quantized.scales)
        return self.add_bias(graph.op("MatMul", x, kernel), dense.bias)

    def _add_dense_after_norm(self, x: Value, dense: DenseWeights) -> Value:
        """Folds the norm's gamma and beta into the dense layer, so one scale suits every text."""
        levels, step, norm = self._norms[x]
        if x not in self._quantized_norms:  # the query, key and value layers share one
            self._quantized_norms[x] = self.graph.op("Cast", levels, to=TensorProto.UINT8)

        kernel = step * norm.gamma[:, None] * dense.kernel
        bias = norm.beta @ dense.kernel + (0 if dense.bias is None else dense.bias)
        product = self._add_integer_matmul(self._quantized_norms[x], _SYMMETRIC_ZERO_POINT, kernel)
        return self.add_bias(product, bias)

    def _quantize_tokens(self, x: Value) -> _QuantizedTokens:
        """Quantizes each token's vector with a scale of its own."""
        op = self.graph.op
        if x in self._activations:
            zero_point = _ACTIVATION_ZERO_POINT
            min_scale = -_MIN_GELU / int(zero_point)
            largest = op("ReduceMax", x, [1], keepdims=0)
        else:
            zero_point = _SYMMETRIC_ZERO_POINT
            min_scale = _MIN_SCALE
            largest = op("ReduceMax", op("Abs", x), [1], keepdims=0)
        scales = op("Mul", largest, 1 / (_MAX_UINT8 - int(zero_point)))
        scales = op("Clip", scales, min_scale)
        zero_points = op("Expand", zero_point, op("Shape", scales))
        values = op("QuantizeLinear", x, scales, zero_points, axis=0)
        return _QuantizedTokens(values, zero_point, op("Unsqueeze", scales, [1]))

    def _add_integer_matmul(self, x: Value, zero_point: np.uint8, kernel: np.ndarray) -> Value:
        """Returns `(x - zero_point) @ kernel` in float32, for an `x` in uint8."""
        graph = self.graph
        quantized = _quantize(kernel, axis=-2, max_value=_MAX_MATMUL_WEIGHT)
        kernel_zero_points = np.zeros(kernel.shape[1], np.int8)
        # ONNX Runtime fuses these four nodes, and a bias after them, unless both factors of the
        # scale are constants.
        product = graph.op("MatMulInteger", x, quantized.values, zero_point, kernel_zero_points)
        product = graph.cast_to_float(product)
        scales = graph.op("Mul", self._computed_one, quantized.scales[0])
        return graph.op("Mul", product, scales)

    @cached_property
    def _computed_one(self) -> Value:
        """The number 1, computed from an input so that ONNX Runtime takes it for no constant."""
        input_size = self.graph.op("Size", self.graph.first_input)
        return self.graph.cast_to_float(self.graph.op("Min", input_size, 1))


def _quantize(
    weights: np.ndarray, axis: int, max_value: int, scale_dtype: type = np.float32
) -> _QuantizedWeights:
    """Rounds weights to integers up to ±`max_value`, with a scale for each vector along `axis`."""
    scales = abs(weights).max(axis, keepdims=True) / max_value
    scales = np.maximum(scales.astype(scale_dtype), np.finfo(scale_dtype).smallest_subnormal)
    values = np.rint(weights / scales).clip(-max_value, max_value).astype(np.int8)
    return _QuantizedWeights(values, scales)
