"""The report's plots: how common each class is, and the confusion matrix."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tfbert.kinds.classification.decoding import decide
from tfbert.kinds.plots import histogram, name_ticks
from tfbert.tasks import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ANSWERS_PLOT = "Confusion matrix"
MOST_ANNOTATED_CLASSES, _MOST_DRAWN_CLASSES = 12, 200


def draw_labels(axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
    drawn, places = _drawn(task, by_split["train"])
    shown = {split: places[labels] for split, labels in by_split.items()}
    histogram(axes, shown, [edge - 0.5 for edge in range(len(drawn) + 1)])
    name_ticks(axes, "x", drawn)
    if len(drawn) < len(task.classes):
        axes.set(xlabel=f"the {len(drawn)} commonest of {len(task.classes):,} classes")


def draw_answers(axes: "Axes", task: Task, labels: np.ndarray, outputs: np.ndarray) -> None:
    drawn, places = _drawn(task, labels)
    counts = np.zeros((len(drawn) + 1,) * 2, int)
    np.add.at(counts, (places[labels], places[decide(task, outputs)]), 1)
    shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[:-1, :-1]
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.figure.colorbar(image, label="share of the true class")
    if len(task.classes) <= MOST_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts[:-1, :-1]):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    name_ticks(axes, "x", drawn)
    name_ticks(axes, "y", drawn)
    some = f" (the {len(drawn)} commonest classes)" if len(drawn) < len(task.classes) else ""
    axes.set(title=f"{ANSWERS_PLOT}{some}", xlabel="predicted", ylabel="true")


def _drawn(task: Task, labels: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The commonest classes, in their own order, and each class's place among them or past them."""
    counts = np.bincount(labels, minlength=len(task.classes))
    ids = np.sort(np.argsort(-counts, kind="stable")[:_MOST_DRAWN_CLASSES])
    places = np.full(len(task.classes), len(ids))
    places[ids] = range(len(ids))
    return [task.classes[n] for n in ids], places
