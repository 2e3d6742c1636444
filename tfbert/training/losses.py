"""What a step minimises: the sum of each task's terms, or the official loss of pretraining.

Like the model and the optimizer, it runs on any of Keras's back ends.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from keras import ops

from tfbert.kinds.base import Kind
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packed_tokens import SelectedTokens
from tfbert.models.packing import Packed
from tfbert.models.pretraining_model import PretrainingModel
from tfbert.models.tensors import Tensor
from tfbert.runtime.arrays import Arrays

ByName = dict[str, Tensor]


class Targets(NamedTuple):
    """One head's part of a batch."""

    examples: Any  # which of the packed examples are the head's; in pretraining, which places
    labels: Any
    loss_weights: Any  # one over the task's count of labels on all replicas, or 0 for filler
    class_weights: Any  # that of each example's class


class Batch(NamedTuple):
    """All tasks' examples share the packed rows."""

    packed: Packed
    targets: dict[str, Targets]
    dropout_seed: Any
    noise_seeds: Any  # one for each example, for SMART
    soft_labels: dict[str, Any] = {}  # noqa: RUF012  (by task, where a teacher gave them)


class MaskedBatch(NamedTuple):
    """For pretraining, whose heads are `mlm` and `nsp`."""

    packed: Packed
    targets: dict[str, Targets]
    dropout_seed: Any
    places: Any  # (rows, n): where in each row the last layer runs


AnyBatch = Batch | MaskedBatch


class Loss(NamedTuple):
    """One shard's part of the numbers. The parts of all shards add up to the whole."""

    total: Tensor
    terms: dict[str, Tensor]  # for the curves, by tag
    outputs: ByName  # for this shard's examples


class Term(Protocol):
    """One part of each task's loss, such as the error on its labels, or SMART."""

    @property
    def weight(self) -> float: ...

    @property
    def name(self) -> str | None:
        """That of its curve, if it has one."""

    def __call__(self, model: MultitaskModel, batch: Batch, outputs: ByName) -> ByName:
        """This shard's part of the term, unweighted. `outputs` are those of the training pass."""


class Objective(ABC):
    def initial_weights(self) -> Arrays:
        """What the objective itself learns."""
        return {}

    @abstractmethod
    def __call__(self, model: Any, batch: Any, learned: ByName, shards: int) -> Loss:
        """`learned` are the variables of those weights."""


@dataclass(frozen=True)
class TaskLoss:
    """Each task's error on its labels, or on a teacher's, as its kind measures that."""

    kinds: Mapping[str, Kind]  # by task
    weight: float = 1.0
    name: None = None  # a task's scores include its loss

    def __call__(self, model: MultitaskModel, batch: Batch, outputs: ByName) -> ByName:
        def loss(task: str) -> Tensor:
            _, labels, loss_weights, class_weights = batch.targets[task]
            kind, head = self.kinds[task], model.config.head(task)
            if task in batch.soft_labels:
                each = kind.compute_soft_loss(head, outputs[task], batch.soft_labels[task], ops)
            else:
                each = kind.compute_training_loss(head, outputs[task], labels, ops)
            return ops.sum(loss_weights * class_weights * each)

        return {task: loss(task) for task in outputs}


@dataclass(frozen=True)
class MultitaskObjective(Objective):
    terms: tuple[Term, ...]

    def __call__(self, model: MultitaskModel, batch: Batch, learned: ByName, shards: int) -> Loss:
        examples = {task: targets.examples for task, targets in batch.targets.items()}
        outputs = model(batch.packed, examples=examples, seed=batch.dropout_seed)
        losses, curves = defaultdict(list), {}
        for term in self.terms:
            for task, value in term(model, batch, outputs).items():
                losses[task].append(term.weight * value)
                if term.name:
                    curves[f"{task}/{term.name}"] = value
        parts = [self.weighted(t, sum(each), learned, shards) for t, each in losses.items()]
        curves |= {tag: value for part in parts for tag, value in part.terms.items()}
        return Loss(sum(part.total for part in parts), curves, outputs)

    def weighted(self, task: str, loss: Tensor, learned: ByName, shards: int) -> Loss:
        """What a task's loss adds to the total."""
        return Loss(loss, {}, {})


class PretrainingObjective(Objective):
    def __call__(self, model: Any, batch: MaskedBatch, learned: ByName, shards: int) -> Loss:
        return masked_loss(model, batch, batch.dropout_seed)


def masked_loss(model: PretrainingModel, batch: MaskedBatch, seed: Tensor | None) -> Loss:
    """The logits are too many to keep, so an output is a loss and a hit."""
    chosen = {head: targets.examples for head, targets in batch.targets.items()}
    total, outputs = 0.0, {}
    for head, logits in model(batch.packed, SelectedTokens(batch.places), chosen, seed).items():
        _, labels, loss_weights, _ = batch.targets[head]
        # Spelled out, the loss and the hits share their passes over the logits.
        top = ops.stop_gradient(ops.max(logits, axis=1))
        margins = ops.take_along_axis(logits, labels[:, None], axis=1)[:, 0] - top
        losses = ops.log(ops.sum(ops.exp(logits - top[:, None]), axis=1)) - margins
        total += ops.sum(loss_weights * losses)
        outputs[head] = ops.stack([losses, ops.cast(margins == 0, "float32")], axis=1)
    return Loss(total, {}, outputs)
