import numpy as np
import pytest
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression, Ridge

from tfbert.kinds import classification
from tfbert.kinds.linear import Linear, fit_ridge, fit_softmax
from tfbert.reports.findings import by_threshold, calibration_error

RNG = np.random.default_rng(0)
LABELS = np.arange(300) % 3
VECTORS = (50 + 4 * (RNG.normal(size=(300, 8)) + np.eye(8)[LABELS])).astype(np.float32)
CENTRED = VECTORS - VECTORS.mean(axis=0)
STANDARD = CENTRED / np.linalg.norm(CENTRED, axis=1).mean()
ZEROS = Linear(np.zeros((8, 3), np.float32), np.zeros(3, np.float32))


def test_the_fits_are_scikit_learn_s_on_standardized_vectors():
    found = softmax(fit_softmax(VECTORS, LABELS, ZEROS, np.arange(3))(VECTORS), axis=1)
    expected = LogisticRegression(C=10, tol=1e-8).fit(STANDARD, LABELS).predict_proba(STANDARD)
    np.testing.assert_allclose(found, expected, atol=3e-3)
    expected = Ridge().fit(STANDARD, LABELS).predict(STANDARD)
    np.testing.assert_allclose(fit_ridge(VECTORS, LABELS)(VECTORS)[:, 0], expected, atol=1e-3)


def test_only_the_free_classes_change():
    old = fit_softmax(VECTORS[LABELS < 2], LABELS[LABELS < 2], ZEROS, np.arange(2))
    new = fit_softmax(VECTORS, LABELS, old, np.array([2]))
    np.testing.assert_equal(new.kernel[:, :2], old.kernel[:, :2])
    assert (new(VECTORS).argmax(axis=1)[LABELS == 2] == 2).mean() > 0.5


def test_the_temperature_that_made_the_labels_is_found():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert classification.KIND.calibration(labels, 3 * logits) == pytest.approx(1 / 3, rel=0.03)


def test_a_few_right_answers_give_no_certainty():
    logits = np.eye(2)[[0, 1, 0, 1]]
    assert softmax(classification.KIND.calibration(np.array([0, 1, 0, 1]), logits) * logits[0])[
        0
    ] == pytest.approx(0.9, abs=1e-3)


def test_calibration_error_and_thresholds():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.2, 1, 500)
    correct = rng.random(500) < confidence**2
    found, stated = calibration_curve(correct, confidence, n_bins=10)
    counts = np.histogram(confidence, 10, (0, 1))[0][2:]
    assert calibration_error(confidence, correct) == pytest.approx(
        counts @ abs(found - stated) / 500
    )
    table = by_threshold(np.array([0.4, 0.6, 0.75, 0.75]), np.array([0, 0, 1, 1]))
    assert list(zip(*table.values(), strict=True)) == [
        ("0", "100.0%", "0.500"),
        ("0.5", "75.0%", "0.667"),
        ("0.7", "50.0%", "1.000"),
    ]
