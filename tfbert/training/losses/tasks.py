"""Each task's error on its labels, by the loss that its kind names."""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfbert.configs.model import HeadConfig
from tfbert.model.multitask import MultitaskModel
from tfbert.model.randomness import Tensor
from tfbert.training.batches.batch import Batch
from tfbert.training.losses.objective import ByTask


def _cross_entropy(head: HeadConfig, outputs: Tensor, labels: Tensor) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, outputs)


def _squared_error(head: HeadConfig, outputs: Tensor, labels: Tensor) -> Tensor:
    return tf.square((outputs[:, 0] - labels) / head.scale)


LOSSES = {"cross_entropy": _cross_entropy, "squared_error": _squared_error}  # of each example


@dataclass(frozen=True)
class TaskLoss:
    losses: Mapping[str, str]  # a name in LOSSES, by task
    weight: float = 1.0
    name: None = None  # a task's scores include its loss

    def __call__(self, model: MultitaskModel, batch: Batch, outputs: ByTask) -> ByTask:
        def loss(task: str) -> Tensor:
            _, labels, loss_weights, class_weights = batch.targets[task]
            each = LOSSES[self.losses[task]](model.config.head(task), outputs[task], labels)
            return tf.reduce_sum(loss_weights * class_weights * each)

        return {task: loss(task) for task in outputs}
