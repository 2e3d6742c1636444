"""From logits to the labels that reach their thresholds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbert_serving.kinds.decoding import Columns, class_values, probability_columns
from tfbert_serving.tables.arrays import objects
from tfbert_serving.tasks import Task

merge = None


def thresholds(task: Task) -> np.ndarray:
    return np.array(task.thresholds or [0.5] * len(task.classes))


def chances(outputs: np.ndarray) -> np.ndarray:
    """The sigmoid, in a form that cannot overflow."""
    return np.exp(-np.logaddexp(0, -outputs.astype(np.float64)))


def decide(task: Task, outputs: np.ndarray) -> np.ndarray:
    return chances(outputs) >= thresholds(task)


def listed(values: Sequence[Any], labels: np.ndarray) -> np.ndarray:
    return objects([values[index] for index in row.nonzero()[0]] for row in labels)


def answers(task: Task, outputs: np.ndarray) -> Columns:
    names = listed(class_values(task), decide(task, outputs)).tolist()
    return {"prediction": names, **probability_columns(task, chances(outputs))}
