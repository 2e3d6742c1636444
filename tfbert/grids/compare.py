"""Cells' means and choices' effects, with intervals that allow for the seeds and the dev set."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from tfbert.grids.cells import Cell
from tfbert.grids.results import Result

_MOST_CHOICES_PAIRED = 4  # on a longer axis, each is compared with the first alone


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


class Interval(NamedTuple):
    value: float
    low: float
    high: float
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
            pairs = [
                (new, old)
                for old in cells
                if old.cell.choices[axis] == against
                and (new := twin(old.cell.choices, axis, choice))
            ]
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


def compare(results: Sequence[Result]) -> GridComparison:
    by_name = {result.cell.name: result.cell for result in results}
    cells = [
        CellResult(c, [r for r in results if r.cell.name == name]) for name, c in by_name.items()
    ]
    shared = [m for m in results[0].resamples if all(m in result.resamples for result in results)]
    best, *others = ranked = sorted(cells, key=lambda each: -each.mean("dev/overall"))
    return GridComparison(
        ranked,
        shared,
        {each.cell.name: contrast([(1, each)], "overall") for each in cells},
        {each.cell.name: contrast([(1, each), (-1, best)], "overall") for each in others},
        effects(cells, shared),
    )
