"""The small layers. Each keeps float32 weights, and computes in the type of its input."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import keras
import numpy as np
from keras import ops

from tfbert.pretrained.weights import KEPT_WORDS, Weights
from tfbert.runtime.config import Activation, BertConfig

Tensor = Any  # of whichever back end Keras runs on

Product = Callable[[Tensor, Tensor], Tensor]
PLAIN: Product = ops.matmul
PRODUCT = ContextVar("PRODUCT", default=PLAIN)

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


@contextmanager
def multiplying_by(product: Product) -> Iterator[None]:
    token = PRODUCT.set(product)
    try:
        yield
    finally:
        PRODUCT.reset(token)


# --- A model's variables, under the names of Google's checkpoints


M = TypeVar("M", bound=keras.Model)


def named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    return {variable.checkpoint_name: variable for variable in model.weights}


def set_weights(model: keras.Model, weights: Weights) -> None:
    """Sets every variable. Weights that the model lacks are passed over."""
    for name, variable in named_variables(model).items():
        variable.assign(weights[name])


def from_weights(weights: Weights, kind: type[M], *arguments: Any, **options: Any) -> M:
    """Makes a model of this class, with these weights."""
    drawing, keeping = DRAW_WEIGHTS.set(False), KEPT_IDS.set(weights.get(KEPT_WORDS))
    try:
        model = kind(*arguments, **options)
    finally:
        DRAW_WEIGHTS.reset(drawing)
        KEPT_IDS.reset(keeping)
    set_weights(model, weights)
    return model


# --- Random numbers, as a hash of a seed and a place. They need no state, so a step can be redone,
# and unlike a generator's output they fuse into the op that uses them.


def keep_mask(seed: Tensor, name: str, like: Tensor, rate: float) -> Tensor:
    """True at all but a share `rate` of the places of `like`."""
    key = _mix(ops.bitwise_xor(ops.cast(seed, "uint32"), _uint32(zlib.crc32(name.encode()))))
    index = ops.reshape(ops.arange(ops.size(like)), ops.shape(like))
    return _bits(key, index) >= _uint32(int(rate * 2**32))


def normal(seeds: Tensor, index: Tensor) -> Tensor:
    """A standard normal number for each seed and index, by the Box-Muller transform."""
    keys = _mix(ops.cast(seeds, "uint32"))
    u, v = (
        (ops.cast(ops.right_shift(_bits(keys, 2 * index + n), _uint32(9)), "float32") + 0.5) / 2**23
        for n in (0, 1)
    )
    return ops.sqrt(-2 * ops.log(u)) * ops.cos(2 * math.pi * v)


def _bits(key: Tensor, index: Tensor) -> Tensor:
    return _mix(ops.cast(index, "uint32") * _uint32(0x9E3779B9) + key)


def _mix(x: Tensor) -> Tensor:
    """MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = ops.bitwise_xor(x, ops.right_shift(x, _uint32(shift))) * _uint32(factor)
    return ops.bitwise_xor(x, ops.right_shift(x, _uint32(16)))


def _uint32(value: int) -> Tensor:
    return ops.convert_to_tensor(value, "uint32")
