"""The official optimizer, as a function from one state to the next, on any of Keras's back ends."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from keras import ops

from tfbert.models.tensors import Tensor
from tfbert.pretrained.names import EMBEDDINGS_PREFIX, HEADS_PREFIX, parse_block_index
from tfbert.runtime.arrays import Arrays

LOSS_SCALE = "loss_scale"
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-6
_MAX_NORM = 1.0
# A float16 loss scale halves on overflow, and otherwise doubles in the course of 1,000 steps.
_FIRST_SCALE, _SCALE_GROWTH = 2.0**12, 2 ** (1 / 1000)


@dataclass(frozen=True)
class Adam:
    """Adam with decoupled weight decay and a clipped global norm.

    It is not Keras's AdamW, which corrects the moments' bias and so takes much smaller early steps.
    """

    weight_decay: float
    rate_multipliers: Mapping[str, float]  # by weight
    scales_loss: bool = False

    def first_state(self, weights: Mapping[str, Tensor]) -> Arrays:
        return {LOSS_SCALE: np.array(_FIRST_SCALE if self.scales_loss else 1, np.float32)} | {
            f"{name}/{moment}": np.zeros(weight.shape, np.float32)
            for name, weight in weights.items()
            for moment in ("adam_m", "adam_v")
        }

    def update(
        self, now: Mapping[str, Tensor], gradients: Mapping[str, Tensor], rate: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """What changes of the weights and the state, and the gradients' norm before clipping.

        They are the gradients of the loss times `now[LOSS_SCALE]`.
        """
        scale = now[LOSS_SCALE]
        norm = ops.sqrt(sum(ops.sum(each * each) for each in gradients.values())) / scale
        factor, new = _MAX_NORM / ops.maximum(norm, _MAX_NORM) / scale, {}
        for name, gradient in gradients.items():
            weight, gradient = now[name], gradient * factor
            m = _BETA_1 * now[f"{name}/adam_m"] + (1 - _BETA_1) * gradient
            v = _BETA_2 * now[f"{name}/adam_v"] + (1 - _BETA_2) * gradient * gradient
            change = m / (ops.sqrt(v) + _EPSILON)
            if len(weight.shape) > 1:  # so not a norm or a bias
                change += self.weight_decay * weight
            new[name] = weight - rate * self.rate_multipliers[name] * change
            new |= {f"{name}/adam_m": m, f"{name}/adam_v": v}
        if self.scales_loss:
            finite = ops.isfinite(norm)
            new = {name: ops.where(finite, value, now[name]) for name, value in new.items()}
            new[LOSS_SCALE] = scale * ops.where(finite, _SCALE_GROWTH, 0.5)
        return new, norm


def rate_multiplier(name: str, num_layers: int, layer_decay: float, head_share: float = 1) -> float:
    """The top layer and the pooler train at the full rate. Each layer down takes a share."""
    if name.startswith(HEADS_PREFIX):
        return head_share
    if name.startswith(EMBEDDINGS_PREFIX):
        return layer_decay**num_layers
    index = parse_block_index(name)
    return 1.0 if index is None else layer_decay ** (num_layers - 1 - index)
