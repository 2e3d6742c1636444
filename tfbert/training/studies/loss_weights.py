"""Weights for the tasks' losses in multitask training: fixed ones, or learned by uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from keras import ops

from tfbert.models.tensors import Tensor
from tfbert.pretrained.names import get_head_scope
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.task import Task
from tfbert.settings.studies import StudySettings
from tfbert.training.losses import LossTerm, MultitaskObjective, Tensors, WeightedLoss


@dataclass(frozen=True)
class FixedWeights(MultitaskObjective):
    """Multiplies each task's loss by a constant."""

    weights: Mapping[str, float]  # by task

    def weigh_task(self, task: str, loss: Tensor, *, learned: Tensors, shards: int) -> WeightedLoss:
        return WeightedLoss(self.weights[task] * loss, curves={})


@dataclass(frozen=True)
class UncertaintyWeights(MultitaskObjective):
    """Uncertainty weighting (Kendall et al., 2018), in which each task learns its log(sigma).

    A task adds loss / (2 * sigma**2) + log(sigma) to the total.
    """

    tasks: Sequence[str]

    def create_weights(self) -> Arrays:
        return {_get_log_sigma_name(task): np.zeros(1, np.float32) for task in self.tasks}

    def weigh_task(self, task: str, loss: Tensor, *, learned: Tensors, shards: int) -> WeightedLoss:
        log_sigma = learned[_get_log_sigma_name(task)][0]
        weight = ops.exp(-2 * log_sigma) / 2
        # The shards are summed, so each has only its share of what does not depend on the examples.
        curves = {f"{task}/loss_weight": weight / shards}
        return WeightedLoss(weight * loss + log_sigma / shards, curves)


def build_weighted_objective(
    terms: tuple[LossTerm, ...], settings: StudySettings, tasks: Sequence[Task]
) -> MultitaskObjective:
    """Returns the objective of these terms that weighs the tasks as --loss_weighting says."""
    if settings.loss_weighting == "uncertainty":
        return UncertaintyWeights(terms, tasks=[task.name for task in tasks])
    if settings.loss_weighting == "sum":
        return FixedWeights(terms, weights={task.name: 1.0 for task in tasks})

    weights = {task.name: task.weight for task in tasks}
    return FixedWeights(terms, weights | (settings.task_weights or {}))


def _get_log_sigma_name(task: str) -> str:
    return f"{get_head_scope(task)}/log_sigma"
