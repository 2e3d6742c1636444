"""What a batch holds. Each field is a NumPy array when it is made, and a tensor within the step.

A step's global batch is divided into shards: one for each replica, times the steps of gradient
accumulation. A `Batch` or a `MaskedBatch` is one such shard.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfbert.data.sampling import make_generator
from tfbert.models.packing import Packed
from tfbert.runtime.layout import Array


class Targets(NamedTuple):
    """One head's part of a batch. Each array has an entry for each of the head's examples."""

    # Indices of the batch's packed examples. In pretraining, indices into the flattened `places`.
    examples: Array
    labels: Array
    # One over the task's count of labels in the global batch, so that the shards' weighted sums add
    # up to the mean. An example that only pads the shard, or lacks the task's label, has 0.
    loss_weights: Array
    class_weights: Array  # the weight of each example's class, times that of its row


class Batch(NamedTuple):
    """A batch for fine-tuning. The examples of all tasks share its packed rows."""

    packed: Packed
    targets: dict[str, Targets]  # by task
    dropout_seed: Array  # a scalar
    noise_seeds: Array  # (examples,), for SMART
    soft_labels: dict[str, Array] = {}  # noqa: RUF012  (by task, where a teacher gave them)
    # By task, for a pruned student: what the teacher's head has read, as (examples, hidden_size).
    teacher_vectors: dict[str, Array] = {}  # noqa: RUF012

    @property
    def examples_by_task(self) -> dict[str, Array]:
        """The indices of each task's examples among the packed ones."""
        return {task: targets.examples for task, targets in self.targets.items()}


class MaskedBatch(NamedTuple):
    """A batch for pretraining."""

    packed: Packed
    targets: dict[str, Targets]  # by head: `mlm`, and `nsp` if the model has that head
    dropout_seed: Array  # a scalar
    places: Array  # (rows, width): the columns of each row at which the last block runs


AnyBatch = Batch | MaskedBatch
Steps = Sequence[Sequence[AnyBatch]]  # by step, and then by shard


def draw_dropout_seeds(seed: int, step: int, shards: int) -> np.ndarray:
    """Returns the seed of each shard's dropout masks in this step."""
    generator = make_generator(seed, "dropout", step)
    return generator.integers(2**31, size=shards, dtype=np.int32)
