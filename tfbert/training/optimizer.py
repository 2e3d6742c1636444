"""The official optimizer and schedule.

This is not Keras's AdamW, which corrects the moments' bias and so takes much smaller early steps.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfbert.configs.weights import EMBEDDINGS, HEADS, block_index

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-6
_MAX_NORM = 1.0
# A float16 loss scale halves on overflow, and otherwise doubles in the course of 1,000 steps.
_FIRST_SCALE, _SCALE_GROWTH = 2.0**12, 2 ** (1 / 1000)


@dataclass(frozen=True)
class Schedule:
    """A linear fall from step 0, which the warm-up overrides at the start."""

    peak: float
    steps: int
    warmup_steps: int

    def rate(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.peak * step / self.warmup_steps
        return self.peak * (1 - step / self.steps)


def rate_multiplier(
    name: str, num_layers: int, layer_decay: float, head_multiplier: float = 1.0
) -> float:
    """The top layer and the pooler train at the full rate. Each layer down takes a share."""
    if name.startswith(HEADS):
        return head_multiplier
    if name.startswith(EMBEDDINGS):
        return layer_decay**num_layers
    index = block_index(name)
    return 1.0 if index is None else layer_decay ** (num_layers - 1 - index)


class Adam:
    """Adam without bias correction, with decoupled weight decay and a clipped global norm."""

    def __init__(
        self,
        weights: Mapping[str, tf.Variable],
        weight_decay: float,
        rate_multipliers: Mapping[str, float],
        scale_loss: bool,
    ) -> None:
        self._weights = weights
        self._weight_decay = weight_decay
        self._rate_multipliers = rate_multipliers
        self._scale_loss = scale_loss
        self.loss_scale = tf.Variable(_FIRST_SCALE if scale_loss else 1.0)
        self.state = {"loss_scale": self.loss_scale} | {
            f"{name}/{moment}": tf.Variable(tf.zeros(weight.shape))
            for name, weight in weights.items()
            for moment in ("adam_m", "adam_v")
        }

    def update(self, gradients: Mapping[str, tf.Tensor], rate: tf.Tensor) -> tf.Tensor:
        """Takes the gradients of `loss * loss_scale`, and returns their norm before clipping."""
        scale = self.loss_scale.read_value()
        norm = tf.linalg.global_norm(list(gradients.values())) / scale
        factor = _MAX_NORM / tf.maximum(norm, _MAX_NORM) / scale
        finite = tf.math.is_finite(norm)

        for name, gradient in gradients.items():
            weight = self._weights[name]
            m, v = self.state[f"{name}/adam_m"], self.state[f"{name}/adam_v"]
            gradient = gradient * factor
            next_m = _BETA_1 * m + (1 - _BETA_1) * gradient
            next_v = _BETA_2 * v + (1 - _BETA_2) * gradient * gradient
            change = next_m / (tf.sqrt(next_v) + _EPSILON)
            if weight.shape.rank > 1:  # so not a norm or a bias
                change += self._weight_decay * weight
            next_weight = weight - rate * self._rate_multipliers[name] * change
            for variable, value in ((m, next_m), (v, next_v), (weight, next_weight)):
                variable.assign(tf.where(finite, value, variable) if self._scale_loss else value)

        if self._scale_loss:
            self.loss_scale.assign(scale * tf.where(finite, _SCALE_GROWTH, 0.5))
        return norm
