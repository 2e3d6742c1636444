"""Makes room for classes that a table has and a trained model lacks, so that they can be scored."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfbert.kinds.labels import check_class_count, find_distinct_classes, map_labels_to_ids
from tfbert.runtime.task import Task

_MAX_UNKNOWN_CLASSES = 1000


class ExtendedTask(NamedTuple):
    """A task with more classes than its model has outputs."""

    task: Task  # the added classes come last
    unknown_names: set[str]  # the added classes, in every spelling that was given


def add_unknown_classes(task: Task, names: Collection[str], threshold: float) -> ExtendedTask:
    """Appends those of `names` that the task lacks to its classes.

    If the task has thresholds, each added class gets `threshold`.
    """
    indices = map_labels_to_ids(task, names)
    unknown_names = {name for name, index in indices.items() if index is None}
    new_classes = find_distinct_classes(name for name in names if name in unknown_names)
    noun = "classes that the model does not know"
    check_class_count(task, len(new_classes), _MAX_UNKNOWN_CLASSES, noun)

    thresholds: tuple[float, ...] = ()
    if task.thresholds:
        thresholds = tuple(task.thresholds) + (threshold,) * len(new_classes)
    extended = replace(task, classes=task.classes + new_classes, thresholds=thresholds)
    return ExtendedTask(extended, unknown_names)


def pad_unknown_classes(task: Task, values: np.ndarray, filler: float) -> np.ndarray:
    """Returns outputs or predictions with a column of `filler` for each class that was added."""
    if values.ndim != 2:
        return values
    missing_columns = len(task.classes) - values.shape[1]
    if missing_columns <= 0:
        return values
    return np.pad(values, [(0, 0), (0, missing_columns)], constant_values=filler)
