"""Compares a grid's cells, with confidence intervals that allow for the seeds and the dev set."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from tfbert.grids.cells import Cell
from tfbert.grids.results import RunResult
from tfbert.kinds.confidence_intervals import BoundedScore

# On an axis with more choices, each is compared only with the first.
_MAX_CHOICES_FOR_ALL_PAIRS = 4


@dataclass(frozen=True)
class CellResult:
    """A cell and its finished runs."""

    cell: Cell
    runs: Sequence[RunResult]

    @property
    def name(self) -> str:
        return self.cell.name

    @property
    def training_seconds(self) -> float:
        """The mean over the runs."""
        return float(np.mean([run.training_seconds for run in self.runs]))

    def compute_mean(self, tag: str) -> float:
        """Returns the mean of a score such as dev/overall, or NaN if a run lacks it."""
        return float(np.mean([run.scores.get(tag, np.nan) for run in self.runs]))


@dataclass(frozen=True)
class Contrast(BoundedScore):
    """A cell's mean dev score or a difference of such means, with its 95% confidence interval."""

    covers_seeds: bool  # false if one of its cells has a single run

    @property
    def is_clear(self) -> bool:
        """Whether the interval allows for the seeds, and still leaves out zero."""
        includes_zero = self.low <= 0 <= self.high
        return self.covers_seeds and not includes_zero


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What one choice of an axis changes, against another."""

    axis: str
    choice: str
    against: str
    pair_count: int  # of cells that differ in nothing else
    changes: dict[str, Contrast]  # by dev metric

    def __str__(self) -> str:
        return f"{self.axis}: {self.choice} against {self.against}"


@dataclass(frozen=True, kw_only=True)
class GridComparison:
    """All that the report says about a grid's finished runs."""

    cells: list[CellResult]  # the best on dev first
    metrics: list[str]  # the dev metrics that all cells have
    means: dict[str, Contrast]  # of the overall dev score, by cell name
    gaps: dict[str, Contrast]  # to the best cell, for each of the others
    effects: list[Effect]

    @property
    def best_run(self) -> RunResult:
        """The best cell's best run on dev."""
        return max(self.cells[0].runs, key=lambda run: run.scores["dev/overall"])


class _Term(NamedTuple):
    weight: float
    cell: CellResult


def compare_cells(results: Sequence[RunResult]) -> GridComparison:
    """Ranks the cells on dev, and estimates their means, their gaps and each choice's effect."""
    runs_by_cell: dict[str, list[RunResult]] = {}
    for result in results:
        runs_by_cell.setdefault(result.cell.name, []).append(result)
    cells = [CellResult(runs[0].cell, runs) for runs in runs_by_cell.values()]
    metrics = [
        metric
        for metric in results[0].resamples
        if all(_has_dev_metric(result, metric) for result in results)
    ]

    ranked = sorted(cells, key=lambda cell: -cell.compute_mean("dev/overall"))
    best = ranked[0]
    means = {cell.name: _estimate_contrast([_Term(1, cell)], "overall") for cell in cells}
    gaps = {
        cell.name: _estimate_contrast([_Term(1, cell), _Term(-1, best)], "overall")
        for cell in ranked[1:]
    }
    effects = _estimate_effects(cells, metrics)
    return GridComparison(cells=ranked, metrics=metrics, means=means, gaps=gaps, effects=effects)


def _has_dev_metric(result: RunResult, metric: str) -> bool:
    # A rebuilt report of an older run may resample a metric that its metrics.json lacks.
    return metric in result.resamples and f"dev/{metric}" in result.scores


def _estimate_effects(cells: Sequence[CellResult], metrics: Sequence[str]) -> list[Effect]:
    """Compares each choice with the others of its axis, over cells that differ only there."""
    effects = []
    for axis in cells[0].cell.choices:
        choices = list(dict.fromkeys(result.cell.choices[axis] for result in cells))
        for against, choice in itertools.combinations(choices, 2):
            if against != choices[0] and len(choices) > _MAX_CHOICES_FOR_ALL_PAIRS:
                continue
            pairs = _pair_cells(cells, axis, choice=choice, against=against)
            if not pairs:
                continue
            weight = 1 / len(pairs)
            terms = []
            for with_choice, without_choice in pairs:
                terms += [_Term(weight, with_choice), _Term(-weight, without_choice)]
            changes = {metric: _estimate_contrast(terms, metric) for metric in metrics}
            effect = Effect(
                axis=axis, choice=choice, against=against, pair_count=len(pairs), changes=changes
            )
            effects.append(effect)
    return effects


def _pair_cells(
    cells: Sequence[CellResult], axis: str, *, choice: str, against: str
) -> list[tuple[CellResult, CellResult]]:
    """Returns each cell with `choice`, beside the one that has `against` and is otherwise alike."""
    by_choices = {frozenset(result.cell.choices.items()): result for result in cells}
    pairs = []
    for result in cells:
        if result.cell.choices[axis] != against:
            continue
        partner_choices = result.cell.choices | {axis: choice}
        partner = by_choices.get(frozenset(partner_choices.items()))
        if partner:
            pairs.append((partner, result))
    return pairs


def _estimate_contrast(terms: Sequence[_Term], metric: str) -> Contrast:
    """Returns a weighted sum of cells' mean dev scores, with its 95% confidence interval.

    The variance over dev sets comes from the bootstrap, whose draws all runs share. That over
    seeds comes from few runs, so the quantile is Student's, at Satterthwaite's degrees of freedom.
    """
    value = 0.0
    resamples = np.zeros(1)
    seed_variance = 0.0
    satterthwaite_denominator = 0.0
    for weight, cell in terms:
        scores = [run.scores[f"dev/{metric}"] for run in cell.runs]
        value += weight * float(np.mean(scores))
        mean_resamples = np.mean([run.resamples[metric] for run in cell.runs], axis=0)
        resamples = resamples + weight * mean_resamples
        if len(scores) > 1:
            term_variance = weight**2 * np.var(scores, ddof=1) / len(scores)
            seed_variance += term_variance
            satterthwaite_denominator += term_variance**2 / (len(scores) - 1)

    variance = resamples.var(ddof=1) + seed_variance
    degrees_of_freedom = np.inf
    if satterthwaite_denominator:
        degrees_of_freedom = variance**2 / satterthwaite_denominator
    margin = float(stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance))
    covers_seeds = all(len(term.cell.runs) > 1 for term in terms)
    return Contrast(value, low=value - margin, high=value + margin, covers_seeds=covers_seeds)
