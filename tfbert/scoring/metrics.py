"""A task's scores, and the overall score of several."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfbert.kinds import kind_of
from tfbert.tasks import Task

Scores = dict[str, float]


def score(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Scores:
    """A head's metrics, and its plain loss."""
    kind = kind_of(task)
    sums = kind.tally(task, labels, kind.decide(task, outputs)).sum(axis=0)[None]
    scores = {name: float(values[0]) for name, values in kind.from_sums(sums).items()}
    return scores | {"loss": mean_loss(kind.losses(task, labels, outputs))}


def mean_loss(losses: np.ndarray) -> float:
    """Of a kind's `losses`."""
    return float(
        losses.mean() if losses.ndim == 1 else losses[:, 0].sum() / max(losses[:, 1].sum(), 1)
    )


def score_records(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Scores:
    """The same of train records, each by itself, with the thresholds that suit them."""
    kind = kind_of(task)
    if kind.windowing:
        labels, outputs = kind.windowing.as_examples(task, labels, outputs)
    return score(kind.tuned(task, labels, outputs), labels, outputs)


def overall(tasks: Sequence[Task], scores: Mapping[str, Scores]) -> float:
    """The mean of the scored tasks' own metrics, each on a scale of 0 to 1."""
    scored = (task for task in tasks if task.name in scores)
    return float(np.mean([kind_of(t).normalized(scores[t.name][t.metric]) for t in scored]))


def with_overall(tasks: Sequence[Task], scores: Mapping[str, Scores]) -> dict[str, Any]:
    """One split's entry in metrics.json. It is empty where nothing was scored."""
    return {**scores, "overall": overall(tasks, scores)} if scores else {}
