"""The small layers. Each keeps float32 weights, and computes in the type of its input."""

import math
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np
from keras import ops

from tfbert.configs.model import Activation, BertConfig
from tfbert.model.products import PRODUCT
from tfbert.model.randomness import Tensor, keep_mask

# False while a model is made whose weights are all about to be set. At base, drawing takes seconds.
DRAW_WEIGHTS = ContextVar("DRAW_WEIGHTS", default=True)
# The only ids that a model which is being made will ever be given, if its table has no others.
KEPT_IDS = ContextVar[np.ndarray | None]("KEPT_IDS", default=None)


class Layer(keras.layers.Layer):
    """A part of BERT. Its `scope` is what Google's checkpoints call it."""

    def __init__(self, config: BertConfig, scope: str, name: str | None = None) -> None:
        super().__init__(name=name or scope.rpartition("/")[2], dtype="float32", autocast=False)
        self.config, self.scope = config, scope
        self.built = True  # the config gives every shape

    def weight(self, name: str, *shape: int, initializer: Any = None) -> keras.Variable:
        if initializer is None:
            normal = keras.initializers.TruncatedNormal(stddev=self.config.initializer_range)
            initializer = normal if len(shape) > 1 and DRAW_WEIGHTS.get() else "zeros"
        variable = self.add_weight(shape=shape, initializer=initializer, name=name, autocast=False)
        # Keras allows no "/" in a name of its own.
        variable.checkpoint_name = f"{self.scope}/{name}"
        return variable

    def summarized_as(self, width: int) -> None:
        """Without this, `summary` shows no output shape for a layer of a subclassed model."""
        self.output_shape = (None, width)
        self.build((None, self.config.hidden_size))


class Dense(Layer):
    def __init__(
        self, config: BertConfig, scope: str, inputs: int, outputs: int, is_head: bool = False
    ) -> None:
        """A head's layer has a bias, even where the encoder's have none."""
        super().__init__(config, scope)
        self.kernel = self.weight("kernel", inputs, outputs)
        self.bias = self.weight("bias", outputs) if config.has_biases or is_head else None
        self._is_head = is_head

    def call(self, x: Tensor) -> Tensor:
        y = (ops.matmul if self._is_head else PRODUCT.get())(x, ops.cast(self.kernel, x.dtype))
        return y if self.bias is None else y + ops.cast(self.bias, x.dtype)


class LayerNorm(Layer):
    def __init__(self, config: BertConfig, scope: str) -> None:
        super().__init__(config, f"{scope}/LayerNorm")
        self.gamma = self.weight("gamma", config.hidden_size, initializer="ones")
        self.beta = self.weight("beta", config.hidden_size) if config.has_biases else None

    def call(self, x: Tensor) -> Tensor:
        y = ops.cast(x, "float32")  # half precision cannot hold the epsilon
        y = y - ops.mean(y, axis=-1, keepdims=True)
        y = y * ops.rsqrt(ops.mean(y * y, axis=-1, keepdims=True) + self.config.layer_norm_eps)
        return ops.cast(y * self.gamma + (0.0 if self.beta is None else self.beta), x.dtype)


def activation(x: Tensor, kind: Activation) -> Tensor:
    if kind == "relu":
        return ops.relu(x)
    if kind == "gelu_erf":
        return ops.gelu(x, approximate=False)
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


def dropout(x: Tensor, rate: float, seed: Tensor | None, scope: str) -> Tensor:
    """Off without a seed. The mask depends on the seed and scope alone, so a step can be redone."""
    if seed is None or rate == 0:
        return x
    return x * (ops.cast(keep_mask(seed, scope, x, rate), x.dtype) * (1 / (1 - rate)))
