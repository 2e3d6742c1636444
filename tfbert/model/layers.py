"""The small layers, which look their weights up by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keras import ops

from tfbert.model.config import BertConfig
from tfbert.model.randomness import keep_mask

Tensor = Any  # of whichever back end Keras runs on


@dataclass(frozen=True)
class Layers:
    """What one forward pass needs beside its input."""

    config: BertConfig
    weights: Mapping[str, Tensor]  # float32, whatever the type of the computation
    dtype: str = "float32"
    dropout_seed: Tensor | None = None  # an int32 scalar; None turns dropout off
    perturbation: Tensor | None = None  # added to the embeddings, for SMART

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
        return ops.relu(x) if self.config.hidden_act == "relu" else self.gelu(x)

    def gelu(self, x: Tensor) -> Tensor:
        if self.config.hidden_act == "gelu_erf":
            return ops.gelu(x, approximate=False)
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))

    def dropout(self, name: str, x: Tensor, rate: float) -> Tensor:
        """Dropout whose mask depends on the seed and the name alone, so a step can be redone."""
        if self.dropout_seed is None or rate == 0:
            return x
        keep = keep_mask(self.dropout_seed, name, x, rate)
        return x * (ops.cast(keep, x.dtype) * (1 / (1 - rate)))
