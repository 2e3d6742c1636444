"""Comparing a grid's cells, with intervals that allow for both the seeds and the dev set."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from tfbert.data.tables import write_table
from tfbert.grids import Cell, Grid
from tfbert.grids.plan import Trial
from tfbert.io.console import format_table, wrap_paragraph
from tfbert.io.json_and_toml import read_json
from tfbert.io.output_folder import remove_files
from tfbert.kinds.confidence_intervals import BoundedScore
from tfbert.models.run.files import DETAILS_FILE, EVENTS_PATTERN, METRICS_FILE, REPORT_FILE
from tfbert.reports.page import write_html
from tfbert.reports.plots import as_image
from tfbert.reports.tensorboard import write_trial
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import counted, listing

TABLE_FILE = "runs.csv"
HPARAMS_FOLDER = "hparams"

_MOST_CHOICES_PAIRED = 4  # on a longer axis, each is compared with the first alone


@dataclass(frozen=True)
class Result:
    cell: Cell
    seed: int
    folder: Path  # inside the grid's
    scores: dict[str, float]  # by tags such as dev/overall and test/stars/accuracy
    resamples: Arrays  # of dev, by such a tag without its split
    seconds: float
    details: dict[str, Any]


def without_details(root: Path, trials: Sequence[Trial]) -> dict[Path, str]:
    """The runs whose report failed before it gave what a grid compares, each with what to do."""
    return {
        folder: f"Its report failed. To try again: report --run {shlex.quote(str(root / folder))}"
        for folder in (trial.job.folder for trial in trials)
        if not (root / folder / DETAILS_FILE).is_file()
    }


def read_result(root: Path, trial: Trial) -> Result:
    folder = root / trial.job.folder
    details = read_json(folder / DETAILS_FILE)
    scores = _flat({"train": details["train"]} | read_json(folder / METRICS_FILE))
    resamples = {tag: np.array(each) for tag, each in details.pop("dev_resamples").items()}
    seconds = details["training_seconds"]
    return Result(trial.cell, trial.seed, trial.job.folder, scores, resamples, seconds, details)


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    flat: dict[str, float] = {}
    for key, value in tree.items():
        tag = prefix + key
        flat |= _flat(value, f"{tag}/") if isinstance(value, dict) else {tag: value}
    return flat


def write_runs_table(
    root: Path, trials: Sequence[Trial], results: Sequence[Result], failures: Mapping[Path, str]
) -> None:
    """A row for every run, failed ones too."""
    axes, by_folder = list(trials[0].cell.choices), {each.folder: each for each in results}
    tags = list(dict.fromkeys(tag for result in results for tag in result.scores))

    def row(trial: Trial) -> list[object]:
        folder, result = trial.job.folder, by_folder.get(trial.job.folder)
        numbers = {"training_seconds": result.seconds} | result.scores if result else {}
        given = [trial.cell.name, *trial.cell.choices.values(), trial.seed, folder.as_posix()]
        return [*given, *map(numbers.get, ["training_seconds", *tags]), failures.get(folder)]

    header = ["cell", *axes, "seed", "folder", "training_seconds", *tags, "error"]
    rows = map(row, sorted(trials, key=lambda trial: trial.cell.name))
    write_table(root / TABLE_FILE, header, rows)


def write_hparams(root: Path, results: Sequence[Result]) -> None:
    """The seeds of a cell form one of TensorBoard's trials, which shows their mean."""
    remove_files(root, (root / HPARAMS_FOLDER).rglob(EVENTS_PATTERN))
    for result in results:
        folder, cell = root / HPARAMS_FOLDER / result.folder.relative_to("runs"), result.cell
        scores = result.scores | {"training_seconds": result.seconds}
        write_trial(folder, cell.name, cell.choices or {"cell": cell.name}, scores)


@dataclass(frozen=True)
class CellResult:
    """A cell and its finished runs."""

    cell: Cell
    runs: Sequence[Result]

    def mean(self, tag: str) -> float:
        return float(np.mean([run.scores.get(tag, np.nan) for run in self.runs]))

    @property
    def seconds(self) -> float:
        return float(np.mean([run.seconds for run in self.runs]))


@dataclass(frozen=True)
class Interval(BoundedScore):
    covers_seeds: bool  # false if some cell has a single run

    @property
    def is_clear(self) -> bool:
        return self.covers_seeds and not self.low <= 0 <= self.high


@dataclass(frozen=True)
class Effect:
    axis: str
    choice: str
    against: str
    pairs: int  # of cells that differ in nothing else
    changes: dict[str, Interval]  # by dev metric

    def __str__(self) -> str:
        return f"{self.axis}: {self.choice} against {self.against}"


