"""Metrics, as functions of sums over examples, so that a bootstrap can reweigh them cheaply."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from tfbert.datasets.tasks import Task

Scores = dict[str, float]


def decide(task: Task, outputs: np.ndarray) -> np.ndarray:
    """From a head's outputs to class ids or numbers."""
    return outputs[:, 0] if task.kind == "regression" else outputs.argmax(axis=1)


def probabilities(outputs: np.ndarray) -> np.ndarray:
    return special.softmax(outputs.astype(np.float64), axis=1)


def tally(task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
    """A row for each example, whose column sums determine every metric."""
    if task.kind == "regression":
        # Centred, or the squares of large labels would swamp their variance.
        center = labels.mean(dtype=np.float64)
        x, y = labels - center, predictions - center
        return sparse.csr_array(np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1))
    one_hot = sparse.eye_array(len(task.classes), format="csr")
    actual, predicted = one_hot[labels], one_hot[predictions]
    return sparse.hstack([actual * predicted, actual, predicted], format="csr")


def from_sums(task: Task, sums: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric for each row of summed tallies."""
    if task.kind == "regression":
        _, x, y, xx, yy, xy = (sums / sums[:, :1]).T
        variances = np.stack([xx - x * x, yy - y * y])
        # A constant has no correlation. It counts as 0.
        varies = (variances > 1e-12 * np.stack([xx, yy])).all(axis=0)
        spread = np.sqrt(np.where(varies, variances.prod(axis=0), 1))
        pearson = np.where(varies, np.clip((xy - x * y) / spread, -1, 1), 0)
        return {"pearson": pearson, "rmse": np.sqrt(np.maximum(xx + yy - 2 * xy, 0))}
    correct, actual, predicted = np.split(sums, 3, axis=1)
    # As in scikit-learn, a class that is neither present nor predicted does not count.
    f1 = 2 * correct / np.maximum(actual + predicted, 1)
    return {
        "accuracy": correct.sum(axis=1) / actual.sum(axis=1),
        "macro_f1": f1.sum(axis=1) / np.count_nonzero(actual + predicted, axis=1),
    }


def score(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Scores:
    """A head's metrics, and its plain loss: cross-entropy or squared error."""
    sums = tally(task, labels, decide(task, outputs)).sum(axis=0)[None]
    scores = {name: float(values[0]) for name, values in from_sums(task, sums).items()}
    if task.kind == "regression":
        return scores | {"loss": scores["rmse"] ** 2}
    log_probabilities = special.log_softmax(outputs.astype(np.float64), axis=1)
    return scores | {"loss": float(-log_probabilities[np.arange(len(labels)), labels].mean())}


def overall(tasks: Sequence[Task], scores: Mapping[str, Scores]) -> float:
    """The mean of the scored tasks' own metrics."""
    values = [
        as_share(task, scores[task.name][task.metric]) for task in tasks if task.name in scores
    ]
    return float(np.mean(values))


def as_share(task: Task, value: Any) -> Any:
    """The task's metric on a scale of 0 to 1: a correlation r counts as (r + 1) / 2."""
    return (value + 1) / 2 if task.metric == "pearson" else value


def with_overall(tasks: Sequence[Task], scores: Mapping[str, Scores]) -> dict[str, Any]:
    """One split's entry in metrics.json. It is empty where nothing was scored."""
    return {**scores, "overall": overall(tasks, scores)} if scores else {}
