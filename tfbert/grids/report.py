"""A grid's report.html, and its plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from tfbert.grids.cells import Grid
from tfbert.grids.comparison import Contrast, GridComparison
from tfbert.grids.summary import judge_effect, list_conclusions
from tfbert.models.run.files import REPORT_FILE
from tfbert.reports.pages.rendering import write_html
from tfbert.reports.plots import BLUE, GREY, PAGE_WIDTH, as_image

_LIGHT_GREY = "#d5dbe1"
_DARK_GREY = "#444"


def write_grid_report(
    root: Path, grid: Grid, comparison: GridComparison, failures: Mapping[str, str]
) -> None:
    """Writes the page into the grid's folder. `failures` has why each cell or run failed."""
    fields = {
        "grid": grid,
        "comparison": comparison,
        "conclusions": list_conclusions(comparison),
        "failures": failures,
        "tags_by_split": _group_tags_by_split(comparison),
        "cells_plot": _plot_cells(comparison),
        "effects_plot": _plot_effects(comparison) if comparison.effects else None,
        "time_plot": _plot_score_against_time(comparison),
        "judge_effect": judge_effect,
    }
    write_html(root / REPORT_FILE, "grid", fields)


def _group_tags_by_split(comparison: GridComparison) -> dict[str, list[str]]:
    tags = dict.fromkeys(tag for cell in comparison.cells for tag in cell.runs[0].scores)
    tags_by_split = {}
    for split in ("train", "dev", "test"):
        tags_by_split[split] = [tag for tag in tags if tag.startswith(f"{split}/")]
    return tags_by_split


@as_image
def _plot_cells(comparison: GridComparison) -> Figure:
    means = {cell.name: comparison.means[cell.name] for cell in comparison.cells}
    figure = _plot_intervals(means, [BLUE] * len(means), "dev overall: the mean, and each seed")
    for row, cell in enumerate(comparison.cells):
        scores = [run.scores["dev/overall"] for run in cell.runs]
        figure.axes[0].plot(scores, [row] * len(scores), "|", color=_DARK_GREY, markersize=9)
    return figure


@as_image
def _plot_effects(comparison: GridComparison) -> Figure:
    changes = {str(effect): effect.changes["overall"] for effect in comparison.effects}
    colours = [BLUE if change.is_clear else GREY for change in changes.values()]
    figure = _plot_intervals(changes, colours, "change in dev overall; grey is not clear")
    figure.axes[0].axvline(0, color=_DARK_GREY, linestyle=":", linewidth=1)
    return figure


def _plot_intervals(
    contrasts: Mapping[str, Contrast], colours: Sequence[str], x_label: str
) -> Figure:
    """Draws a named row for each contrast, with the first on top."""
    figure = Figure(figsize=(PAGE_WIDTH, 0.9 + 0.27 * len(contrasts)))
    axes = figure.subplots()
    for row, contrast in enumerate(contrasts.values()):
        margin = contrast.high - contrast.value
        axes.errorbar(contrast.value, row, xerr=margin, fmt="o", color=colours[row])
    axes.set_yticks(range(len(contrasts)), list(contrasts))
    axes.set(xlabel=x_label, ylim=(len(contrasts) - 0.5, -0.5))
    return figure


@as_image
def _plot_score_against_time(comparison: GridComparison) -> Figure:
    figure = Figure(figsize=(PAGE_WIDTH, 3.6))
    axes = figure.subplots()
    for rank, cell in enumerate(comparison.cells, start=1):
        mean = comparison.means[cell.name]
        seconds = cell.training_seconds
        margin = mean.high - mean.value
        axes.errorbar(seconds, mean.value, yerr=margin, fmt="o", color=BLUE, ecolor=_LIGHT_GREY)
        axes.annotate(str(rank), (seconds, mean.value), xytext=(5, 3), textcoords="offset points")
    axes.set(xlabel="seconds of training; a number is a cell's rank", ylabel="dev overall")
    axes.set_xlim(left=0)
    return figure
