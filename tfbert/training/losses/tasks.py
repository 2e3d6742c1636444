"""Each task's error on its labels or on a teacher's, by the loss that its kind names."""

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


def _soft_cross_entropy(head: HeadConfig, outputs: Tensor, labels: Tensor) -> Tensor:
    return -tf.reduce_sum(labels * tf.nn.log_softmax(outputs), axis=1)


def _squared_error(head: HeadConfig, outputs: Tensor, labels: Tensor) -> Tensor:
    return tf.square((outputs[:, 0] - labels) / head.scale)


def _binary_cross_entropy(head: HeadConfig, outputs: Tensor, labels: Tensor) -> Tensor:
    each = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), outputs)
    return tf.reduce_sum(each, axis=1)


def _token_cross_entropy(head: HeadConfig, outputs: Tensor, labels: Tensor) -> Tensor:
    """A label of 0 is none, which `one_hot` turns into zeros."""
    true = tf.one_hot(tf.cast(labels, tf.int32) - 1, head.outputs)
    return -tf.reduce_sum(true * tf.nn.log_softmax(outputs), axis=(1, 2))


def _position_cross_entropy(head: HeadConfig, outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean of the start's and the end's."""
    logits = tf.transpose(outputs, [0, 2, 1])
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels[:, :2], logits), 1)


LOSSES = {  # of each record
    "cross_entropy": _cross_entropy,
    "soft_cross_entropy": _soft_cross_entropy,
    "squared_error": _squared_error,
    "binary_cross_entropy": _binary_cross_entropy,
    "token_cross_entropy": _token_cross_entropy,
    "position_cross_entropy": _position_cross_entropy,
}


@dataclass(frozen=True)
class TaskLoss:
    losses: Mapping[str, str]  # a name in LOSSES, by task
    weight: float = 1.0
    name: None = None  # a task's scores include its loss

    def __call__(self, model: MultitaskModel, batch: Batch, outputs: ByTask) -> ByTask:
        def loss(task: str) -> Tensor:
            _, labels, loss_weights, class_weights = batch.targets[task]
            labels = batch.soft_labels.get(task, labels)
            each = LOSSES[self.losses[task]](model.config.head(task), outputs[task], labels)
            return tf.reduce_sum(loss_weights * class_weights * each)

        return {task: loss(task) for task in outputs}
