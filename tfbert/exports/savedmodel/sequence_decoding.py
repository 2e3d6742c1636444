"""Decodes classes, labels and numbers in a SavedModel's graph. `ops` is `keras.ops`."""

from typing import Any

import numpy as np

from tfbert.runtime.decisions import get_label_thresholds
from tfbert.runtime.layout import Array
from tfbert.runtime.task import Task


def build_signature_outputs(task: Task, outputs: Array, ops: Any) -> dict[str, Array]:
    """Decodes a head's outputs in the graph, to `prediction` and any `probabilities`."""
    if task.kind == "classification":
        return _decode_classes(task, outputs, ops)
    if task.kind == "multilabel":
        return _decode_labels(task, outputs, ops)
    return _decode_numbers(task, outputs, ops)


def _decode_classes(task: Task, logits: Array, ops: Any) -> dict[str, Array]:
    names = ops.convert_to_tensor(task.classes, "string")
    log_thresholds = np.log(task.thresholds or 1, dtype=np.float32)
    class_ids = ops.argmax(logits - log_thresholds, axis=1)
    prediction = ops.take(names, class_ids, axis=0)
    return {"probabilities": ops.softmax(logits), "prediction": prediction}


def _decode_labels(task: Task, logits: Array, ops: Any) -> dict[str, Array]:
    """A tensor holds no lists, so `prediction` has a column for each label: its name or a blank."""
    probabilities = ops.sigmoid(logits)
    blank_and_names = ops.convert_to_tensor(("", *task.classes), "string")
    is_predicted = probabilities >= get_label_thresholds(task).astype(np.float32)
    name_indices = ops.arange(1, len(task.classes) + 1, dtype="int32")
    prediction = ops.take(blank_and_names, ops.where(is_predicted, name_indices, 0), axis=0)
    return {"probabilities": probabilities, "prediction": prediction}


def _decode_numbers(task: Task, outputs: Array, ops: Any) -> dict[str, Array]:
    prediction = outputs[:, 0]
    if task.label_range:
        lowest, highest = task.label_range
        prediction = ops.clip(prediction, lowest, highest)
    return {"prediction": prediction}
