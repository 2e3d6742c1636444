"""How far the probability of an answer can be believed."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import optimize, special

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 10
_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_MOST_FACTOR = 20


def logit_factor(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """One over the temperature that gives the lowest loss (Guo et al., 2017)."""
    logits = logits.astype(np.float64)
    true = logits[np.arange(len(labels)), labels]
    # A few right answers are no proof of certainty, so one row's worth of each label is doubted.
    doubt = 1 / (len(labels) + 1)
    target = (1 - doubt) * true + doubt * logits.mean(axis=1)

    def loss(log_factor: float) -> float:
        factor = np.exp(log_factor)
        losses = special.logsumexp(factor * logits, axis=1) - factor * target
        return float(np.average(losses, weights=weights))

    bound = np.log(_MOST_FACTOR)
    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-bound, bound)).x))


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten bins of equal width."""
    counts, stated, found = _binned(confidence, correct)
    return float(counts @ abs(stated - found) / counts.sum())


def by_threshold(confidence: np.ndarray, correct: np.ndarray) -> dict[str, list[str]]:
    kept = {each: confidence >= each for each in (0, *_THRESHOLDS) if (confidence >= each).any()}
    return {
        "--min_confidence": [f"{each:g}" for each in kept],
        "answered": [f"{rows.mean():.1%}" for rows in kept.values()],
        "accuracy of those": [f"{correct[rows].mean():.3f}" for rows in kept.values()],
    }


def draw_coverage(axes: "Axes", confidence: np.ndarray, correct: np.ndarray) -> None:
    order = np.argsort(-confidence, kind="stable")
    answered = np.arange(1, len(order) + 1)
    shares, accuracy = 100 * answered / len(order), np.cumsum(correct[order]) / answered
    shown = np.unique(np.linspace(len(order) // 50, len(order) - 1, 200).astype(int))
    axes.plot(shares[shown], accuracy[shown], color="#1f6fb2")
    for threshold in _THRESHOLDS[:-1]:
        if (last := int((confidence >= threshold).sum()) - 1) >= shown[0]:
            axes.plot(shares[last], accuracy[last], "o", color="#1f6fb2", markersize=4)
            place = shares[last], accuracy[last]
            axes.annotate(f"{threshold:g}", place, (4, 4), textcoords="offset points")
    axes.set(title="Accuracy by threshold", xlabel="% answered", ylabel="accuracy", xlim=(0, 106))


def draw_reliability(axes: "Axes", confidence: np.ndarray, correct: np.ndarray) -> None:
    counts, stated, found = _binned(confidence, correct)
    axes.plot([0, 1], [0, 1], color="#444", linestyle=":", linewidth=1)
    axes.scatter(stated, found, 10 + 300 * counts / counts.sum(), color="#1f6fb2", clip_on=False)
    axes.set(title="Reliability (a dot's area is its rows)", xlabel="confidence", ylabel="accuracy")
    axes.set(xlim=(0, 1), ylim=(0, 1))


def _binned(confidence: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each bin that has rows: their number, their mean confidence and their accuracy."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    counts, stated, found = (np.bincount(bins, each) for each in (None, confidence, correct))
    used = counts > 0
    return counts[used], stated[used] / counts[used], found[used] / counts[used]
