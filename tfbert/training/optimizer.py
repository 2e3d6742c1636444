"""BERT's optimizer, which Google's `optimization.py` calls `AdamWeightDecayOptimizer`.

Here it is a pure function from one state to the next, so it runs on any of Keras's back ends. The
learning rate of each step comes from the plan's schedule.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from keras import ops

from tfbert.models.tensors import Tensor
from tfbert.pretrained.names import EMBEDDINGS_PREFIX, HEADS_PREFIX, parse_block_index
from tfbert.runtime.arrays import Arrays

# The values of Google's `create_optimizer`.
_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-6
_CLIP_NORM = 1.0

# In float16 the loss is scaled up, so that small gradients do not vanish. The scale halves on an
# overflow, and otherwise doubles in the course of 1,000 steps.
LOSS_SCALE = "loss_scale"  # its name in the state, and so in a checkpoint
_INITIAL_LOSS_SCALE = 2.0**12
_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)
_LOSS_SCALE_BACKOFF = 0.5


class Update(NamedTuple):
    """The result of one step of the optimizer."""

    next_values: dict[str, Tensor]  # of the parameters and the state that have changed, by name
    global_norm: Tensor  # of the gradients, before clipping


@dataclass(frozen=True)
class AdamWeightDecay:
    """Adam with decoupled weight decay, on gradients that are clipped by their global norm.

    It is not Keras's AdamW, which corrects the moments' bias and so takes much smaller early steps.
    """

    weight_decay_rate: float
    learning_rate_multipliers: Mapping[str, float]  # by parameter
    scales_loss: bool = False

    def create_state(self, params: Mapping[str, Tensor]) -> Arrays:
        """Returns the first state: the loss scale, and two moments of zeros for each parameter."""
        loss_scale = _INITIAL_LOSS_SCALE if self.scales_loss else 1
        state = {LOSS_SCALE: np.array(loss_scale, np.float32)}
        for name, param in params.items():
            state[f"{name}/adam_m"] = np.zeros(param.shape, np.float32)
            state[f"{name}/adam_v"] = np.zeros(param.shape, np.float32)
        return state

    def apply_gradients(
        self, values: Mapping[str, Tensor], grads: Mapping[str, Tensor], learning_rate: Tensor
    ) -> Update:
        """Computes the next values of the parameters that have a gradient, and of their moments.

        `values` holds the parameters and the state. `grads` are the gradients of the loss times
        `values[LOSS_SCALE]`, each in the shape of its parameter.
        """
        # One factor both undoes the loss scale and clips by the global norm.
        loss_scale = values[LOSS_SCALE]
        sum_of_squares = sum(ops.sum(grad * grad) for grad in grads.values())
        global_norm = ops.sqrt(sum_of_squares) / loss_scale
        grad_factor = _CLIP_NORM / ops.maximum(global_norm, _CLIP_NORM) / loss_scale

        next_values = {}
        for name, scaled_grad in grads.items():
            param = values[name]
            m = values[f"{name}/adam_m"]
            v = values[f"{name}/adam_v"]
            grad = scaled_grad * grad_factor

            next_m = _BETA_1 * m + (1 - _BETA_1) * grad
            next_v = _BETA_2 * v + (1 - _BETA_2) * grad * grad
            update = next_m / (ops.sqrt(next_v) + _EPSILON)
            if _uses_weight_decay(param):
                update += self.weight_decay_rate * param
            update_with_lr = learning_rate * self.learning_rate_multipliers[name] * update

            next_values[name] = param - update_with_lr
            next_values[f"{name}/adam_m"] = next_m
            next_values[f"{name}/adam_v"] = next_v

        if self.scales_loss:
            next_values = _skip_on_overflow(values, next_values, global_norm)
        return Update(next_values, global_norm)


def compute_learning_rate_multiplier(
    name: str, *, num_layers: int, layer_decay: float, head_multiplier: float = 1
) -> float:
    """Returns a parameter's factor on the learning rate, under layer-wise learning rate decay.

    The top layer and the pooler train at the full rate. Each layer below them, and at last the
    embeddings, trains at `layer_decay` times the rate of the layer above.
    """
    if name.startswith(HEADS_PREFIX):
        return head_multiplier
    if name.startswith(EMBEDDINGS_PREFIX):
        return layer_decay**num_layers
    layer_index = parse_block_index(name)
    if layer_index is None:
        return 1.0
    layers_above = num_layers - 1 - layer_index
    return layer_decay**layers_above


def _uses_weight_decay(param: Tensor) -> bool:
    """Only matrices decay. The rest are the biases and LayerNorms that Google excludes by name."""
    return len(param.shape) > 1


def _skip_on_overflow(
    values: Mapping[str, Tensor], next_values: Mapping[str, Tensor], global_norm: Tensor
) -> dict[str, Tensor]:
    """Keeps the old values if a gradient has overflowed, and adjusts the loss scale either way."""
    is_finite = ops.isfinite(global_norm)
    kept = {name: ops.where(is_finite, value, values[name]) for name, value in next_values.items()}
    scale_factor = ops.where(is_finite, _LOSS_SCALE_GROWTH, _LOSS_SCALE_BACKOFF)
    kept[LOSS_SCALE] = values[LOSS_SCALE] * scale_factor
    return kept
