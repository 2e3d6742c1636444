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
