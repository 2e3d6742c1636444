"""From an output to a number."""

import numpy as np

from tfbert_serving.kinds.decoding import Columns
from tfbert_serving.tasks import Task

merge = None


def decide(task: Task, outputs: np.ndarray) -> np.ndarray:
    return outputs[:, 0]


def answers(task: Task, outputs: np.ndarray) -> Columns:
    return {"prediction": decide(task, outputs).tolist()}
