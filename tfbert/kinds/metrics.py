"""The scores of a task's outputs, and the overall score of several tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfbert.kinds import kind_of
from tfbert.kinds.metric_sets import list_metric_sets
from tfbert.runtime.task import Task

Scores = dict[str, float]  # by the metric's name


def score(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Scores:
    """Returns the task's metrics, and its mean unweighted loss under "loss"."""
    kind = kind_of(task)
    scores = _score_predictions(task, labels, kind.decide(task, outputs))
    scores["loss"] = average_losses(kind.compute_losses(task, labels, outputs))
    return scores


def score_weighted(
    task: Task, labels: np.ndarray, outputs: np.ndarray, row_weights: np.ndarray
) -> Scores:
    """Returns the task's metrics and its loss, with each example counted by its weight."""
    kind = kind_of(task)
    scores = _score_predictions(task, labels, kind.decide(task, outputs), row_weights)
    losses = kind.compute_losses(task, labels, outputs)
    scores["loss"] = float(np.average(losses, weights=row_weights))
    return scores


def _score_predictions(
    task: Task, labels: np.ndarray, predictions: np.ndarray, row_weights: np.ndarray | None = None
) -> Scores:
    scores = {}
    for metric_set in list_metric_sets(task):
        tallies = metric_set.tally(task, labels, predictions)
        sums = tallies.sum(axis=0) if row_weights is None else row_weights @ tallies
        for name, values in metric_set.compute_metrics(sums[None]).items():
            scores[name] = float(values[0])
    return scores


def average_losses(losses: np.ndarray) -> float:
    """Returns the mean loss of a label, from the result of `Kind.compute_losses`."""
    if losses.ndim == 1:
        return float(losses.mean())
    total_loss = losses[:, 0].sum()
    label_count = losses[:, 1].sum()
    return float(total_loss / max(label_count, 1))


def compute_overall_score(tasks: Sequence[Task], scores: Mapping[str, Scores]) -> float:
    """Returns the mean of the scored tasks' main metrics, each on a scale of 0 to 1."""
    values = []
    for task in tasks:
        if task.name in scores:
            values.append(kind_of(task).normalize_metric(scores[task.name][task.metric]))
    return float(np.mean(values))


def add_overall_score(tasks: Sequence[Task], scores: Mapping[str, Scores]) -> dict[str, Any]:
    """Returns one split's entry in metrics.json. It is empty if no task was scored."""
    if not scores:
        return {}
    return {**scores, "overall": compute_overall_score(tasks, scores)}


def sum_predictions(task: Task, outputs: np.ndarray) -> np.ndarray:
    """Returns the sum of the predictions and the sum of their squares, of shape [2, outputs].

    They give the mean and the variance by which drift is detected. A predicted class counts as 1
    for its own output and as 0 for the others.
    """
    predictions = kind_of(task).decide(task, outputs)
    if task.kind == "classification":
        counts = np.bincount(predictions, minlength=outputs.shape[1])
        return np.array([counts, counts])
    values = predictions.astype(float).reshape(outputs.shape)
    return np.array([values.sum(axis=0), (values**2).sum(axis=0)])
