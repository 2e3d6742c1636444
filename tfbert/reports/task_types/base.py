"""The base class of the views, whose defaults suit any task with numbers as its labels."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfbert.kinds import kind_of
from tfbert.reports.drawing import Confusion, draw_confusion_matrix, draw_histogram, draw_scatter
from tfbert.reports.marked_text import MarkedText
from tfbert.reports.task_types.class_scores import NamedCounts
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.decoder import Columns
from tfbert.runtime.task import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TRAIN_LONGER_ADVICE = "try more steps or another --learning_rate"


class Remedy(NamedTuple):
    """Why a task's labels keep its model from learning, and what to do about it."""

    reason: str
    flags: dict[str, Any]  # to train with; none if the table must be corrected


class TaskView:
    """Presents one task's labels, predictions and mistakes, as sentences, tables and plots."""

    predictions_plot_title = "Predicted against true"

    def __init__(self, task: Task) -> None:
        self.task = task
        self.kind = kind_of(task)

    def list_remarks(self, outputs: np.ndarray) -> list[str]:
        """Returns sentences for the verdict, such as that the predictions are all the same."""
        return []

    def find_remedy(self, labels: Arrays, outputs: np.ndarray) -> Remedy | None:
        """Looks for a fault in the `labels` of all splits, given the outputs on held-out rows."""
        return None

    def describe_shift(self, output: int, now: float, before: float) -> str:
        """Returns a phrase on how the mean prediction of one output differs from that on dev."""
        if not self.task.classes:
            return f"their mean is {now:.4g}, and was {before:.4g} on dev"
        name = self.task.classes[output]
        return f"{now:.0%} of the rows get {name!r}, and {before:.0%} of dev did"

    def count_classes(self, labels: np.ndarray, predictions: np.ndarray) -> NamedCounts | None:
        """Returns the counts behind each class's scores, or None if the task has no classes."""
        return None

    def build_score_tables(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        """Returns tables that break the scores down, such as by class, under their titles."""
        return {}

    def score_mistakes(self, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        """Returns how bad each example is for each list of mistakes, under the list's title.

        An example with 0 does not belong in that list.
        """
        return {"Furthest from the truth": self.kind.compute_losses(self.task, labels, outputs)}

    def build_mistake_columns(self, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        """Returns the columns that a list of mistakes has beside the texts."""
        return {}

    def mark_texts(
        self, texts: Sequence[str], label: Any, output: Any
    ) -> Sequence[str | MarkedText]:
        """Returns one example's texts as a list of mistakes shows them, with any highlights."""
        return texts

    def build_confusion(self, labels: np.ndarray, outputs: np.ndarray) -> Confusion | None:
        """Returns what a confusion matrix counts, or None if the task has no such matrix."""
        return None

    def draw_labels(self, axes: "Axes", by_split: Mapping[str, np.ndarray]) -> None:
        """Draws how the labels are distributed in each split. Of several numbers, the first."""
        values_by_split = {
            split: labels if labels.ndim == 1 else labels[:, 0]
            for split, labels in by_split.items()
        }
        draw_histogram(axes, values_by_split, bins=10)

    def draw_predictions(self, axes: "Axes", labels: np.ndarray, outputs: np.ndarray) -> None:
        """Draws the predictions against the labels: as a confusion matrix, or else as points."""
        confusion = self.build_confusion(labels, outputs)
        if confusion is not None:
            draw_confusion_matrix(axes, confusion)
        else:
            draw_scatter(axes, self.predictions_plot_title, labels, self._decode(outputs))

    def _decode(self, outputs: np.ndarray) -> np.ndarray:
        """Returns the predictions."""
        return self.kind.decide(self.task, outputs)
