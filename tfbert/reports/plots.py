"""The report's plots, all in one style. Each `plot_` function returns an image's data URI."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfbert.kinds.abstention import Confidences, score_abstention
from tfbert.kinds.confidence_intervals import BoundedScore
from tfbert.models.run.comparison import System
from tfbert.models.run.results import Point
from tfbert.reports.confidence import CONFIDENCE_THRESHOLDS, bin_by_confidence
from tfbert.reports.findings import NEW_ROWS
from tfbert.reports.task_types import view_of
from tfbert.runtime.task import Task

Parameters = ParamSpec("Parameters")

_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so labels in any script show
    "text.parse_math": False,  # a label may hold a $
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
BLUE = "#1f6fb2"
GREY = "#8c9bab"
_ORANGE = "#d1781f"
_SPLIT_COLOURS = {
    "train": GREY,
    "dev": BLUE,
    "dev_averaged": "#2f9e6e",
    "test": _ORANGE,
    NEW_ROWS: _ORANGE,
}
_GUIDE_LINE: dict[str, Any] = {"color": "#444", "linestyle": ":", "linewidth": 1}

# In inches.
PAGE_WIDTH = 9.6
_HALF_PAGE_SIZE = (4.7, 3.8)

_MAX_NAME_CHARACTERS = 45
_MAX_COVERAGE_POINTS = 200
_MIN_DRAWN_COVERAGE = 0.1
_MARKED_THRESHOLDS = CONFIDENCE_THRESHOLDS[:-1]


class _CoveragePoint(NamedTuple):
    """Where a threshold lies on the curve of precision against coverage."""

    threshold: float
    coverage: float  # in percent
    precision: BoundedScore


def as_image(draw: Callable[Parameters, Figure]) -> Callable[Parameters, str]:
    """Makes a function draw its figure in the reports' style, and return it as an SVG data URI."""

    @wraps(draw)
    def draw_and_encode(*args: Parameters.args, **kwargs: Parameters.kwargs) -> str:
        svg = io.BytesIO()
        with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = draw(*args, **kwargs)
            figure.savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return draw_and_encode


@as_image
def plot_curves(
    history: Sequence[Point],
    titles: Mapping[str, str],
    *,
    kept_step: int,
    term_titles: Mapping[str, str],
) -> Figure:
    """Draws train and dev for each tag in `titles`, and all tasks for each term of the loss."""
    figure = Figure(figsize=(PAGE_WIDTH, 2.9))
    [panels] = figure.subplots(1, len(titles) + len(term_titles), squeeze=False)
    tag_panels = panels[: len(titles)]
    term_panels = panels[len(titles) :]
    for axes, (term, title) in zip(term_panels, term_titles.items(), strict=True):
        _draw_term_by_task(axes, history, term)
        axes.set(title=title, xlabel="step")
    for axes, (tag, title) in zip(tag_panels, titles.items(), strict=True):
        _draw_tag_by_split(axes, history, tag)
        axes.axvline(kept_step, label="kept", **_GUIDE_LINE)
        axes.set(title=title, xlabel="step")
    handles, names = panels[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=4)
    return figure


def _draw_term_by_task(axes: Axes, history: Sequence[Point], term: str) -> None:
    all_tags = dict.fromkeys(tag for point in history for tag in point.values)
    for tag in all_tags:
        if not tag.endswith(f"/{term}"):
            continue
        points = [point for point in history if tag in point.values]
        steps = [point.step for point in points]
        values = [point.values[tag] for point in points]
        axes.plot(steps, values, label=tag.partition("/")[0])
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)


def _draw_tag_by_split(axes: Axes, history: Sequence[Point], tag: str) -> None:
    for split in ("train", "dev", "dev_averaged"):
        points = [point for point in history if point.split == split and tag in point.values]
        if not points:
            continue
        has_markers = split != "train" or len(points) == 1
        axes.plot(
            [point.step for point in points],
            [point.values[tag] for point in points],
            label=split.replace("_", ", "),
            color=_SPLIT_COLOURS[split],
            marker="o" if has_markers else "",
            markersize=3,
        )


@as_image
def plot_labels(task: Task, labels_by_split: Mapping[str, np.ndarray]) -> Figure:
    """Draws how the labels are distributed in each split."""
    figure = Figure(figsize=_HALF_PAGE_SIZE)
    axes = figure.subplots()
    axes.set_prop_cycle(color=[_SPLIT_COLOURS[split] for split in labels_by_split])
    has_named_column = not task.label_columns and task.label != Task.label
    axes.set(title="Labels", xlabel=task.label if has_named_column else "")
    view_of(task).draw_labels(axes, labels_by_split)
    figure.legend(ncols=3, loc="outside lower center", columnspacing=1, handlelength=1)
    return figure


