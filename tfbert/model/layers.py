"""The small layers, which look their weights up by name."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keras import ops

from tfbert.model.config import BertConfig

Tensor = Any  # of whichever back end Keras runs on


@dataclass(frozen=True)
class Layers:
    """What one forward pass needs beside its input."""

    config: BertConfig
    weights: Mapping[str, Tensor]  # float32, whatever the type of the computation
    dtype: str = "float32"
    dropout_seed: Tensor | None = None  # an int32 scalar; None turns dropout off

    def weight(self, name: str) -> Tensor:
        return ops.cast(self.weights[name], self.dtype)

    def dense(self, name: str, x: Tensor) -> Tensor:
        x = ops.cast(x, self.dtype)
        return ops.matmul(x, self.weight(f"{name}/kernel")) + self.weight(f"{name}/bias")

    def norm(self, name: str, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")  # half precision cannot hold the epsilon
        x = x - ops.mean(x, axis=-1, keepdims=True)
        x = x * ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + self.config.layer_norm_eps)
        x = x * self.weights[f"{name}/LayerNorm/gamma"] + self.weights[f"{name}/LayerNorm/beta"]
        return ops.cast(x, self.dtype)

    def activation(self, x: Tensor) -> Tensor:
        if self.config.hidden_act == "relu":
            return ops.relu(x)
        if self.config.hidden_act == "gelu_erf":
            return ops.gelu(x, approximate=False)
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))

    def dropout(self, name: str, x: Tensor, rate: float) -> Tensor:
        """Dropout whose mask depends on the seed and the name alone, so a step can be redone."""
        if self.dropout_seed is None or rate == 0:
            return x
        site = ops.convert_to_tensor(zlib.crc32(name.encode()), "uint32")
        key = _mix(ops.bitwise_xor(ops.cast(self.dropout_seed, "uint32"), site))
        index = ops.reshape(ops.cast(ops.arange(ops.size(x)), "uint32"), ops.shape(x))
        keep = _mix(index * _uint32(0x9E3779B9) + key) >= _uint32(int(rate * 2**32))
        return x * (ops.cast(keep, x.dtype) * (1 / (1 - rate)))


def _uint32(value: int) -> Tensor:
    return ops.convert_to_tensor(value, "uint32")


def _mix(x: Tensor) -> Tensor:
    """MurmurHash3's finaliser. Unlike a generator's output, it fuses into the op that uses it."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = ops.bitwise_xor(x, ops.right_shift(x, _uint32(shift))) * _uint32(factor)
    return ops.bitwise_xor(x, ops.right_shift(x, _uint32(16)))
