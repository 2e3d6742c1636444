import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier

from tfbert.heads.linear_models import Linear, fit_ridge, fit_sigmoids, fit_softmax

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


def test_the_multi_label_fit_is_scikit_learn_s():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 4)).astype(np.float32)
    x = (x - x.mean(axis=0)) / np.linalg.norm(x - x.mean(axis=0), axis=1).mean()
    labels = (x[:, :2] + rng.normal(0, 0.5, (500, 2)) > 0.3).astype(np.int8)
    zeros = Linear(np.zeros((4, 2), np.float32), np.zeros(2, np.float32))
    found = fit_sigmoids(x, labels, zeros, np.arange(2), center=-1)(x) - 1
    theirs = OneVsRestClassifier(LogisticRegression(C=10, tol=1e-8)).fit(x, labels)
    np.testing.assert_allclose(found, theirs.decision_function(x), atol=0.02)
