"""Class probabilities of classification and multi-label tasks, and labels in the same shape."""

import numpy as np

from tfbert.kinds import kind_of
from tfbert.kinds.multilabel import UNKNOWN
from tfbert.runtime.activations import sigmoid, softmax
from tfbert.runtime.decisions import take_confidence
from tfbert.runtime.task import Task


def has_class_probabilities(task: Task) -> bool:
    """Returns whether the task gives each example a probability for each class."""
    return task.kind in ("classification", "multilabel")


def compute_probabilities(task: Task, outputs: np.ndarray) -> np.ndarray:
    """Returns the probabilities, of shape [examples, classes], of a task that has them."""
    if task.kind == "multilabel":
        return sigmoid(outputs)
    return softmax(outputs)


def compute_confidence(task: Task, outputs: np.ndarray) -> np.ndarray:
    """Returns the probability of each predicted class of a classification task.

    With thresholds, the predicted class need not be the likeliest.
    """
    predictions = kind_of(task).decide(task, outputs)
    return take_confidence(softmax(outputs), predictions)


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
