"""Scores and their 95% bootstrap intervals: of a task, of several together, and of MLM and NSP."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tfbert.kinds import kind_of
from tfbert.runtime.config import Task

Scores = dict[str, float]

RESAMPLES = 1000
# A resample may miss every row of a rare class. Macro-F1 would then skip the class, and a model
# that never finds it would score 1. With a trace of all rows in each resample, it keeps its F1.
_TRACE_OF_THE_WHOLE = 1e-12

# For each task, a row for each record: its summed loss, its hits, and its count of predictions.
Tallies = Sequence[np.ndarray]
_METRICS = ("loss", "accuracy")


def score(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Scores:
    """A head's metrics, and its plain loss."""
    kind = kind_of(task)
    sums = kind.tally(task, labels, kind.decide(task, outputs)).sum(axis=0)[None]
    scores = {name: float(values[0]) for name, values in kind.from_sums(sums).items()}
    return scores | {"loss": mean_loss(kind.losses(task, labels, outputs))}


def weighted_score(
    task: Task, labels: np.ndarray, outputs: np.ndarray, row_weights: np.ndarray
) -> Scores:
    """Returns what `score` does, with each example counted by its weight."""
    kind = kind_of(task)
    tallies = kind.tally(task, labels, kind.decide(task, outputs))
    metrics = kind.from_sums((row_weights @ tallies)[None])
    scores = {name: float(values[0]) for name, values in metrics.items()}
    scores["loss"] = float(np.average(kind.losses(task, labels, outputs), weights=row_weights))
    return scores


def mean_loss(losses: np.ndarray) -> float:
    """Of a kind's `losses`."""
    if losses.ndim == 1:
        return float(losses.mean())
    return float(losses[:, 0].sum() / max(losses[:, 1].sum(), 1))


def score_records(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Scores:
    """The same of train records, each by itself, with the thresholds that suit them."""
    kind = kind_of(task)
    labels, outputs = kind.as_examples(task, labels, outputs)
    return score(kind.tuned(task, labels, outputs), labels, outputs)


def overall(tasks: Sequence[Task], scores: Mapping[str, Scores]) -> float:
    """The mean of the scored tasks' own metrics, each on a scale of 0 to 1."""
    scored = (task for task in tasks if task.name in scores)
    return float(np.mean([kind_of(t).normalized(scores[t.name][t.metric]) for t in scored]))


def with_overall(tasks: Sequence[Task], scores: Mapping[str, Scores]) -> dict[str, Any]:
    """One split's entry in metrics.json. It is empty where nothing was scored."""
    return {**scores, "overall": overall(tasks, scores)} if scores else {}


@dataclass(frozen=True)
class BoundedScore:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return format(self)

    def __format__(self, sign: str) -> str:
        return f"{self.value:{sign}.3f} ({self.low:{sign}.3f} to {self.high:{sign}.3f})"


@dataclass(frozen=True)
class Estimate:
    """A score, and its value on each resample of the examples."""

    value: float
    resamples: np.ndarray

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.percentile(self.resamples, [2.5, 97.5])
        return float(low), float(high)

    @property
    def bounded(self) -> BoundedScore:
        return BoundedScore(self.value, *self.interval)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resamples - other.resamples)

    def __str__(self) -> str:
        return format(self)

    def __format__(self, sign: str) -> str:
        return format(self.bounded, sign)


def bootstrap(
    task: Task, labels: np.ndarray, predictions: np.ndarray, groups: np.ndarray
) -> dict[str, Estimate]:
    """Every metric of the task.

    Copies of a text are drawn together, since they are no independent evidence. The draws depend
    on the groups alone, so two systems' estimates can be subtracted for a paired comparison.
    """
    _, groups = np.unique(groups, return_inverse=True)
    count = groups.max() + 1
    tallies = kind_of(task).tally(task, labels, predictions)
    by_group = tallies.T @ sparse.eye_array(count, format="csr")[groups]
    rng = np.random.default_rng(0)
    whole = by_group.sum(axis=1)
    sums = [whole]
    for _ in range(RESAMPLES):
        draws = np.bincount(rng.integers(count, size=count), minlength=count)
        sums.append(by_group @ draws + _TRACE_OF_THE_WHOLE * whole)
    metrics = kind_of(task).from_sums(np.stack(sums))
    return {name: Estimate(float(values[0]), values[1:]) for name, values in metrics.items()}


def masked_scores(tallies: Tallies) -> Scores:
    """Means over a task's predictions, and then over the tasks."""
    means = _means(np.array([each.sum(axis=0) for each in tallies]))
    return dict(zip(_METRICS, means.tolist(), strict=True))


def masked_estimates(tallies: Tallies) -> dict[str, Estimate]:
    """The draws depend on the record counts alone, so two models' estimates can be subtracted."""
    rng = np.random.default_rng(0)

    def resampled(each: np.ndarray) -> np.ndarray:
        return np.bincount(rng.integers(len(each), size=len(each)), minlength=len(each)) @ each

    draws = np.array([_means(np.array(list(map(resampled, tallies)))) for _ in range(RESAMPLES)])
    scores = masked_scores(tallies)
    return {name: Estimate(scores[name], draws[:, n]) for n, name in enumerate(_METRICS)}


def _means(sums: np.ndarray) -> np.ndarray:
    return np.mean(sums[:, :2] / np.maximum(sums[:, 2:], 1e-9), axis=0)
