"""Classification: one class for each text or pair. A label is an index into the task's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.base import Kind, LabelFeature, NewLabels
from tfbert.kinds.f1 import compute_macro_f1
from tfbert.kinds.label_spelling import list_class_names
from tfbert.kinds.label_warnings import LocateRows, list_class_warnings
from tfbert.kinds.labels import (
    LabelError,
    check_class_count,
    find_distinct_classes,
    map_labels_to_ids,
)
from tfbert.kinds.unknown_classes import add_unknown_classes
from tfbert.runtime.activations import log_softmax
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.class_decoder import ClassDecoder
from tfbert.runtime.errors import listing
from tfbert.runtime.layout import Array
from tfbert.runtime.limits import MAX_CLASSES
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task

if TYPE_CHECKING:
    import pandas as pd


class Classification(ClassDecoder, Kind):
    """Single-label classification, trained with softmax cross-entropy."""

    metrics = {"accuracy": "accuracy", "macro_f1": "macro-F1"}
    objectives = ("accuracy", "macro_f1")
    divergence = ""  # the task's `smart_divergence` decides
    activation = "softmax"

    def find_key_problem(self, keys: Mapping[str, Any]) -> str | None:
        return None  # classification has class weights, and every divergence

    def fit_task(self, task: Task, cells: Sequence[str]) -> Task:
        classes = find_distinct_classes(cells)
        check_class_count(task, len(classes), MAX_CLASSES, "classes")
        return replace(task, classes=classes)

    def parse_labels(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        class_ids = map_labels_to_ids(task, cells)
        labels = [class_ids[cell] for cell in cells]
        if None in labels:
            raise LabelError(
                labels.index(None),
                f"is not among those of the training rows ({listing(task.classes)}). "
                "Correct it, train with examples of it, or name it with --missing_label",
            )
        return np.array(labels, np.int64)

    def parse_new_labels(self, task: Task, cells: Sequence[str]) -> NewLabels:
        task, unknown_names = add_unknown_classes(task, cells, threshold=1)
        labels = self.parse_labels(task, cells)
        unknown_by_row = {}
        for row, cell in enumerate(cells):
            if cell in unknown_names:
                unknown_by_row[row] = [task.classes[labels[row]]]
        return NewLabels(task, labels, unknown_by_row)

    def check_labels(self, task: Task, rows: "pd.DataFrame", where: LocateRows) -> list[str]:
        return list_class_warnings(task, rows, where)

    def format_labels(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return np.array(task.classes, object)[labels]

    def get_class_ids(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def group_rows_by_class(self, task: Task, labels: np.ndarray) -> Arrays:
        return {
            task.classes[class_id]: np.flatnonzero(labels == class_id)
            for class_id in np.unique(labels)
        }

    def describe(self, task: Task) -> str:
        return f"classes {list_class_names(task.classes)}"

    def get_label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature("label_ids", np.int32)

    def infer_task_from_targets(self, task: Task, targets: np.ndarray) -> Task:
        if targets.min() < 0:
            raise LabelError(int(targets.argmin()), "Label ids start at 0")
        class_count = int(targets.max()) + 1
        check_class_count(task, class_count, MAX_CLASSES, "classes")
        return replace(task, classes=tuple(map(str, range(class_count))))

    def compute_training_loss(
        self, head: HeadConfig, outputs: Array, targets: Array, ops: Any
    ) -> Array:
        return ops.sparse_categorical_crossentropy(targets, outputs, from_logits=True)

    def compute_soft_loss(self, head: HeadConfig, outputs: Array, soft: Array, ops: Any) -> Array:
        return -ops.sum(soft * ops.log_softmax(outputs), axis=1)

    def tally(
        self, task: Task, labels: np.ndarray, predictions: np.ndarray
    ) -> "scipy.sparse.csr_array":
        """Returns three blocks with a column for each class: correct, actual and predicted."""
        one_hot = scipy.sparse.eye_array(len(task.classes), format="csr")
        actual = one_hot[labels]
        predicted = one_hot[predictions]
        return scipy.sparse.hstack([actual * predicted, actual, predicted], format="csr")

    def compute_metrics(self, sums: np.ndarray) -> Arrays:
        correct, actual, predicted = np.split(sums, 3, axis=1)
        return {
            "accuracy": correct.sum(axis=1) / actual.sum(axis=1),
            "macro_f1": compute_macro_f1(correct, actual, predicted),
        }

    def compute_losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        log_probabilities = log_softmax(outputs.astype(np.float64), axis=1)
        return -log_probabilities[np.arange(len(labels)), labels]

    def compute_errors(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (labels != predictions).astype(float)


KIND = Classification()
