"""From logits to a class and its probabilities."""

import numpy as np

from tfbert.kinds.decoding import Columns, class_values, log_softmax, probability_columns
from tfbert.tasks import Task

merge = None


def decide(task: Task, outputs: np.ndarray) -> np.ndarray:
    """The class with the highest probability, once each is divided by any threshold."""
    return (outputs - np.log(task.thresholds) if task.thresholds else outputs).argmax(axis=1)


def probabilities(outputs: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(outputs.astype(np.float64), axis=1))


def answers(task: Task, outputs: np.ndarray) -> Columns:
    values = class_values(task)
    names = [values[index] for index in decide(task, outputs)]
    return {"prediction": names, **probability_columns(task, probabilities(outputs))}
