"""What training minimises."""

import tensorflow as tf

from tfbert.model.config import Head, Model
from tfbert.model.heads import forward
from tfbert.model.layers import Layers, Tensor
from tfbert.training.feed import Batch


def batch_loss(model: Model, layers: Layers, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
    """This replica's part of the loss, and the outputs by task. The parts add up to the whole."""
    examples = {task: targets.examples for task, targets in batch.targets.items()}
    outputs = forward(model, layers, batch.packed, examples)
    losses = [
        tf.reduce_sum(targets.shares * example_losses(head, outputs[head.task], targets.labels))
        for head in model.heads
        if (targets := batch.targets.get(head.task)) is not None
    ]
    return tf.add_n(losses), outputs


def example_losses(head: Head, outputs: Tensor, labels: Tensor) -> Tensor:
    if labels.dtype.is_floating:
        return tf.square((outputs[:, 0] - labels) / head.scale)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, outputs)
