"""Multi-label classification: any number of labels for each text or pair.

An example's label is a row with a value for each class: 0, 1, or `UNKNOWN` where nobody has judged
the class. An unknown value is neither trained on nor scored.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.base import Kind, LabelFeature, NewLabels
from tfbert.kinds.f1 import compute_f1, compute_macro_f1
from tfbert.kinds.label_spelling import list_class_names
from tfbert.kinds.label_warnings import LocateRows, list_name_warnings
from tfbert.kinds.labels import (
    LabelError,
    check_class_count,
    find_distinct_classes,
    map_labels_to_ids,
    stratify_by_rarest_class,
)
from tfbert.kinds.multilabel_cells import build_multilabel_reader, decode_row_labels
from tfbert.kinds.reading import Reading
from tfbert.kinds.unknown_classes import add_unknown_classes
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.class_decoder import MultilabelDecoder, list_labels
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.layout import Array
from tfbert.runtime.limits import MAX_LABELS, MAX_ROWS_TIMES_LABELS
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = 2


class Multilabel(MultilabelDecoder, Kind):
    """Multi-label classification, trained with a binary cross-entropy for each label."""

    metrics = {"macro_f1": "macro-F1", "micro_f1": "micro-F1"}
    objectives = ("macro_f1", "micro_f1")
    reading = Reading(
        columns=(("text",), ("label", "labels", "tags")),
        label=build_multilabel_reader,
        unlabelled_hint="For a text with none of the labels, write [], or 0 in a label's column.",
        keys=("label_separator",),
    )
    # A rare label comes up in few steps, so training takes longer.
    epochs = 3.0
    steps_factor = 5.0
    divergence = "binary_kl"
    activation = "sigmoid"

    def fit_task(self, task: Task, cells: Sequence[str]) -> Task:
        if task.label_columns:
            classes = task.label_columns
        else:
            classes = find_distinct_classes(
                name for cell in cells for name in decode_row_labels(cell).present
            )
        check_class_count(task, len(classes), MAX_LABELS, "labels")
        if len(cells) * len(classes) > MAX_ROWS_TIMES_LABELS:
            raise TfbertError(
                f"{len(cells):,} rows times {len(classes):,} labels is more than the limit of "
                f"{MAX_ROWS_TIMES_LABELS:,}. Take fewer rows, or leave out the rarest labels."
            )
        return replace(task, classes=classes)

    def parse_labels(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        decoded_cells = {cell: decode_row_labels(cell) for cell in set(cells)}
        names: list[str] = []
        for decoded in decoded_cells.values():
            names.extend(decoded.present)
            names.extend(decoded.unknown)
        class_ids = map_labels_to_ids(task, names)

        labels = np.zeros((len(cells), len(task.classes)), np.int8)
        for row, cell in enumerate(cells):
            for name in decoded_cells[cell].unknown:
                if class_ids[name] is not None:
                    labels[row, class_ids[name]] = UNKNOWN
            for name in decoded_cells[cell].present:
                if class_ids[name] is None:
                    raise LabelError(
                        row,
                        f"is not among those of the training rows ({listing(task.classes)}). "
                        "Correct it, or train with examples of it",
                        name,
                    )
                labels[row, class_ids[name]] = 1
        return labels

    def parse_new_labels(self, task: Task, cells: Sequence[str]) -> NewLabels:
        names_by_row = [decode_row_labels(cell).present for cell in cells]
        all_names = [name for names in names_by_row for name in names]
        task, unknown_names = add_unknown_classes(task, all_names, threshold=0.5)
        unknown_by_row = {}
        for row, names in enumerate(names_by_row):
            unknown_in_row = unknown_names.intersection(names)
            if unknown_in_row:
                unknown_by_row[row] = sorted(unknown_in_row)
        return NewLabels(task, self.parse_labels(task, cells), unknown_by_row)

    def check_labels(self, task: Task, rows: "pd.DataFrame", where: LocateRows) -> list[str]:
        warnings = list_name_warnings(rows, rows["label"], where, "label")

        used_names = set().union(*rows["label"])
        unused_names = [name for name in task.classes if name not in used_names]
        if unused_names:
            warnings.append(
                f"No row has {listing(map(repr, unused_names))}, so it cannot be learned."
            )

        has_one_label_at_most = rows["label"].map(len).max() < 2
        if has_one_label_at_most and len(task.classes) > 1 and not task.label_columns:
            longest_name = max(task.classes, key=len)
            warnings.append(
                f"No row has two labels. If cells such as {longest_name[:60]!r} hold "
                "several, give --label_separator what stands between them."
            )
        return warnings

    def format_labels(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return list_labels(task.classes, labels == 1)

    def assign_strata(self, labels: np.ndarray) -> np.ndarray:
        return stratify_by_rarest_class(_list_rows_of_each_label(labels), len(labels))

    def group_rows_by_class(self, task: Task, labels: np.ndarray) -> Arrays:
        return dict(zip(task.classes, _list_rows_of_each_label(labels), strict=True))

    def describe(self, task: Task) -> str:
        return f"any of the labels {list_class_names(task.classes)}"

    def get_label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature("label_ids", np.int8, (len(task.classes),))

    def infer_task_from_targets(self, task: Task, targets: np.ndarray) -> Task:
        is_invalid = (targets != 0) & (targets != 1)
        invalid_rows = np.flatnonzero(is_invalid.any(axis=1))
        if len(invalid_rows):
            raise LabelError(int(invalid_rows[0]), "Several ids in a record must each be 0 or 1")
        label_count = targets.shape[1]
        check_class_count(task, label_count, MAX_LABELS, "labels")
        return replace(task, classes=tuple(map(str, range(label_count))))

    def build_head_config(self, task: Task, targets: np.ndarray) -> HeadConfig:
        # Most labels are absent, and a head that starts at even odds would spend its first steps
        # learning that. So it starts at the smoothed share of labels that are present.
        present_count = np.count_nonzero(targets == 1)
        known_count = np.count_nonzero(targets != UNKNOWN)
        share = (present_count + 1) / (known_count + 2)
        return HeadConfig(task.name, len(task.classes), center=float(scipy.special.logit(share)))

    def compute_training_loss(
        self, head: HeadConfig, outputs: Array, targets: Array, ops: Any
    ) -> Array:
        targets = ops.cast(targets, "float32")
        losses = ops.binary_crossentropy(targets, outputs, from_logits=True)  # [records, labels]
        known_losses = ops.where(ops.equal(targets, UNKNOWN), 0.0, losses)
        return ops.sum(known_losses, axis=1)

    def tally(
        self, task: Task, labels: np.ndarray, predictions: np.ndarray
    ) -> "scipy.sparse.csr_array":
        """Returns three blocks with a column for each label: correct, actual and predicted."""
        actual = scipy.sparse.csr_array(labels == 1).astype(float)
        predicted = scipy.sparse.csr_array((predictions == 1) & (labels != UNKNOWN)).astype(float)
        return scipy.sparse.hstack([actual * predicted, actual, predicted], format="csr")

    def compute_metrics(self, sums: np.ndarray) -> Arrays:
        correct, actual, predicted = np.split(sums, 3, axis=1)
        return {
            "macro_f1": compute_macro_f1(correct, actual, predicted),
            "micro_f1": compute_f1(correct.sum(axis=1), actual.sum(axis=1), predicted.sum(axis=1)),
        }

    def compute_losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        losses = np.logaddexp(0, outputs) - labels * outputs  # [examples, labels]
        return losses.sum(axis=1, dtype=np.float64, where=labels != UNKNOWN)

    def compute_errors(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        is_wrong = (labels != predictions) & (labels != UNKNOWN)
        return is_wrong.sum(axis=1, dtype=float)


KIND = Multilabel()


def _list_rows_of_each_label(labels: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(is_present) for is_present in labels.T == 1]
