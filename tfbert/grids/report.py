"""A grid's comparison in plain words, for the terminal and for its page."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from tfbert.console import counted, table
from tfbert.errors import listing
from tfbert.grids.cells import Grid
from tfbert.grids.compare import Effect, GridComparison, Interval
from tfbert.pages.html import write_html
from tfbert.pages.images import as_image
from tfbert.runs.folder import REPORT_FILE

_CLEAR, _NOISE = "#1f6fb2", "#8c9bab"


def conclusions(comparison: GridComparison) -> list[str]:
    best, gaps = comparison.cells[0], comparison.gaps
    name, mean = best.cell.name, comparison.means[best.cell.name]
    lines = [f"The best cell on dev is {name}, with an overall score of {shown(mean)}."]
    if not all(each.covers_seeds for each in comparison.means.values()):
        lines.append(
            "A cell with one run cannot show how much seeds differ. Its intervals cover the dev "
            "set alone, and no difference from it counts as clear. Raise --seeds."
        )
    elif close := [other for other, gap in gaps.items() if not gap.is_clear]:
        which = "any other cell" if len(close) == len(gaps) > 1 else listing(close, 6)
        lines.append(f"It cannot be told apart from {which}: the gap is within noise.")
    elif gaps:
        lines.append("It is clearly better than every other cell.")
    if len({each.runs[0].details["dev_fingerprint"] for each in comparison.cells}) > 1:
        lines.append("The cells have different dev rows, so a gap may come from the rows alone.")
    if gaps:
        lines.append("Having been chosen on dev, the best cell's dev score runs a little high.")
    return lines


def in_words(effect: Effect) -> str:
    change = effect.changes["overall"]
    if change.is_clear:
        return "clearly better" if change.value > 0 else "clearly worse"
    return "within noise" if change.covers_seeds else "needs more seeds"


def shown(interval: Interval, sign: str = "") -> str:
    value, low, high = (f"{number:{sign}.3f}" for number in interval[:3])
    return f"{value} ({low} to {high})"


def summary(comparison: GridComparison) -> str:
    cells = [["", "runs", "dev overall, with its 95% interval", "training"]] + [
        [
            each.cell.name,
            str(len(each.runs)),
            shown(comparison.means[each.cell.name]),
            f"{each.seconds:,.0f} s",
        ]
        for each in comparison.cells
    ]
    effects = [
        [f"{e.axis}: {e.choice} against {e.against}", shown(e.changes["overall"], "+"), in_words(e)]
        for e in comparison.effects
    ]
    parts = [table(cells), *([table(effects)] if effects else [])]
    parts.append(textwrap.fill(" ".join(conclusions(comparison)), 100, break_on_hyphens=False))
    return "\n" + "\n\n".join(parts)


def write_report(
    root: Path, grid: Grid, comparison: GridComparison, failures: Mapping[str, str]
) -> None:
    tags = dict.fromkeys(tag for each in comparison.cells for tag in each.runs[0].scores)
    fields = {
        "grid": grid,
        "comparison": comparison,
        "conclusions": conclusions(comparison),
        "failures": failures,
        "tags": {s: [t for t in tags if t.startswith(f"{s}/")] for s in ("train", "dev", "test")},
        "cells_plot": _cells_plot(comparison),
        "effects_plot": comparison.effects and _effects_plot(comparison),
        "time_plot": _time_plot(comparison),
        "shown": shown,
        "in_words": in_words,
        "counted": counted,
    }
    write_html(root / REPORT_FILE, "grid", fields)


def _bars(intervals: Mapping[str, Interval], colours: list[str], label: str) -> Figure:
    figure = Figure(figsize=(9.6, 0.9 + 0.27 * len(intervals)))
    axes = figure.subplots()
    for row, (each, colour) in enumerate(zip(intervals.values(), colours, strict=True)):
        axes.errorbar(each.value, row, xerr=each.high - each.value, fmt="o", color=colour)
    axes.set_yticks(range(len(intervals)), list(intervals))
    axes.set(xlabel=label, ylim=(len(intervals) - 0.5, -0.5))
    return figure


@as_image
def _cells_plot(comparison: GridComparison) -> Figure:
    means = {each.cell.name: comparison.means[each.cell.name] for each in comparison.cells}
    figure = _bars(means, [_CLEAR] * len(means), "dev overall: the mean, and each seed")
    for row, each in enumerate(comparison.cells):
        scores = [run.scores["dev/overall"] for run in each.runs]
        figure.axes[0].plot(scores, [row] * len(scores), "|", color="#444", markersize=9)
    return figure


@as_image
def _effects_plot(comparison: GridComparison) -> Figure:
    changes = {
        f"{each.axis}: {each.choice} against {each.against}": each.changes["overall"]
        for each in comparison.effects
    }
    colours = [_CLEAR if change.is_clear else _NOISE for change in changes.values()]
    figure = _bars(changes, colours, "change in dev overall; grey is not clear")
    figure.axes[0].axvline(0, color="#444", linestyle=":", linewidth=1)
    return figure


@as_image
def _time_plot(comparison: GridComparison) -> Figure:
    figure = Figure(figsize=(9.6, 3.6))
    axes = figure.subplots()
    for rank, each in enumerate(comparison.cells, 1):
        mean = comparison.means[each.cell.name]
        reach = mean.high - mean.value
        axes.errorbar(each.seconds, mean.value, reach, fmt="o", color=_CLEAR, ecolor="#d5dbe1")
        axes.annotate(str(rank), (each.seconds, mean.value), (5, 3), textcoords="offset points")
    axes.set(xlabel="seconds of training; a number is a cell's rank", ylabel="dev overall")
    axes.set_xlim(left=0)
    return figure
