"""Corrects a classifier for class imbalance, by logit adjustment (Menon et al., 2021)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.runtime.task import Task

# A strength of 1 makes all classes equally likely beforehand, and -1 undoes training on balanced
# classes. The weakest come first, so that they win a tie.
_STRENGTHS = sorted(np.arange(-10, 11) / 10, key=abs)
_MIN_DEV_ROWS_FOR_THRESHOLDS = 200


def fit_prior_shift(
    task: Task, train_labels: np.ndarray, dev_labels: np.ndarray, dev_outputs: np.ndarray
) -> np.ndarray:
    """Returns what --correct_priors adds to each class's logit, and prints the strength chosen.

    It is the weakest adjustment with the best sum of accuracy and macro-F1 on dev.
    """
    rarity = _compute_rarity(task, train_labels)
    metrics = kind_of(task).objectives
    strength = _choose_strength(task, dev_labels, dev_outputs, rarity=rarity, metrics=metrics)
    say(task.about(f"dev chose to correct the class priors with strength {strength:.1f}."))
    return strength * rarity


def favour_rare_classes(
    task: Task, train_labels: np.ndarray, dev_labels: np.ndarray, dev_outputs: np.ndarray
) -> Task:
    """Returns the task with the class thresholds that give the best macro-F1 on dev.

    Macro-F1 gains if rare classes are predicted more readily. Accuracy only loses by that, so a
    task with another metric is returned unchanged. The probabilities stay as they are.
    """
    if task.kind != "classification" or task.metric != "macro_f1":
        return task
    if len(dev_labels) < _MIN_DEV_ROWS_FOR_THRESHOLDS:
        return task
    rarity = _compute_rarity(task, train_labels)
    strength = _choose_strength(task, dev_labels, dev_outputs, rarity=rarity, metrics=[task.metric])
    if strength == 0:
        return replace(task, thresholds=())
    return replace(task, thresholds=tuple(np.exp(-strength * rarity).tolist()))


def _compute_rarity(task: Task, train_labels: np.ndarray) -> np.ndarray:
    """Returns the log of how many times rarer each class is than the commonest."""
    counts = np.bincount(train_labels, minlength=len(task.classes))
    # A class without a train example was never learned, and gains nothing.
    return -np.log(np.where(counts > 0, counts / counts.max(), 1))


def _choose_strength(
    task: Task, labels: np.ndarray, outputs: np.ndarray, rarity: np.ndarray, metrics: Sequence[str]
) -> float:
    """Returns the multiple of `rarity` that, added to the logits, gives the best sum of metrics."""
    kind = kind_of(task)

    def score_strength(strength: float) -> float:
        predictions = kind.decide(task, outputs + strength * rarity)
        sums = kind.tally(task, labels, predictions).sum(axis=0)
        scores = kind.compute_metrics(sums[None])
        return sum(scores[name][0] for name in metrics)

    return max(_STRENGTHS, key=score_strength)
