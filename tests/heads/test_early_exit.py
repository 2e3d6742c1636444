"""Tuning the margin and the scale of an early exit."""

import numpy as np
import pytest

from tests.toy_runs import TEA
from tfbert.heads.early_exit import fit_early_exit


def test_the_exit_stops_before_the_rows_where_the_n_grams_cost_accuracy():
    own = np.c_[np.arange(100, 0, -1) / 10, np.zeros(100), np.zeros(100)]
    whole = 2 * np.where(np.arange(100)[:, None] < 60, own, own[:, [1, 0, 2]])
    margin, scale = fit_early_exit(TEA, own, whole)
    assert (margin, scale) == pytest.approx((4.1, 2), abs=0.01)


def test_under_a_target_precision_only_rows_that_are_very_sure_exit():
    margins = np.arange(100, 0, -1) / 10
    own = np.c_[margins, np.zeros(100), np.full(100, -50)]
    assert fit_early_exit(TEA, own, own).margin == pytest.approx(0.1, abs=0.01)

    margin, _ = fit_early_exit(TEA, own, own, target_precision=0.97)
    error_chances = 1 / (1 + np.exp(margins))
    exit_count = np.count_nonzero(margins >= margin)
    assert error_chances[:exit_count].mean() <= 0.15 * 0.03 < error_chances[: exit_count + 1].mean()
