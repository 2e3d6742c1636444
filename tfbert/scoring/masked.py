"""The scores of MLM and NSP, from sums over each record's predictions."""

from collections.abc import Sequence

import numpy as np

from tfbert.scoring.intervals import RESAMPLES, Estimate
from tfbert.scoring.metrics import Scores

# For each task, a row for each record: its summed loss, its hits, and its count of predictions.
Tallies = Sequence[np.ndarray]
_METRICS = ("loss", "accuracy")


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
