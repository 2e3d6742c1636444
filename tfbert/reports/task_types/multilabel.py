"""What a report shows of a multi-label task."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tfbert.reports.drawing import BAR_COLOUR, name_ticks
from tfbert.reports.task_types.base import TRAIN_LONGER_ADVICE, TaskView
from tfbert.reports.task_types.class_scores import (
    NamedCounts,
    count_by_class,
    tabulate_class_scores,
)
from tfbert.runtime.activations import sigmoid
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.decisions import get_label_thresholds
from tfbert.runtime.decoder import Columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_DRAWN_LABELS = 40
_GROUP_WIDTH = 0.8  # of one label's bars together


class MultilabelView(TaskView):
    """Shows the scores and the threshold of each label, and the worst false and missed labels."""

    predictions_plot_title = "F1 of each label"

    def list_remarks(self, outputs: np.ndarray) -> list[str]:
        if self._decode(outputs).any():
            return []
        return [f"It gives no label to any text, so {TRAIN_LONGER_ADVICE}."]

    def count_classes(self, labels: np.ndarray, predictions: np.ndarray) -> NamedCounts:
        return NamedCounts(self.task.classes, count_by_class(self.task, labels, predictions))

    def build_score_tables(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        return {"Labels": self._tabulate_labels(labels, outputs)}

    def score_mistakes(self, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        probabilities = sigmoid(outputs)
        is_predicted = self._decode(outputs)
        is_false = is_predicted & (labels == 0)
        is_missed = ~is_predicted & (labels == 1)
        return {
            "Most confident false labels": np.where(is_false, probabilities, 0).max(axis=1),
            "Labels missed by the most": np.where(is_missed, 1 - probabilities, 0).max(axis=1),
        }

    def build_mistake_columns(self, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        return {
            "true": self._join_names(labels),
            "predicted": self._join_names(self._decode(outputs)),
        }

    def draw_labels(self, axes: "Axes", by_split: Mapping[str, np.ndarray]) -> None:
        """Draws the share of rows with each of the first split's commonest labels."""
        first_split = next(iter(by_split.values()))
        label_counts = (first_split == 1).sum(axis=0)
        drawn = np.argsort(-label_counts, kind="stable")[:_MAX_DRAWN_LABELS]

        group_starts = np.arange(len(drawn)) - _GROUP_WIDTH / 2
        bar_width = _GROUP_WIDTH / len(by_split)
        for index, (split, labels) in enumerate(by_split.items()):
            positions = group_starts + bar_width * (index + 0.5)
            percentages = 100 * (labels[:, drawn] == 1).mean(axis=0)
            axes.bar(positions, percentages, bar_width, label=f"{split} ({len(labels):,})")
        name_ticks(axes, "x", [self.task.classes[index] for index in drawn])
        axes.set(ylabel="% of the split's rows")

    def draw_predictions(self, axes: "Axes", labels: np.ndarray, outputs: np.ndarray) -> None:
        """Draws the F1 of the commonest labels."""
        table = self._tabulate_labels(labels, outputs)
        names = table["label"][:_MAX_DRAWN_LABELS]
        axes.bar(range(len(names)), table["F1"][:_MAX_DRAWN_LABELS], color=BAR_COLOUR)
        name_ticks(axes, "x", list(names))
        is_cut = len(names) < len(self.task.classes)
        selection = f"the {len(names)} commonest" if is_cut else "commonest first"
        axes.set(title=f"{self.predictions_plot_title} ({selection})", ylim=(0, 1))

    def _tabulate_labels(self, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        classes = self.task.classes
        counts = count_by_class(self.task, labels, self._decode(outputs))
        table = tabulate_class_scores("label", classes, counts)
        thresholds = dict(zip(classes, get_label_thresholds(self.task).tolist(), strict=True))
        table["threshold"] = [thresholds[name] for name in table["label"]]
        return table

    def _join_names(self, labels: np.ndarray) -> list[str]:
        names_by_row = self.kind.format_labels(self.task, labels)
        return [", ".join(names) or "(none)" for names in names_by_row]
