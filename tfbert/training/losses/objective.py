"""How loss terms add up: within each task, and then over the tasks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tfbert.configs.weights import head_scope
from tfbert.model.multitask import MultitaskModel
from tfbert.model.randomness import Tensor
from tfbert.training.batches.batch import Batch

ByTask = dict[str, Tensor]


class Loss(NamedTuple):
    """One shard's part of the numbers. The parts of all shards add up to the whole."""

    total: Tensor
    terms: dict[str, Tensor]  # for the curves, by tag
    outputs: ByTask  # for this shard's examples


class Term(Protocol):
    """One part of each task's loss, such as the error on its labels, or SMART."""

    @property
    def weight(self) -> float: ...

    @property
    def name(self) -> str | None:
        """That of its curve, if it has one."""

    def __call__(self, model: MultitaskModel, batch: Batch, outputs: ByTask) -> ByTask:
        """This shard's part of the term, unweighted. `outputs` are those of the training pass."""


class Objective(Protocol):
    """What the trainer minimises."""

    def initial_weights(self) -> dict[str, np.ndarray]:
        """What the objective itself learns."""

    def __call__(self, model: Any, batch: Any, own: Mapping[str, Tensor], shards: int) -> Loss:
        """`own` are the variables of those weights."""


@dataclass(frozen=True)
class MultitaskObjective:
    terms: tuple[Term, ...]
    task_weights: Mapping[str, float | None]  # None is learned, as an uncertainty weight

    def initial_weights(self) -> dict[str, np.ndarray]:
        learned = (task for task, weight in self.task_weights.items() if weight is None)
        return {_log_sigma(task): np.zeros(1, np.float32) for task in learned}

    def __call__(
        self, model: MultitaskModel, batch: Batch, own: Mapping[str, Tensor], shards: int
    ) -> Loss:
        examples = {task: targets.examples for task, targets in batch.targets.items()}
        outputs = model(batch.packed, examples=examples, seed=batch.dropout_seed)
        losses, curves = defaultdict(list), {}
        for term in self.terms:
            for task, value in term(model, batch, outputs).items():
                losses[task].append(term.weight * value)
                if term.name:
                    curves[f"{task}/{term.name}"] = value

        weighted = []
        for task, parts in losses.items():
            if (weight := self.task_weights[task]) is not None:
                weighted.append(weight * tf.add_n(parts))
                continue
            # Kendall et al. (2018): L / (2 s²) + ln s.
            log_sigma = own[_log_sigma(task)][0]
            learned = tf.exp(-2 * log_sigma) / 2
            weighted.append(learned * tf.add_n(parts) + log_sigma / shards)
            curves[f"{task}/loss_weight"] = learned / shards
        return Loss(tf.add_n(weighted), curves, outputs)


def _log_sigma(task: str) -> str:
    return f"{head_scope(task)}/log_sigma"