def contrast(terms: Sequence[tuple[float, CellResult]], metric: str) -> Interval:
    """A weighted sum of cells' mean dev scores, with its 95% interval.

    The variance over dev sets comes from the bootstrap, whose draws all runs share. That over
    seeds comes from few runs, so the quantile is Student's, at Satterthwaite's degrees of freedom.
    """
    value, resamples, by_seeds = 0.0, np.zeros(1), []
    for weight, scored in terms:
        scores = [run.scores[f"dev/{metric}"] for run in scored.runs]
        value += weight * float(np.mean(scores))
        resamples = resamples + weight * np.mean([run.resamples[metric] for run in scored.runs], 0)
        if (count := len(scores)) > 1:
            by_seeds.append((weight**2 * np.var(scores, ddof=1) / count, count - 1))
    variance = resamples.var(ddof=1) + sum(part for part, _ in by_seeds)
    doubt = sum(part**2 / degrees for part, degrees in by_seeds)
    quantile = stats.t.ppf(0.975, variance**2 / doubt if doubt else np.inf)
    reach = float(quantile * np.sqrt(variance))
    return Interval(value, value - reach, value + reach, len(by_seeds) == len(terms))


def effects(cells: Sequence[CellResult], metrics: Sequence[str]) -> list[Effect]:
    """Each choice against the others of its axis, over pairs of cells that differ only there."""
    by_choices = {frozenset(each.cell.choices.items()): each for each in cells}

    def twin(choices: Mapping[str, str], axis: str, choice: str) -> CellResult | None:
        return by_choices.get(frozenset({**choices, axis: choice}.items()))

    found = []
    for axis in cells[0].cell.choices:
        choices = list(dict.fromkeys(each.cell.choices[axis] for each in cells))
        for against, choice in itertools.combinations(choices, 2):
            olds = (each for each in cells if each.cell.choices[axis] == against)
            pairs = [(new, old) for old in olds if (new := twin(old.cell.choices, axis, choice))]
            if pairs and (against == choices[0] or len(choices) <= _MOST_CHOICES_PAIRED):
                weights = 1 / len(pairs), -1 / len(pairs)
                terms = [term for pair in pairs for term in zip(weights, pair, strict=True)]
                changes = {metric: contrast(terms, metric) for metric in metrics}
                found.append(Effect(axis, choice, against, len(pairs), changes))
    return found


@dataclass(frozen=True)
class GridComparison:
    cells: list[CellResult]  # the best on dev first
    metrics: list[str]  # that all cells have; the first is the one that ranks them
    means: dict[str, Interval]  # of the first metric, by cell
    gaps: dict[str, Interval]  # from the best cell, for each of the others
    effects: list[Effect]

    @property
    def best_run(self) -> Result:
        return max(self.cells[0].runs, key=lambda run: run.scores["dev/overall"])


def compare_cells(results: Sequence[Result]) -> GridComparison:
    by_name = {result.cell.name: result.cell for result in results}
    cells = [CellResult(c, [r for r in results if r.cell.name == n]) for n, c in by_name.items()]
    shared = [m for m in results[0].resamples if all(m in result.resamples for result in results)]
    best, *others = ranked = sorted(cells, key=lambda each: -each.mean("dev/overall"))
    means = {each.cell.name: contrast([(1, each)], "overall") for each in cells}
    gaps = {each.cell.name: contrast([(1, each), (-1, best)], "overall") for each in others}
    return GridComparison(ranked, shared, means, gaps, effects(cells, shared))


# --- In plain words, for the terminal and for the page


_CLEAR, _NOISE = "#1f6fb2", "#8c9bab"


def conclusions(comparison: GridComparison) -> list[str]:
    best, gaps = comparison.cells[0], comparison.gaps
    name, mean = best.cell.name, comparison.means[best.cell.name]
    lines = [f"The best cell on dev is {name}, with an overall score of {mean}."]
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


def grid_summary(comparison: GridComparison) -> str:
    cells = [["", "runs", "dev overall, with its 95% interval", "training"]]
    for each in comparison.cells:
        mean = str(comparison.means[each.cell.name])
        cells.append([each.cell.name, str(len(each.runs)), mean, f"{each.seconds:,.0f} s"])
    effects = [
        [str(each), format(each.changes["overall"], "+"), in_words(each)]
        for each in comparison.effects
    ]
    parts = [format_table(cells), *([format_table(effects)] if effects else [])]
    parts.append(wrap_paragraph(" ".join(conclusions(comparison))))
    return "\n" + "\n\n".join(parts)


def write_grid_report(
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
        "shown": format,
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
    changes = {str(each): each.changes["overall"] for each in comparison.effects}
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
