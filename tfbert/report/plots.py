"""The report's plots, each as a data URI."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from tfbert.datasets.tasks import Task
from tfbert.training.history import Point

_COLOURS = {"train": "#8c9bab", "dev": "#1f6fb2", "dev_averaged": "#2f9e6e", "test": "#d1781f"}
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so labels in any script show
    "text.parse_math": False,  # a label may hold a $
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_MOST_NAMED_CLASSES, _MOST_ANNOTATED_CLASSES, _MOST_POINTS = 40, 12, 3000

P = ParamSpec("P")


def as_image(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def image(*args: P.args, **kwargs: P.kwargs) -> str:
        svg = io.BytesIO()
        with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*args, **kwargs).savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return image


@as_image
def curves(
    history: Sequence[Point],
    titles: Mapping[str, str],
    kept_step: int,
    by_task: Mapping[str, str] | None = None,
) -> Figure:
    """A panel of train and dev for each tag in `titles`, and one of all tasks for `by_task`."""
    figure = Figure(figsize=(9.6, 2.7))
    panels = figure.subplots(1, len(titles) + len(by_task or {}), squeeze=False)[0]
    for axes, (name, title) in zip(panels[len(titles) :], (by_task or {}).items(), strict=True):
        for tag in dict.fromkeys(t for p in history for t in p.values if t.endswith(f"/{name}")):
            points = [(p.step, p.values[tag]) for p in history if tag in p.values]
            axes.plot(*zip(*points, strict=True), label=tag.split("/")[0])
        axes.set(title=title, xlabel="step")
        axes.legend()
    for axes, (tag, title) in zip(panels, titles.items(), strict=False):
        for split in ("train", "dev", "dev_averaged"):
            points = [
                (p.step, p.values[tag]) for p in history if p.split == split and tag in p.values
            ]
            if points:
                marker = "o" if split != "train" or len(points) == 1 else ""
                style = {"color": _COLOURS[split], "marker": marker, "markersize": 3}
                axes.plot(*zip(*points, strict=True), label=split.replace("_", ", "), **style)
        axes.axvline(kept_step, color="#444", linestyle=":", linewidth=1, label="kept")
        axes.set(title=title, xlabel="step")
    panels[0].legend()
    return figure


@as_image
def label_histogram(task: Task, labels: Mapping[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(4.7, 3.8))
    axes = figure.subplots()
    present = {split: values for split, values in labels.items() if len(values)}
    axes.hist(
        list(present.values()),
        bins=[edge - 0.5 for edge in range(len(task.classes) + 1)] if task.classes else 10,
        weights=[np.full(len(values), 100 / len(values)) for values in present.values()],
        color=[_COLOURS[split] for split in present],
        label=[f"{split} ({len(values):,})" for split, values in present.items()],
    )
    _name_classes(axes, task, "x")
    axes.set(title="Labels", xlabel=task.label, ylabel="% of the split")
    axes.margins(y=0.25)
    axes.legend(ncols=3, loc="upper center", columnspacing=1, handlelength=1, fontsize=8)
    return figure


@as_image
def confusion(task: Task, labels: np.ndarray, predictions: np.ndarray) -> Figure:
    figure = Figure(figsize=(4.7, 3.8))
    axes = figure.subplots()
    counts = confusion_matrix(labels, predictions, labels=range(len(task.classes)))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, label="share of the true class")
    if len(task.classes) <= _MOST_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    _name_classes(axes, task, "x")
    _name_classes(axes, task, "y")
    axes.set(title="Confusion matrix", xlabel="predicted", ylabel="true")
    return figure


@as_image
def predicted_against_true(labels: np.ndarray, predictions: np.ndarray) -> Figure:
    figure = Figure(figsize=(4.7, 3.8))
    axes = figure.subplots()
    shown = np.random.default_rng(0).permutation(len(labels))[:_MOST_POINTS]
    axes.scatter(labels[shown], predictions[shown], s=9, alpha=0.4, linewidths=0)
    ends = [labels.min(), labels.max()]
    axes.plot(ends, ends, color="#444", linestyle=":", linewidth=1)
    sample = f" ({len(shown):,} at random)" if len(shown) < len(labels) else ""
    axes.set(title=f"Predicted against true{sample}", xlabel="true", ylabel="predicted")
    return figure


def _name_classes(axes: Axes, task: Task, axis: str) -> None:
    if not 0 < len(task.classes) <= _MOST_NAMED_CLASSES:
        return
    names = [name if len(name) <= 18 else f"{name[:17]}…" for name in task.classes]
    if axis == "y":
        axes.set_yticks(range(len(names)), names)
    elif sum(map(len, names)) > 30:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    else:
        axes.set_xticks(range(len(names)), names)
