"""The basic layers. Each keeps float32 weights, and computes in the dtype of its input.

A `.keras` file stores weights under the layers' class names and attribute names, and in the order
in which a layer creates them. None of those may change, here or in any layer built from these.
"""

import math

import keras
from keras import ops

from tfbert.models.tensors import ACTIVE_MATMUL, Tensor
from tfbert.models.variables import INITIALIZE_RANDOMLY
from tfbert.runtime.choices import Activation
from tfbert.runtime.model_config import BertConfig


class Layer(keras.layers.Layer):
    """The base class of all layers. `scope` is the layer's name in Google's checkpoints."""

    def __init__(self, config: BertConfig, scope: str, name: str | None = None) -> None:
        super().__init__(name=name or scope.split("/")[-1], dtype="float32", autocast=False)
        self.config = config
        self.scope = scope
        self.built = True  # the config gives every shape

    def create_weight(
        self,
        name: str,
        shape: tuple[int, ...],
        initializer: keras.Initializer | str | None = None,
    ) -> keras.Variable:
        """Adds a variable. By default a matrix is a truncated normal, and a vector is zeros."""
        if initializer is None:
            if len(shape) > 1 and INITIALIZE_RANDOMLY.get():
                stddev = self.config.initializer_range
                initializer = keras.initializers.TruncatedNormal(stddev=stddev)
            else:
                initializer = "zeros"
        variable = self.add_weight(shape=shape, initializer=initializer, name=name, autocast=False)
        # Keras allows no "/" in a variable's own name.
        variable.checkpoint_name = f"{self.scope}/{name}"
        return variable

    def declare_output_width(self, width: int) -> None:
        """Gives `Model.summary` an output shape, which it cannot infer in a subclassed model."""
        self.output_shape = (None, width)
        self.build((None, self.config.hidden_size))


class Dense(Layer):
    """A fully connected layer, without an activation.

    In a head (`is_head`) it has a bias even where the encoder's layers have none, and it ignores
    `using_matmul`.
    """

    def __init__(
        self,
        config: BertConfig,
        scope: str,
        shape: tuple[int, int],  # (input width, output width)
        is_head: bool = False,
    ) -> None:
        super().__init__(config, scope)
        self.kernel = self.create_weight("kernel", shape)
        self.bias = None
        if config.has_biases or is_head:
            self.bias = self.create_weight("bias", shape[1:])
        self._is_head = is_head

    def call(self, x: Tensor) -> Tensor:
        """Maps (tokens, input width) to (tokens, output width)."""
        matmul = ops.matmul if self._is_head else ACTIVE_MATMUL.get()
        output = matmul(x, ops.cast(self.kernel, x.dtype))
        if self.bias is None:
            return output
        return output + ops.cast(self.bias, x.dtype)


class LayerNorm(Layer):
    """Layer normalization over the hidden size."""

    def __init__(self, config: BertConfig, scope: str) -> None:
        super().__init__(config, f"{scope}/LayerNorm")
        self.gamma = self.create_weight("gamma", (config.hidden_size,), initializer="ones")
        self.beta = None
        if config.has_biases:
            self.beta = self.create_weight("beta", (config.hidden_size,))

    def call(self, x: Tensor) -> Tensor:
        """Normalizes each token's vector in float32: half precision cannot hold the epsilon."""
        values = ops.cast(x, "float32")
        centered = values - ops.mean(values, axis=-1, keepdims=True)
        variance = ops.mean(centered * centered, axis=-1, keepdims=True)
        normalized = centered * ops.rsqrt(variance + self.config.layer_norm_eps)
        beta = 0.0 if self.beta is None else self.beta
        return ops.cast(normalized * self.gamma + beta, x.dtype)


def apply_activation(x: Tensor, activation: Activation) -> Tensor:
    """Applies ReLU, the exact GELU, or the tanh approximation of GELU that Google's BERT has."""
    if activation == "relu":
        return ops.relu(x)
    if activation == "gelu_erf":
        return ops.gelu(x, approximate=False)
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
