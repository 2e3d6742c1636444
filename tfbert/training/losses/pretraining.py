"""The official pretraining loss: MLM plus any NSP."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfbert.model.pretraining import PretrainingModel
from tfbert.model.randomness import Tensor
from tfbert.model.transformer import Places
from tfbert.training.batches.batch import MaskedBatch
from tfbert.training.losses.objective import Loss


class PretrainingObjective:
    def initial_weights(self) -> dict[str, np.ndarray]:
        return {}

    def __call__(
        self, model: PretrainingModel, batch: MaskedBatch, own: Mapping[str, Tensor], shards: int
    ) -> Loss:
        return masked_loss(model, batch, batch.dropout_seed)


def masked_loss(model: PretrainingModel, batch: MaskedBatch, seed: Tensor | None) -> Loss:
    """The logits are too many to keep, so an output is a loss and a hit."""
    chosen = {head: targets.examples for head, targets in batch.targets.items()}
    total, outputs = 0.0, {}
    for head, logits in model(batch.packed, Places(batch.places), chosen, seed).items():
        _, labels, loss_weights, _ = batch.targets[head]
        # Spelled out, the loss and the hits share their passes over the logits.
        top = tf.stop_gradient(tf.reduce_max(logits, axis=1))
        margins = tf.gather(logits, labels, batch_dims=1) - top
        losses = tf.math.log(tf.reduce_sum(tf.exp(logits - top[:, None]), axis=1)) - margins
        total += tf.reduce_sum(loss_weights * losses)
        outputs[head] = tf.stack([losses, tf.cast(margins == 0, tf.float32)], axis=1)
    return Loss(total, {}, outputs)
