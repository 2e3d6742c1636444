"""Finds likely label errors: the rows whose label a model confidently contradicts."""

import numpy as np

from tfbert.runtime.decoding import softmax
from tfbert.runtime.task import Task


def score_label_errors(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns how strongly the model contradicts each label. At 0, it does not.

    The score is the log odds of the likeliest class against the label, where that class has a
    probability over a half. Only classification has such scores, so other tasks get zeros.
    """
    if task.kind != "classification":
        return np.zeros(len(labels))
    log_odds = outputs.max(axis=1) - outputs[np.arange(len(labels)), labels]
    is_confident = softmax(outputs).max(axis=1) > 0.5
    return np.where(is_confident, log_odds, 0)
