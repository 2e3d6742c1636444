"""What a step minimises: the sum of each task's loss terms, or Google's loss of pretraining.

Like the model and the optimizer, the losses run on any of Keras's back ends.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from keras import ops

from tfbert.kinds.base import Kind
from tfbert.models.multitask_model import ForwardPass, MultitaskModel
from tfbert.models.packed_tokens import SelectedTokens
from tfbert.models.pretraining_model import PretrainingModel
from tfbert.models.tensors import Tensor
from tfbert.runtime.arrays import Arrays
from tfbert.training.batches.batch import Batch, MaskedBatch

Tensors = dict[str, Tensor]  # by name


class Loss(NamedTuple):
    """One shard's part of the loss. The parts of all shards add up to that of the global batch."""

    total: Tensor  # a scalar, which the step differentiates
    terms: Tensors  # scalars for the train curves, by tag
    outputs: Tensors  # by head, for this shard's examples


class Objective(ABC):
    """Runs a model on one shard of a batch, and computes its loss."""

    def create_weights(self) -> Arrays:
        """Returns the first values of any weights that the objective itself learns."""
        return {}

    @abstractmethod
    def __call__(self, model: Any, batch: Any, learned: Tensors, shards: int) -> Loss:
        """Returns this shard's part of the loss.

        `learned` has a variable for each of the objective's weights. `shards` is the count of
        shards in the global batch.
        """


class LossTerm(Protocol):
    """One part of each task's loss in fine-tuning, such as the error on its labels, or SMART."""

    @property
    def weight(self) -> float:
        """The factor of the term in a task's loss."""

    @property
    def name(self) -> str | None:
        """The name of the term's train curve, or None for no curve."""

    def __call__(self, model: MultitaskModel, batch: Batch, forward: ForwardPass) -> Tensors:
        """Returns this shard's part of the term for each task, before its weight is applied.

        `forward` is the training pass.
        """


@dataclass(frozen=True)
class TaskLoss:
    """The term for each task's error on its labels, or on a teacher's soft labels."""

    kinds: Mapping[str, Kind]  # each task's type, which defines the error
    weight: float = 1.0
    name: None = None  # it needs no curve, because a task's scores include its loss

    def __call__(self, model: MultitaskModel, batch: Batch, forward: ForwardPass) -> Tensors:
        losses = {}
        for task, logits in forward.outputs.items():
            kind = self.kinds[task]
            head = model.config.head(task)
            targets = batch.targets[task]
            if task in batch.soft_labels:
                soft_labels = batch.soft_labels[task]
                per_example_loss = kind.compute_soft_loss(head, logits, soft_labels, ops)
            else:
                per_example_loss = kind.compute_training_loss(head, logits, targets.labels, ops)
            # All three are (examples,).
            losses[task] = ops.sum(targets.loss_weights * targets.class_weights * per_example_loss)
        return losses


class WeightedLoss(NamedTuple):
    """What one task adds to the total loss."""

    value: Tensor
    curves: Tensors  # scalars for the train curves, by tag


@dataclass(frozen=True)
class MultitaskObjective(Objective):
    """The loss of fine-tuning: the sum over the tasks, of the weighted sum of the terms."""

    terms: tuple[LossTerm, ...]

    def __call__(self, model: MultitaskModel, batch: Batch, learned: Tensors, shards: int) -> Loss:
        forward = model.run_packed(batch.packed, batch.examples_by_task, batch.dropout_seed)

        terms_by_task = defaultdict(list)
        curves = {}
        for term in self.terms:
            for task, value in term(model, batch, forward).items():
                terms_by_task[task].append(term.weight * value)
                if term.name:
                    curves[f"{task}/{term.name}"] = value

        task_losses = []
        for task, values in terms_by_task.items():
            weighted = self.weigh_task(task, sum(values), learned=learned, shards=shards)
            task_losses.append(weighted.value)
            curves.update(weighted.curves)
        return Loss(total=sum(task_losses), terms=curves, outputs=forward.outputs)

    def weigh_task(self, task: str, loss: Tensor, *, learned: Tensors, shards: int) -> WeightedLoss:
        """Returns what a task's loss adds to the total. `studies/loss_weights.py` overrides it."""
        return WeightedLoss(loss, curves={})


class PretrainingObjective(Objective):
    """The loss of pretraining: that of MLM, plus that of NSP if the model has the head."""

    def __call__(
        self, model: PretrainingModel, batch: MaskedBatch, learned: Tensors, shards: int
    ) -> Loss:
        return compute_pretraining_loss(model, batch, seed=batch.dropout_seed)


def compute_pretraining_loss(
    model: PretrainingModel, batch: MaskedBatch, seed: Tensor | None
) -> Loss:
    """Returns the weighted cross-entropy of the heads. A `seed` of None turns dropout off.

    The logits are too many to keep. So a head's outputs are (targets, 2): each target's loss, and
    1 if it was predicted correctly.
    """
    chosen = {head: targets.examples for head, targets in batch.targets.items()}
    logits_by_head = model(batch.packed, SelectedTokens(batch.places), chosen, seed)

    total_loss = 0.0
    outputs = {}
    for head, logits in logits_by_head.items():  # (targets, vocab_size) or (targets, 2)
        targets = batch.targets[head]
        # The log-softmax is spelled out, so that loss and accuracy share passes over the logits.
        max_logits = ops.stop_gradient(ops.max(logits, axis=1))
        label_logits = ops.take_along_axis(logits, targets.labels[:, None], axis=1)[:, 0]
        margins = label_logits - max_logits  # 0 where the label has the largest logit
        log_normalizers = ops.log(ops.sum(ops.exp(logits - max_logits[:, None]), axis=1))
        per_example_loss = log_normalizers - margins
        total_loss += ops.sum(targets.loss_weights * per_example_loss)

        is_correct = ops.cast(margins == 0, "float32")
        outputs[head] = ops.stack([per_example_loss, is_correct], axis=1)
    return Loss(total=total_loss, terms={}, outputs=outputs)
