"""The basic layers as ONNX nodes, in float32. `int8.py` overrides each of them."""

from typing import NamedTuple

import numpy as np

from tfbert.models.onnx.builder import GraphBuilder, Value
from tfbert.runtime.choices import Activation


class DenseWeights(NamedTuple):
    """The weights of a dense layer."""

    kernel: np.ndarray  # (input width, output width), after any axis for the attention heads
    bias: np.ndarray | None = None


class NormWeights(NamedTuple):
    """The weights of a layer normalization, and its epsilon."""

    gamma: np.ndarray
    beta: np.ndarray
    epsilon: float


class FloatLayers:
    """Adds layers to a graph. Each method returns its layer's output.

    `per_token` says whether a layer's input has a vector for every token, or one for each text.
    Only int8 treats the two differently.
    """

    def __init__(self, graph: GraphBuilder) -> None:
        self.graph = graph

    def add_lookup(self, embedding_matrix: np.ndarray, ids: Value) -> Value:
        """Adds an embedding lookup."""
        return self.graph.op("Gather", embedding_matrix, ids)

    def add_word_lookup(self, embedding_matrix: np.ndarray, ids: Value) -> Value:
        """Adds the lookup of the tokens' ids, whose matrix is by far the largest."""
        return self.add_lookup(embedding_matrix, ids)

    def add_norm(self, x: Value, norm: NormWeights) -> Value:
        """Adds a layer normalization."""
        return self.graph.op("LayerNormalization", x, norm.gamma, norm.beta, epsilon=norm.epsilon)

    def add_activation(self, x: Value, activation: Activation) -> Value:
        """Adds a ReLU or a GELU."""
        if activation == "relu":
            return self.graph.op("Relu", x)
        approximate = "tanh" if activation == "gelu_tanh" else "none"
        return self.graph.op("Gelu", x, approximate=approximate)

    def add_dense(self, x: Value, dense: DenseWeights, per_token: bool) -> Value:
        """Adds a dense layer."""
        return self.add_bias(self.graph.op("MatMul", x, dense.kernel), dense.bias)

    def add_dense_with_residual(
        self, x: Value, dense: DenseWeights, residual: Value, per_token: bool
    ) -> Value:
        """Adds a dense layer, and the sum of its output and `residual`."""
        return self.graph.op("Add", self.add_dense(x, dense, per_token), residual)

    def add_bias(self, x: Value, bias: np.ndarray | None) -> Value:
        """Adds a bias, if there is one."""
        if bias is None:
            return x
        return self.graph.op("Add", x, bias)
