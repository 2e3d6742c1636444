import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve

from tfbert.kinds.abstention import Confidences
from tfbert.reports.confidence import compute_calibration_error, tabulate_thresholds


def format_share(successes, trials):
    low, high = stats.binomtest(successes, trials).proportion_ci()
    return f"{successes / trials:.3f} ({low:.3f} to {high:.3f})"


def test_calibration_error_and_thresholds():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.2, 1, 500)
    correct = rng.random(500) < confidence**2
    found, stated = calibration_curve(correct, confidence, n_bins=10)
    counts = np.histogram(confidence, 10, (0, 1))[0][2:]
    assert compute_calibration_error(confidence, correct) == pytest.approx(
        counts @ abs(found - stated) / 500
    )
    table = tabulate_thresholds(
        Confidences(np.array([0.4, 0.6, 0.75, 0.75]), np.array([0, 0, 1, 1])), min_confidence=0.6
    )
    assert list(zip(*table.values(), strict=True)) == [
        ("0", format_share(2, 4), format_share(4, 4)),
        ("0.5", format_share(2, 3), format_share(3, 4)),
        ("0.6", format_share(2, 3), format_share(3, 4)),
        ("0.7", format_share(2, 2), format_share(2, 4)),
    ]
