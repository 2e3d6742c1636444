"""How far a classifier's confidence can be believed, and what abstaining would gain."""

from typing import NamedTuple

import numpy as np

from tfbert.kinds.abstention import (
    AbstentionScores,
    Confidences,
    judge_predictions,
    score_abstention,
)
from tfbert.reports.findings import ScoredSplit
from tfbert.runtime.decoder import Columns
from tfbert.runtime.task import Task

CONFIDENCE_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_BIN_COUNT = 10


class ReliabilityBins(NamedTuple):
    """Predictions in bins of equal width by their confidence. Empty bins are left out."""

    counts: np.ndarray
    mean_confidence: np.ndarray
    accuracy: np.ndarray


def collect_confidences(task: Task, scored: ScoredSplit) -> Confidences | None:
    """Returns the confidence in each prediction on a split. Only classification has that."""
    if task.kind != "classification":
        return None
    return judge_predictions(task, scored.labels, scored.outputs)


def bin_by_confidence(confidence: np.ndarray, is_correct: np.ndarray) -> ReliabilityBins:
    """Returns the points of a reliability diagram."""
    bins = np.minimum((confidence * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    counts = np.bincount(bins)
    confidence_sums = np.bincount(bins, weights=confidence)
    correct_counts = np.bincount(bins, weights=is_correct)
    has_rows = counts > 0
    return ReliabilityBins(
        counts=counts[has_rows],
        mean_confidence=confidence_sums[has_rows] / counts[has_rows],
        accuracy=correct_counts[has_rows] / counts[has_rows],
    )


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Returns the expected calibration error: the mean gap between confidence and accuracy."""
    bins = bin_by_confidence(confidence, is_correct)
    gaps = abs(bins.mean_confidence - bins.accuracy)
    return float(bins.counts @ gaps / bins.counts.sum())


def describe_calibration(confidences: Confidences) -> str:
    """Returns a sentence with the mean confidence and the calibration error."""
    error = compute_calibration_error(confidences.confidence, confidences.is_correct)
    return (
        f"Its mean confidence is {confidences.confidence.mean():.3f}, "
        f"and its calibration error {error:.3f}."
    )


def describe_abstention(scores: AbstentionScores) -> str:
    """Returns a sentence with the precision and the coverage at a threshold."""
    return f"At a minimum confidence of {scores.min_confidence:g}, {scores}."


def tabulate_thresholds(confidences: Confidences, min_confidence: float | None = None) -> Columns:
    """Returns the precision and the coverage at some fixed thresholds, and at the model's own."""
    thresholds = {0, *CONFIDENCE_THRESHOLDS, min_confidence or 0}
    all_scores = [score_abstention(confidences, threshold) for threshold in sorted(thresholds)]
    shown = [scores for scores in all_scores if scores.precision is not None]
    return {
        "--min_confidence": [f"{scores.min_confidence:g}" for scores in shown],
        "precision": [str(scores.precision) for scores in shown],
        "coverage": [str(scores.coverage) for scores in shown],
    }
