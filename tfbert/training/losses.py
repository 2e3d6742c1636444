"""What training minimises: each task's loss, any SMART term, and their weighted sum."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfbert.model.config import Head, Model
from tfbert.model.heads import forward, forward_masked
from tfbert.model.layers import Layers, Tensor
from tfbert.training.batch import AnyBatch, MaskedBatch
from tfbert.training.smart import Smart, smart_terms


@dataclass(frozen=True)
class Objective:
    task_weights: Mapping[str, float] | None  # None: learned, as uncertainty weights
    smart: Smart | None = None

    def first_weights(self, model: Model) -> dict[str, np.ndarray]:
        """What the objective itself learns."""
        tasks = [head.task for head in model.heads] if self.task_weights is None else []
        return {_log_sigma(task): np.zeros(1, np.float32) for task in tasks}


class Loss(NamedTuple):
    """One replica's part of the numbers. The parts of all replicas add up to the whole."""

    total: Tensor
    terms: dict[str, Tensor]  # for the curves, by tag
    outputs: dict[str, Tensor]  # by task, for this replica's examples


def masked_loss(model: Model, layers: Layers, batch: MaskedBatch) -> Loss:
    """MLM plus any NSP. The logits are too many to keep, so an output is a loss and a hit."""
    chosen = {head: targets.examples for head, targets in batch.targets.items()}
    total, outputs = 0.0, {}
    for head, logits in forward_masked(model, layers, batch.packed, batch.places, chosen).items():
        _, labels, shares, _ = batch.targets[head]
        # Spelled out, the loss and the hits share their passes over the logits.
        top = tf.stop_gradient(tf.reduce_max(logits, axis=1))
        margins = tf.gather(logits, labels, batch_dims=1) - top
        losses = tf.math.log(tf.reduce_sum(tf.exp(logits - top[:, None]), axis=1)) - margins
        total += tf.reduce_sum(shares * losses)
        outputs[head] = tf.stack([losses, tf.cast(margins == 0, tf.float32)], axis=1)
    return Loss(total, {}, outputs)


def batch_loss(
    model: Model, objective: Objective, layers: Layers, batch: AnyBatch, parts: int = 1
) -> Loss:
    if isinstance(batch, MaskedBatch):
        return masked_loss(model, layers, batch)
    examples = {task: targets.examples for task, targets in batch.targets.items()}
    outputs = forward(model, layers, batch.packed, examples)
    losses = {
        head.task: tf.reduce_sum(
            targets.shares
            * targets.class_weights
            * _example_losses(head, outputs[head.task], targets.labels)
        )
        for head in model.heads
        if (targets := batch.targets.get(head.task)) is not None
    }
    terms = {}

    if smart := objective.smart:
        # Half precision would round a small perturbation away.
        exact = replace(layers, dtype="float32", dropout_seed=None)

        def perturbed(change: Tensor | None) -> dict[str, Tensor]:
            return forward(model, replace(exact, perturbation=change), batch.packed, examples)

        is_clean = layers.dtype == exact.dtype and not model.has_dropout
        clean = outputs if is_clean else perturbed(None)
        width = model.encoder.hidden_size
        for task, term in smart_terms(smart, batch, width, clean, perturbed).items():
            losses[task] += smart.weight * term
            terms[f"{task}/smart"] = term

    if objective.task_weights is not None:
        weighted = [objective.task_weights[task] * loss for task, loss in losses.items()]
        return Loss(tf.add_n(weighted), terms, outputs)

    # Kendall et al. (2018): L / (2 s²) + ln s.
    weighted = []
    for task, loss in losses.items():
        log_sigma = layers.weights[_log_sigma(task)][0]
        weight = tf.exp(-2 * log_sigma) / 2
        weighted.append(weight * loss + log_sigma / parts)
        terms[f"{task}/loss_weight"] = weight / parts
    return Loss(tf.add_n(weighted), terms, outputs)


def _example_losses(head: Head, outputs: Tensor, labels: Tensor) -> Tensor:
    if labels.dtype.is_floating:
        return tf.square((outputs[:, 0] - labels) / head.scale)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, outputs)


def _log_sigma(task: str) -> str:
    return f"heads/{task}/log_sigma"
