"""95% bootstrap intervals."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tfbert.kinds import kind_of
from tfbert.tasks import Task

RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """A score, and its value on each resample of the examples."""

    value: float
    resamples: np.ndarray

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.percentile(self.resamples, [2.5, 97.5])
        return float(low), float(high)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resamples - other.resamples)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.3f} ({low:.3f} to {high:.3f})"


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
    sums = [by_group.sum(axis=1)]
    for _ in range(RESAMPLES):
        sums.append(by_group @ np.bincount(rng.integers(count, size=count), minlength=count))
    metrics = kind_of(task).from_sums(np.stack(sums))
    return {name: Estimate(float(values[0]), values[1:]) for name, values in metrics.items()}