@as_image
def plot_predictions(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Figure:
    """Draws the predictions against the labels, as suits the task type."""
    figure = Figure(figsize=_HALF_PAGE_SIZE)
    view_of(task).draw_predictions(figure.subplots(), labels, outputs)
    return figure


@as_image
def plot_confidence(confidences: Confidences, min_confidence: float | None) -> Figure:
    """Draws precision against coverage, with any threshold, and the reliability diagram."""
    figure = Figure(figsize=(PAGE_WIDTH, 3.2))
    left, right = figure.subplots(1, 2)
    _draw_coverage(left, confidences, min_confidence)
    _draw_reliability(right, confidences)
    return figure


def _draw_coverage(axes: Axes, confidences: Confidences, min_confidence: float | None) -> None:
    """Draws the precision, with its confidence interval, as the threshold falls."""
    # On fewer rows, the precision is mostly noise, and its interval would squash the curve.
    shares = np.linspace(_MIN_DRAWN_COVERAGE, 1, _MAX_COVERAGE_POINTS)
    thresholds = np.unique(np.quantile(confidences.confidence, 1 - shares, method="lower"))
    points = _locate_thresholds(confidences, thresholds)
    coverages = [point.coverage for point in points]
    axes.plot(coverages, [point.precision.value for point in points], color=BLUE)
    lows = [point.precision.low for point in points]
    highs = [point.precision.high for point in points]
    axes.fill_between(coverages, lows, highs, color=BLUE, alpha=0.15, linewidth=0)

    for threshold, coverage, precision in _locate_thresholds(confidences, _MARKED_THRESHOLDS):
        if coverage < 100 * _MIN_DRAWN_COVERAGE:
            continue
        place = (coverage, precision.value)
        axes.plot(*place, "o", color=BLUE, markersize=4)
        axes.annotate(f"{threshold:g}", place, xytext=(4, 4), textcoords="offset points")
    if min_confidence is not None:
        for _, coverage, precision in _locate_thresholds(confidences, [min_confidence]):
            label = f"abstains below {min_confidence:g}"
            axes.plot(coverage, precision.value, "D", color=_ORANGE, label=label)
            axes.legend(loc="lower left")
    axes.set(title="Precision against coverage, by threshold", xlabel="coverage, in %")
    axes.set(ylabel="precision, with its 95% confidence interval", xlim=(0, 106))


def _locate_thresholds(
    confidences: Confidences, thresholds: Iterable[float]
) -> list[_CoveragePoint]:
    """Returns the points of those thresholds that some row reaches."""
    points = []
    for threshold in thresholds:
        scores = score_abstention(confidences, threshold)
        if scores.precision is not None:
            points.append(_CoveragePoint(threshold, 100 * scores.coverage.value, scores.precision))
    return points


def _draw_reliability(axes: Axes, confidences: Confidences) -> None:
    bins = bin_by_confidence(confidences.confidence, confidences.is_correct)
    areas = 10 + 300 * bins.counts / bins.counts.sum()
    axes.plot([0, 1], [0, 1], **_GUIDE_LINE)
    axes.scatter(bins.mean_confidence, bins.accuracy, s=areas, color=BLUE, clip_on=False)
    axes.set(title="Reliability (a dot's area is its rows)", xlabel="confidence", ylabel="accuracy")
    axes.set(xlim=(0, 1), ylim=(0, 1))


@as_image
def plot_throughput(systems: Sequence[System], metric: str, metric_title: str) -> Figure:
    """Draws each system's score against its throughput. One that was not timed is a level line."""
    figure = Figure(figsize=(PAGE_WIDTH, 3.2))
    axes = figure.subplots()
    for system in systems:
        score = system.scores[metric]
        name = _shorten_in_the_middle(system.name)
        if system.texts_a_second is None or system.size is None:
            axes.axhline(score.value, color=GREY, linestyle=":", label=name)
            continue
        below = max(score.value - score.low, 0)
        above = max(score.high - score.value, 0)
        axes.errorbar(
            system.texts_a_second,
            score.value,
            yerr=[[below], [above]],
            fmt="o",
            capsize=3,
            label=f"{name} ({system.size / 1e6:,.1f} MB)",
        )
    axes.set(title="Score against throughput", xlabel="texts per second", ylabel=metric_title)
    axes.set(xscale="log")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    figure.legend(loc="outside right center")
    return figure


def _shorten_in_the_middle(name: str) -> str:
    if len(name) <= _MAX_NAME_CHARACTERS:
        return name
    return f"{name[:9]}…{name[-(_MAX_NAME_CHARACTERS - 10) :]}"


@as_image
def plot_scores_over_time(
    period_starts: Sequence[Any],
    *,
    scores_by_model: Mapping[str, Sequence[BoundedScore]],
    period_sizes: Sequence[int],
    metric_title: str,
) -> Figure:
    """Draws each model's score in each period, above the number of rows in that period."""
    figure = Figure(figsize=(PAGE_WIDTH, 3.6))
    score_axes, size_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    for name, scores in scores_by_model.items():
        values = [score.value for score in scores]
        lows = [score.low for score in scores]
        highs = [score.high for score in scores]
        label = name[-_MAX_NAME_CHARACTERS:]
        [line] = score_axes.plot(period_starts, values, marker="o", markersize=3, label=label)
        colour = line.get_color()
        score_axes.fill_between(period_starts, lows, highs, color=colour, alpha=0.15, linewidth=0)
    score_axes.set(ylabel=metric_title)
    figure.legend(loc="outside upper center", ncols=min(len(scores_by_model), 3))

    size_axes.vlines(period_starts, 0, period_sizes, color=GREY, linewidth=6)
    size_axes.set(ylabel="rows", ylim=(0, None))
    locator = size_axes.xaxis.get_major_locator()
    size_axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return figure
