"""Chooses the confidence threshold at which a classifier has a target precision.

This is selective classification with a guaranteed risk (Geifman and El-Yaniv, 2017): a threshold
must pass an exact binomial test on held-out rows. Many thresholds are tested, and the chance that
any passes wrongly must stay within 5%. Their binary search divides the 5% among all of its tests.
Here the tests run in a fixed sequence, from the highest threshold down, which needs no correction
as long as it stops at the first failure. A few confident mistakes would stop it at once, so it has
several starts, which share the 5%. That is the fallback procedure (Wiens, 2003).

The labels decide only whether a test passes, and never which thresholds are tested.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.abstention import Confidences

SIGNIFICANCE = 0.05
# Graphs compare in float32 and Python in float64, so a threshold keeps this far from any row.
_MIN_CLEARANCE = 1e-6
_GROWTH_FACTORS = np.geomspace(1.1, 100, 50)  # by which a set of rows might grow


class _Cuts(NamedTuple):
    """The places where a threshold can divide the rows, from the highest confidence down."""

    covered_rows: np.ndarray
    mistakes: np.ndarray  # among the covered rows
    lowest_covered: np.ndarray  # confidence
    highest_uncovered: np.ndarray  # confidence, which is -inf at the last cut


def choose_threshold(confidences: Confidences, target: float) -> float | None:
    """Returns the lowest threshold that is shown to have the target precision, if any is."""
    cuts = _list_cuts(confidences)
    chosen = _test_in_sequence(cuts.covered_rows, cuts.mistakes, target)
    if chosen is None:
        return None
    return _find_short_decimal(cuts.highest_uncovered[chosen], cuts.lowest_covered[chosen])


def count_fewest_rows(target: float) -> int:
    """Returns how many rows it takes to show the target precision, if all of them are right."""
    return math.ceil(math.log(SIGNIFICANCE) / math.log(target))


def find_best_precision(confidences: Confidences, target: float) -> float:
    """Returns the highest precision at any threshold that covers enough rows to judge it by."""
    cuts = _list_cuts(confidences)
    is_large = cuts.covered_rows >= min(count_fewest_rows(target), len(confidences.confidence) / 2)
    return float(1 - np.min(cuts.mistakes[is_large] / cuts.covered_rows[is_large]))


def estimate_needed_rows(confidences: Confidences, target: float) -> int | None:
    """Estimates how many rows like these would show the target precision, to two digits.

    Returns None if the precision is below the target at every threshold, or barely above it.
    """
    best_precision = find_best_precision(confidences, target)
    if best_precision <= target:
        return None
    cuts = _list_cuts(confidences)
    # The few most confident rows may all be right by luck, which more rows would not repeat.
    mistakes = np.maximum(cuts.mistakes, (1 - best_precision) * cuts.covered_rows)
    for factor in _GROWTH_FACTORS:
        grown_rows = np.floor(factor * cuts.covered_rows)
        if _test_in_sequence(grown_rows, np.ceil(factor * mistakes), target) is not None:
            row_count = int(grown_rows[-1])
            step = 10 ** max(len(str(row_count)) - 2, 0)
            return math.ceil(row_count / step) * step
    return None


def _list_cuts(confidences: Confidences) -> _Cuts:
    surest_first = np.argsort(-confidences.confidence, kind="stable")
    confidence = confidences.confidence[surest_first]
    next_confidence = np.append(confidence[1:], -np.inf)
    mistakes = np.cumsum(~confidences.is_correct[surest_first])
    has_room = confidence - next_confidence > 3 * _MIN_CLEARANCE
    return _Cuts(
        covered_rows=np.flatnonzero(has_room) + 1,
        mistakes=mistakes[has_room],
        lowest_covered=confidence[has_room],
        highest_uncovered=next_confidence[has_room],
    )


def _test_in_sequence(covered_rows: np.ndarray, mistakes: np.ndarray, target: float) -> int | None:
    """Returns the index of the last cut that passes its test, if any does."""
    # The chance of so few mistakes, if the precision were just the target.
    p_values = scipy.stats.binom.cdf(mistakes, covered_rows, 1 - target)
    start_rows = _place_starts(int(covered_rows[-1]), target)
    level_per_start = SIGNIFICANCE / len(start_rows)
    candidates = _select_candidates(covered_rows, target, level_per_start)
    starts = np.searchsorted(covered_rows[candidates], start_rows)

    chosen = None
    level = 0.0
    for position, cut in enumerate(candidates):
        level += level_per_start * np.count_nonzero(starts == position)
        if level > 0 and p_values[cut] <= level:
            chosen = cut  # a test that passes hands its level on to the next
        else:
            level = 0.0
    return chosen


def _place_starts(row_count: int, target: float) -> list[int]:
    """Returns the numbers of covered rows at which testing starts: a half, a quarter and so on."""
    fewest_rows = count_fewest_rows(target)
    starts = []
    covered_rows = row_count // 2
    while covered_rows >= fewest_rows:
        starts.append(covered_rows)
        covered_rows //= 2
    # With rows for only one start, the earliest is the likeliest to pass.
    return starts if len(starts) > 1 else [fewest_rows]


def _select_candidates(covered_rows: np.ndarray, target: float, level: float) -> np.ndarray:
    """Returns the indices of the cuts to test: each that allows one more mistake, and the last.

    A cut between two of these allows no more mistakes than the one before it. It would mostly add
    a chance to stop early.
    """
    # A test passes with fewer mistakes than this.
    mistake_limits = scipy.stats.binom.ppf(level, covered_rows, 1 - target)
    is_candidate = np.diff(mistake_limits, prepend=0) > 0
    is_candidate[-1] = True
    return np.flatnonzero(is_candidate)


def _find_short_decimal(low: float, high: float) -> float:
    """Returns a number with few digits that lies clear between two confidences."""
    if low == -np.inf:  # every row is covered
        return 0.0
    middle = float(low + high) / 2
    for digits in range(1, 7):
        rounded = round(middle, digits)
        if low + _MIN_CLEARANCE <= rounded <= high - _MIN_CLEARANCE:
            return rounded
    return middle
