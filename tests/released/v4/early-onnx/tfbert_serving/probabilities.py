"""The class probabilities of classification and multi-label tasks."""

import numpy as np

from .activations import sigmoid, softmax
from .decisions import choose_classes, take_confidence
from .task import Task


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
    predictions = choose_classes(task, outputs)
    return take_confidence(softmax(outputs), predictions)
