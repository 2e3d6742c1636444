"""The table of precision, recall and F1 for each class, label or type of entity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfbert.kinds import kind_of
from tfbert.kinds.f1 import compute_f1
from tfbert.runtime.decoder import Columns
from tfbert.runtime.task import Task


class ClassCounts(NamedTuple):
    """The counts from which each class's precision and recall follow."""

    correct: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        """The F1 of each class."""
        return compute_f1(self.correct, self.actual, self.predicted)


class NamedCounts(NamedTuple):
    """The counts of some classes, labels or types of entity, with their names."""

    names: Sequence[str]
    counts: ClassCounts


def count_by_class(task: Task, labels: np.ndarray, predictions: np.ndarray) -> ClassCounts:
    """Returns the counts of a classification or multi-label task."""
    sums = kind_of(task).tally(task, labels, predictions).sum(axis=0)
    correct, actual, predicted = sums.reshape(3, -1)
    return ClassCounts(correct, actual, predicted)


def tabulate_class_scores(
    heading: str, names: Sequence[str], counts: ClassCounts, order: np.ndarray | None = None
) -> Columns:
    """Returns a table whose first column, `heading`, has the names.

    `order` has the classes' indices, row by row. By default the commonest come first.
    """
    if order is None:
        order = np.argsort(-counts.actual, kind="stable")
    precision = counts.correct / np.maximum(counts.predicted, 1)
    recall = counts.correct / np.maximum(counts.actual, 1)
    return {
        heading: [names[index] for index in order],
        "precision": precision[order].tolist(),
        "recall": recall[order].tolist(),
        "F1": counts.f1[order].tolist(),
        "support": counts.actual[order].astype(int).tolist(),
    }
