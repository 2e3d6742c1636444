"""The scores of a classifier that abstains below a confidence: its precision and its coverage.

Coverage is the share of rows that get a prediction. Precision is the share of those predictions
that are right, over all classes. The literature also calls it selective accuracy.
"""

from typing import NamedTuple

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.confidence_intervals import BoundedScore
from tfbert.runtime.decisions import choose_classes
from tfbert.runtime.probabilities import compute_confidence
from tfbert.runtime.task import Task

_TAIL = 0.025  # on each side of a 95% confidence interval


class Confidences(NamedTuple):
    """The probability of each prediction, and whether that prediction is right."""

    confidence: np.ndarray
    is_correct: np.ndarray


class AbstentionScores(NamedTuple):
    """How a classifier does at one threshold, with 95% confidence intervals."""

    min_confidence: float
    precision: BoundedScore | None  # None if it abstains on every row
    coverage: BoundedScore

    def __str__(self) -> str:
        if self.precision is None:
            return "it abstains on every row"
        return f"the precision is {self.precision} and the coverage {self.coverage}"


def judge_predictions(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Confidences:
    """Returns a classifier's confidence in each prediction, and whether the label agrees."""
    return Confidences(compute_confidence(task, outputs), choose_classes(task, outputs) == labels)


def score_abstention(confidences: Confidences, min_confidence: float) -> AbstentionScores:
    """Returns the precision and the coverage of the predictions that reach a threshold."""
    is_covered = confidences.confidence >= min_confidence
    covered_rows = int(np.count_nonzero(is_covered))
    correct_rows = int(np.count_nonzero(confidences.is_correct[is_covered]))
    return AbstentionScores(
        min_confidence,
        precision=estimate_share(correct_rows, covered_rows) if covered_rows else None,
        coverage=estimate_share(covered_rows, len(is_covered)),
    )


def estimate_share(successes: int, trials: int) -> BoundedScore:
    """Returns a share with its exact binomial (Clopper-Pearson) 95% confidence interval.

    The bootstrap would see no doubt in rows that are all right, as the most confident often are.
    """
    failures = trials - successes
    low = scipy.special.betaincinv(successes, failures + 1, _TAIL) if successes else 0
    high = scipy.special.betaincinv(successes + 1, failures, 1 - _TAIL) if failures else 1
    return BoundedScore(successes / trials, float(low), float(high))
