import numpy as np
import pytest
from scipy import special
from sklearn.metrics import f1_score

from tfbert.heads.calibration.thresholds import choose_label_thresholds


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_thresholds_from_one_sample_suit_another(average):
    def sample(seed):
        rng = np.random.default_rng(seed)
        logits = rng.normal([-1, -3, -4, -5], 1.5, (4000, 4))
        return (rng.random(logits.shape) < special.expit(logits)).astype(np.int8), logits

    thresholds = choose_label_thresholds(*sample(0), is_shared=average == "micro")
    labels, logits = sample(1)

    def f1(least):
        return f1_score(labels, special.expit(logits) >= least, average=average, zero_division=0)

    assert f1(thresholds) > f1(0.5) + 0.03
    assert f1(thresholds) > max(map(f1, np.linspace(0.05, 0.5, 10))) - 0.015


@pytest.mark.parametrize("is_shared", [False, True])
def test_thresholds_from_a_few_rows_stay_near_a_half(is_shared):
    """In these rows, giving every label happens to score best."""
    labels = np.array([[1, 1], [1, 0], [1, 1], [0, 1]], np.int8)
    logits = np.array([[-4.0, -3.5], [-3.0, -4.5], [2.0, -4.0], [-4.2, -3.8]])
    assert abs(choose_label_thresholds(labels, logits, is_shared) - 0.5).max() < 0.12
    many = choose_label_thresholds(np.tile(labels, (50, 1)), np.tile(logits, (50, 1)), is_shared)
    assert many.max() < 0.05
