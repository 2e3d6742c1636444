"""The 95% confidence intervals of scores, by the bootstrap."""

from dataclasses import dataclass

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.metric_sets import list_metric_sets
from tfbert.runtime.task import Task

RESAMPLES = 1000
# A resample may miss every row of a rare class. Macro-F1 would then skip the class, and a model
# that never finds it would score 1. With a trace of all rows in each resample, it keeps its F1.
_TRACE_WEIGHT = 1e-12
# A difference is clear only if its confidence interval stays this far from zero. A smaller one
# prints as 0.000, and the trace alone gives nearly equal systems one in every resample.
MIN_CLEAR_GAP = 0.0005


@dataclass(frozen=True)
class BoundedScore:
    """A score with its confidence interval. The format "+" shows the signs."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return format(self)

    def __format__(self, sign: str) -> str:
        spec = f"{sign}z.3f"  # with z, a value that rounds to zero has no minus sign
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class Estimate:
    """A score, and its value on each resample of the examples."""

    value: float
    resamples: np.ndarray

    @property
    def interval(self) -> tuple[float, float]:
        """The ends of the 95% confidence interval."""
        low, high = np.percentile(self.resamples, [2.5, 97.5])
        return float(low), float(high)

    @property
    def bounded(self) -> BoundedScore:
        """The score and its confidence interval, without the resamples."""
        low, high = self.interval
        return BoundedScore(self.value, low, high)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Returns the paired difference of two estimates that share their resamples' draws."""
        return Estimate(self.value - other.value, self.resamples - other.resamples)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, -self.resamples)

    def __str__(self) -> str:
        return format(self)

    def __format__(self, sign: str) -> str:
        return format(self.bounded, sign)


def bootstrap(
    task: Task, labels: np.ndarray, predictions: np.ndarray, groups: np.ndarray
) -> dict[str, Estimate]:
    """Returns an estimate of each of the task's metrics.

    Examples with the same value in `groups`, such as duplicates of a text, are drawn together,
    since they are no independent evidence. The draws depend on the groups alone, so two models'
    estimates can be subtracted for a paired comparison.
    """
    _, group_ids = np.unique(groups, return_inverse=True)
    group_count = group_ids.max() + 1
    membership = scipy.sparse.eye_array(group_count, format="csr")[group_ids]  # [examples, groups]

    estimates = {}
    for metric_set in list_metric_sets(task):
        group_tallies = metric_set.tally(task, labels, predictions).T @ membership
        metrics = metric_set.compute_metrics(_sum_resamples(group_tallies))
        for name, values in metrics.items():
            estimates[name] = Estimate(float(values[0]), values[1:])
    return estimates


def _sum_resamples(group_tallies: "scipy.sparse.csr_array") -> np.ndarray:
    """Sums tallies of the shape [tallies, groups]: over all groups, and then over each resample."""
    totals = group_tallies.sum(axis=1)
    rng = np.random.default_rng(0)
    sums = [totals]
    for _ in range(RESAMPLES):
        draws = draw_resample(rng, group_tallies.shape[1])
        sums.append(group_tallies @ draws + _TRACE_WEIGHT * totals)
    return np.stack(sums)


def draw_resample(rng: np.random.Generator, count: int) -> np.ndarray:
    """Draws `count` of `count` items with replacement, and returns how often each was drawn."""
    return np.bincount(rng.integers(count, size=count), minlength=count)
