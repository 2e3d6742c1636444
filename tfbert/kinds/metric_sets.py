"""Which metrics a task has, what they are called, and in which direction each is better."""

from collections.abc import Collection, Container, Mapping
from typing import Protocol

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds import kind_of
from tfbert.kinds.ordered_classes import OrderedMetrics, has_ordered_classes
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.task import Task

LOWER_IS_BETTER = frozenset({"loss", "rmse", "mae"})


class MetricSet(Protocol):
    """Metrics that follow from the same tallies. Every `Kind` is one, and explains the methods."""

    @property
    def metrics(self) -> Mapping[str, str]: ...

    def tally(
        self, task: Task, labels: np.ndarray, predictions: np.ndarray
    ) -> "scipy.sparse.csr_array": ...

    def compute_metrics(self, sums: np.ndarray) -> Arrays: ...


def list_metric_sets(task: Task) -> list[MetricSet]:
    """Returns the metrics of the task's type, and then any that its classes allow."""
    if has_ordered_classes(task):
        return [kind_of(task), OrderedMetrics()]
    return [kind_of(task)]


def get_metric_titles(task: Task) -> dict[str, str]:
    """Returns the title of each of the task's metrics, by its name."""
    titles: dict[str, str] = {}
    for metric_set in list_metric_sets(task):
        titles.update(metric_set.metrics)
    return titles


def group_metric_titles(task: Task, scores: Collection[Container[str]]) -> list[dict[str, str]]:
    """Returns the titles for each table of scores: a set's metrics, if all `scores` have them."""
    groups = []
    for metric_set in list_metric_sets(task):
        titles = {
            metric: title
            for metric, title in metric_set.metrics.items()
            if all(metric in system_scores for system_scores in scores)
        }
        if titles:
            groups.append(titles)
    return groups
