"""From a model's outputs to its decisions: a class, labels or a number, and whether to abstain.

`ops` is NumPy, `keras.ops` or `OnnxOps`, so that Python and the exported graphs decide alike.
"""

from typing import Any

import numpy as np

from .layout import Array
from .task import Task

_DEFAULT_LABEL_THRESHOLD = 0.5


def choose_classes(task: Task, logits: Array, ops: Any = np) -> Array:
    """Returns the class with the highest probability, once each is divided by any threshold."""
    return ops.argmax(apply_class_thresholds(task, logits), axis=1)


def apply_class_thresholds(task: Task, logits: Array) -> Array:
    """Returns the scores by which a class is chosen: its logit, less the log of any threshold."""
    if not task.thresholds:
        return logits
    return logits - np.log(task.thresholds).astype(np.float32)


def take_confidence(probabilities: Array, class_ids: Array, ops: Any = np) -> Array:
    """Returns the probability of each predicted class, which need not be the likeliest."""
    return ops.take_along_axis(probabilities, class_ids[:, None], axis=1)[:, 0]


def get_label_thresholds(task: Task) -> np.ndarray:
    """Returns the probability from which each label of a multi-label task is predicted."""
    return np.array(task.thresholds or [_DEFAULT_LABEL_THRESHOLD] * len(task.classes))


def clip_to_label_range(task: Task, numbers: Array, ops: Any = np) -> Array:
    """Keeps a regression's predictions within the range of its train labels, if it has one."""
    if not task.label_range:
        return numbers
    lowest, highest = task.label_range
    return ops.clip(numbers, lowest, highest)


def decide_in_graph(task: Task, outputs: Array, ops: Any) -> dict[str, Array]:
    """Returns what an exported graph gives for a task that reads whole texts, by output name.

    `prediction` is a class's index, a mask of the labels, or a number. A classifier with a
    `min_confidence` also has `confidence` and `abstained`.
    """
    if task.kind == "multilabel":
        probabilities = ops.sigmoid(outputs)
        is_predicted = probabilities >= get_label_thresholds(task).astype(np.float32)
        return {"probabilities": probabilities, "prediction": is_predicted}
    if task.kind != "classification":
        return {"prediction": clip_to_label_range(task, outputs[:, 0], ops)}

    probabilities = ops.softmax(outputs)
    class_ids = choose_classes(task, outputs, ops)
    decisions = {"probabilities": probabilities, "prediction": class_ids}
    if task.min_confidence is not None:
        decisions["confidence"] = take_confidence(probabilities, class_ids, ops)
        decisions["abstained"] = decisions["confidence"] < task.min_confidence
    return decisions
