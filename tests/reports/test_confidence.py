import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from tfbert.reports.confidence import Confidences, compute_calibration_error, tabulate_thresholds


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
        Confidences(np.array([0.4, 0.6, 0.75, 0.75]), np.array([0, 0, 1, 1]))
    )
    assert list(zip(*table.values(), strict=True)) == [
        ("0", "100.0%", "0.500"),
        ("0.5", "75.0%", "0.667"),
        ("0.7", "50.0%", "1.000"),
    ]
