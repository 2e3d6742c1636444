"""The report's plots, each as a data URI, all in one style."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfbert.kinds.confidence_intervals import BoundedScore
from tfbert.models.run.comparison import System
from tfbert.models.run.results import Point
from tfbert.reports.findings import CONFIDENCE_THRESHOLDS, NEW, confidence_bins
from tfbert.reports.task_types import view_of
from tfbert.runtime.task import Task

_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so labels in any script show
    "text.parse_math": False,  # a label may hold a $
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}

P = ParamSpec("P")

_COLOURS = {
    "train": "#8c9bab",
    "dev": "#1f6fb2",
    "dev_averaged": "#2f9e6e",
    "test": "#d1781f",
    NEW: "#d1781f",
}
_HALF_PAGE = (4.7, 3.8)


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
def curves_plot(
    history: Sequence[Point],
    titles: Mapping[str, str],
    kept_step: int,
    by_task: dict[str, str] | None,
) -> Figure:
    """A panel of train and dev for each tag in `titles`, and one of all tasks for `by_task`."""
    figure = Figure(figsize=(9.6, 2.9))
    panels = figure.subplots(1, len(titles) + len(by_task or {}), squeeze=False)[0]
    for axes, (name, title) in zip(panels[len(titles) :], (by_task or {}).items(), strict=True):
        for tag in dict.fromkeys(t for p in history for t in p.values if t.endswith(f"/{name}")):
            points = [(p.step, p.values[tag]) for p in history if tag in p.values]
            axes.plot(*zip(*points, strict=True), label=tag.split("/")[0])
        axes.set(title=title, xlabel="step")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
    for axes, (tag, title) in zip(panels, titles.items(), strict=False):
        for split in ("train", "dev", "dev_averaged"):
            has_tag = (point for point in history if point.split == split and tag in point.values)
            points = [(point.step, point.values[tag]) for point in has_tag]
            if points:
                marker = "o" if split != "train" or len(points) == 1 else ""
                style = {"color": _COLOURS[split], "marker": marker, "markersize": 3}
                axes.plot(*zip(*points, strict=True), label=split.replace("_", ", "), **style)
        axes.axvline(kept_step, color="#444", linestyle=":", linewidth=1, label="kept")
        axes.set(title=title, xlabel="step")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


@as_image
def labels_plot(task: Task, by_split: Mapping[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=_HALF_PAGE)
    axes = figure.subplots()
    axes.set_prop_cycle(color=[_COLOURS[split] for split in by_split])
    is_named = not task.label_columns and task.label != Task.label
    axes.set(title="Labels", xlabel=task.label if is_named else "")
    view_of(task).draw_labels(axes, by_split)
    figure.legend(ncols=3, loc="outside lower center", columnspacing=1, handlelength=1)
    return figure


@as_image
def answers_plot(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Figure:
    figure = Figure(figsize=_HALF_PAGE)
    view_of(task).draw_predictions(figure.subplots(), labels, outputs)
    return figure


@as_image
def confidence_plot(probabilities: np.ndarray, correct: np.ndarray) -> Figure:
    figure = Figure(figsize=(9.6, 3.2))
    left, right = figure.subplots(1, 2)
    _draw_coverage(left, probabilities, correct)
    _draw_reliability(right, probabilities, correct)
    return figure


@as_image
def speed_plot(systems: Sequence[System], metric: str, title: str) -> Figure:
    figure = Figure(figsize=(9.6, 3.2))
    axes = figure.subplots()
    for each in systems:
        score = each.scores[metric]
        name = each.name if len(each.name) <= 45 else f"{each.name[:9]}…{each.name[-35:]}"
        if each.texts_a_second is None or each.size is None:
            axes.axhline(score.value, color=_COLOURS["train"], linestyle=":", label=name)
            continue
        bars = [[max(score.value - score.low, 0)], [max(score.high - score.value, 0)]]
        label = f"{name} ({each.size / 1e6:,.1f} MB)"
        axes.errorbar(each.texts_a_second, score.value, bars, fmt="o", capsize=3, label=label)
    axes.set(xscale="log", xlabel="texts a second", ylabel=title, title="Score against speed")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    figure.legend(loc="outside right center")
    return figure


@as_image
def time_plot(
    starts: Sequence[Any],
    scores: Mapping[str, Sequence[BoundedScore]],
    sizes: Sequence[int],
    title: str,
) -> Figure:
    """For each run, its score in each period, which starts then and has so many rows."""
    figure = Figure(figsize=(9.6, 3.6))
    axes, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    for name, each in scores.items():
        value, low, high = np.array([(e.value, e.low, e.high) for e in each]).T
        [line] = axes.plot(starts, value, marker="o", markersize=3, label=name[-45:])
        axes.fill_between(starts, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(ylabel=title)
    figure.legend(loc="outside upper center", ncols=min(len(scores), 3))
    below.vlines(starts, 0, sizes, color=_COLOURS["train"], linewidth=6)
    below.set(ylabel="rows", ylim=(0, None))
    below.xaxis.set_major_formatter(dates.ConciseDateFormatter(below.xaxis.get_major_locator()))
    return figure


def _draw_coverage(axes: Axes, confidence: np.ndarray, correct: np.ndarray) -> None:
    order = np.argsort(-confidence, kind="stable")
    answered = np.arange(1, len(order) + 1)
    shares, accuracy = 100 * answered / len(order), np.cumsum(correct[order]) / answered
    shown = np.unique(np.linspace(len(order) // 50, len(order) - 1, 200).astype(int))
    axes.plot(shares[shown], accuracy[shown], color="#1f6fb2")
    for threshold in CONFIDENCE_THRESHOLDS[:-1]:
        if (last := int((confidence >= threshold).sum()) - 1) >= shown[0]:
            axes.plot(shares[last], accuracy[last], "o", color="#1f6fb2", markersize=4)
            place = shares[last], accuracy[last]
            axes.annotate(f"{threshold:g}", place, (4, 4), textcoords="offset points")
    axes.set(title="Accuracy by threshold", xlabel="% answered", ylabel="accuracy", xlim=(0, 106))


def _draw_reliability(axes: Axes, confidence: np.ndarray, correct: np.ndarray) -> None:
    counts, stated, found = confidence_bins(confidence, correct)
    axes.plot([0, 1], [0, 1], color="#444", linestyle=":", linewidth=1)
    axes.scatter(stated, found, 10 + 300 * counts / counts.sum(), color="#1f6fb2", clip_on=False)
    axes.set(title="Reliability (a dot's area is its rows)", xlabel="confidence", ylabel="accuracy")
    axes.set(xlim=(0, 1), ylim=(0, 1))
