"""Labels in the shape of the class probabilities that `runtime/probabilities.py` computes."""

import numpy as np

from tfbert.kinds.multilabel import UNKNOWN
from tfbert.runtime.task import Task


def expand_labels(task: Task, labels: np.ndarray) -> np.ndarray:
    """Returns class ids as one-hot rows, and the labels of other task types unchanged."""
    if task.kind == "classification":
        return labels[:, None] == np.arange(len(task.classes))
    return labels


def mark_known_labels(task: Task, labels: np.ndarray) -> np.ndarray:
    """Marks the values of `expand_labels` that are known. Only a multi-label task has gaps."""
    if task.kind == "multilabel":
        return labels != UNKNOWN
    return np.ones(expand_labels(task, labels).shape, bool)
