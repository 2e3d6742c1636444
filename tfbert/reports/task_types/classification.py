"""What a report shows of a classification task."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tfbert.kinds.label_spelling import are_numbers, parse_number
from tfbert.reports.drawing import MAX_ANNOTATED_CLASSES, Confusion, draw_class_shares
from tfbert.reports.task_types.base import TRAIN_LONGER_ADVICE, Remedy, TaskView
from tfbert.reports.task_types.class_scores import (
    NamedCounts,
    count_by_class,
    tabulate_class_scores,
)
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.decoder import Columns
from tfbert.runtime.probabilities import compute_confidence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CONFUSED_PAIRS = 10
_MIN_ROWS_TO_SEEM_CONSTANT = 10
# From this share of the train rows in one class, a constant model is put down to class imbalance.
_MIN_DOMINANT_SHARE = 2 / 3


class ClassificationView(TaskView):
    """Shows the scores of each class, the confusion matrix and the most confident mistakes."""

    predictions_plot_title = "Confusion matrix"

    def list_remarks(self, outputs: np.ndarray) -> list[str]:
        predicted_classes = self._name_classes(np.unique(self._decode(outputs)))
        if len(predicted_classes) > 1 or len(outputs) == 1:
            return []
        return [f"It predicts {predicted_classes[0]!r} for every row."]

    def find_remedy(self, labels: Arrays, outputs: np.ndarray) -> Remedy | None:
        """Explains why the model predicts only one class, if it does."""
        predicted_ids = np.unique(self._decode(outputs))
        if len(predicted_ids) > 1 or len(outputs) < _MIN_ROWS_TO_SEEM_CONSTANT:
            return None
        [class_id] = predicted_ids
        share = np.mean(labels["train"] == class_id)
        if share < _MIN_DOMINANT_SHARE or self.task.class_weights == "balanced":
            return Remedy(f"the model has learned nothing, so {TRAIN_LONGER_ADVICE}.", flags={})
        reason = (
            f"the class {self.task.classes[class_id]!r} has {share:.0%} of the train rows, so the "
            "model loses little by never predicting another. Class weights make the rare classes "
            "count as much:"
        )
        return Remedy(reason, flags={"class_weights": "balanced"})

    def count_classes(self, labels: np.ndarray, predictions: np.ndarray) -> NamedCounts:
        return NamedCounts(self.task.classes, count_by_class(self.task, labels, predictions))

    def build_score_tables(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        classes = self.task.classes
        predictions = self._decode(outputs)
        counts = count_by_class(self.task, labels, predictions)
        if len(classes) <= MAX_ANNOTATED_CLASSES:
            order = np.arange(len(classes))
            return {"Classes": tabulate_class_scores("class", classes, counts, order)}

        # Classes without rows come last. The others go by their F1, and then by their size.
        order = np.lexsort((-counts.actual, counts.f1, counts.actual == 0))
        return {
            "Classes, the worst first": tabulate_class_scores("class", classes, counts, order),
            "Most confused pairs": self._tabulate_confused_pairs(labels, predictions),
        }

    def score_mistakes(self, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        classes = self.task.classes
        predictions = self._decode(outputs)
        confidence = np.where(labels != predictions, compute_confidence(self.task, outputs), 0)
        if len(classes) == 2:
            false_positives = np.where(predictions == 1, confidence, 0)
            false_negatives = np.where(predictions == 0, confidence, 0)
            return {
                f"Most confident false positives (wrongly “{classes[1]}”)": false_positives,
                f"Most confident false negatives (wrongly “{classes[0]}”)": false_negatives,
            }

        mistakes = {"Most confident mistakes": confidence}
        if are_numbers(classes):
            values = [parse_number(name) or 0 for name in classes]
            ranks = np.argsort(np.argsort(values))
            distances = abs(ranks[labels] - ranks[predictions])
            mistakes["Furthest from the truth"] = distances + confidence / 2  # which breaks ties
        return mistakes

    def build_mistake_columns(self, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        return {
            "true": self._name_classes(labels),
            "predicted": self._name_classes(self._decode(outputs)),
            "probability": compute_confidence(self.task, outputs).tolist(),
        }

    def build_confusion(self, labels: np.ndarray, outputs: np.ndarray) -> Confusion:
        return Confusion(self.task.classes, labels, self._decode(outputs))

    def draw_labels(self, axes: "Axes", by_split: Mapping[str, np.ndarray]) -> None:
        draw_class_shares(axes, self.task.classes, by_split)

    def _tabulate_confused_pairs(self, labels: np.ndarray, predictions: np.ndarray) -> Columns:
        mistakes = np.c_[labels, predictions][labels != predictions]
        pairs, counts = np.unique(mistakes, axis=0, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MAX_CONFUSED_PAIRS]
        return {
            "true": self._name_classes(pairs[commonest, 0]),
            "predicted": self._name_classes(pairs[commonest, 1]),
            "rows": counts[commonest].tolist(),
        }

    def _name_classes(self, class_ids: np.ndarray) -> list[str]:
        return self.kind.format_labels(self.task, class_ids).tolist()
