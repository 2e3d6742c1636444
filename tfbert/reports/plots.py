"""The report's plots, each as a data URI."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from tfbert.kinds import kind_of
from tfbert.kinds.confidence import draw_coverage, draw_reliability
from tfbert.pages.images import as_image
from tfbert.runs.comparison import System
from tfbert.runs.history import Point
from tfbert.tasks import Task

_COLOURS = {"train": "#8c9bab", "dev": "#1f6fb2", "dev_averaged": "#2f9e6e", "test": "#d1781f"}
_HALF_PAGE = (4.7, 3.8)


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
def labels(task: Task, by_split: Mapping[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=_HALF_PAGE)
    axes = figure.subplots()
    axes.set_prop_cycle(color=[_COLOURS[split] for split in by_split])
    axes.set(title="Labels", xlabel="" if task.label_columns else task.label)
    kind_of(task).draw_labels(axes, task, by_split)
    axes.margins(y=0.25)
    axes.legend(ncols=3, loc="upper center", columnspacing=1, handlelength=1, fontsize=8)
    return figure


@as_image
def answers(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Figure:
    figure = Figure(figsize=_HALF_PAGE)
    kind_of(task).draw_answers(figure.subplots(), task, labels, outputs)
    return figure


@as_image
def confidence(probabilities: np.ndarray, correct: np.ndarray) -> Figure:
    figure = Figure(figsize=(9.6, 3.2))
    left, right = figure.subplots(1, 2)
    draw_coverage(left, probabilities, correct)
    draw_reliability(right, probabilities, correct)
    return figure


@as_image
def score_against_speed(systems: Sequence[System], metric: str, title: str) -> Figure:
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
