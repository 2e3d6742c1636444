"""The choice of a threshold, on simulated models whose true precision is known."""

import numpy as np
import pytest
from scipy import stats

from tfbert.heads.calibration.confidence_threshold import (
    choose_threshold,
    count_fewest_rows,
    estimate_needed_rows,
)
from tfbert.kinds.abstention import Confidences


def draw(rng, row_count, floor, slope):
    """Confidences are uniform, and a row is wrong with the chance floor + slope * (1 - c) ** 2."""
    confidence = rng.random(row_count)
    return Confidences(confidence, rng.random(row_count) >= floor + slope * (1 - confidence) ** 2)


def true_precision(threshold, floor, slope):
    return 1 - floor - slope * (1 - threshold) ** 2 / 3


def ranked(is_correct):
    """Rows in the order of their confidence, the highest first."""
    return Confidences(np.linspace(0.99, 0.5, len(is_correct)), np.array(is_correct, bool))


@pytest.mark.parametrize(("floor", "slope"), [(0.0301, 0), (0.025, 0.05), (0.002, 0.3)])
def test_the_target_is_missed_in_at_most_one_draw_of_twenty(floor, slope):
    rng = np.random.default_rng(0)
    chosen = [choose_threshold(draw(rng, 2000, floor, slope), 0.97) for _ in range(300)]
    misses = [
        each for each in chosen if each is not None and true_precision(each, floor, slope) < 0.97
    ]
    assert len(misses) <= 15


def test_most_of_the_possible_coverage_is_kept():
    rng = np.random.default_rng(0)
    chosen = [choose_threshold(draw(rng, 4000, 0.002, 0.3), 0.97) for _ in range(30)]
    assert true_precision(0.47, 0.002, 0.3) == pytest.approx(0.97, abs=1e-3)
    assert 0.47 < np.mean(chosen) < 0.58


def test_the_covered_rows_pass_an_exact_binomial_test_in_float32_too():
    rng = np.random.default_rng(1)
    confidence, is_correct = draw(rng, 3000, 0.002, 0.3)
    confidence = confidence.round(2)  # which makes many ties
    threshold = choose_threshold(Confidences(confidence, is_correct), 0.97)
    assert threshold == round(threshold, 3) != round(threshold, 2)
    is_covered = confidence >= threshold
    assert np.array_equal(is_covered, confidence.astype(np.float32) > np.float32(threshold))
    test = stats.binomtest(is_correct[is_covered].sum(), is_covered.sum(), alternative="greater")
    assert test.proportion_ci(0.95).low >= 0.97


def test_a_few_confident_mistakes_do_not_end_the_search():
    assert choose_threshold(ranked([False] * 3 + [True] * 997), 0.97) == 0


@pytest.mark.parametrize(("target", "rows"), [(0.9, 29), (0.97, 99), (0.99, 299)])
def test_the_fewest_rows_are_enough_and_one_fewer_is_not(target, rows):
    assert count_fewest_rows(target) == rows
    assert choose_threshold(ranked([True] * rows), target) == 0
    assert choose_threshold(ranked([True] * (rows - 1)), target) is None


def test_the_estimated_rows_would_do_and_none_do_for_a_weak_model():
    every_fiftieth_is_wrong = np.arange(20_000) % 50 != 25
    small = ranked(every_fiftieth_is_wrong[:300])
    assert choose_threshold(small, 0.97) is None
    needed = estimate_needed_rows(small, 0.97)
    assert choose_threshold(ranked(every_fiftieth_is_wrong[:needed]), 0.97) is not None
    assert choose_threshold(ranked(every_fiftieth_is_wrong[: needed // 2]), 0.97) is None
    assert estimate_needed_rows(ranked(np.arange(300) % 10 != 5), 0.97) is None
