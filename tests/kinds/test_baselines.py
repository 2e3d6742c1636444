import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from tfbert.kinds import classification, kind_of
from tfbert.kinds.linear import sparse_baselines, tfidf
from tfbert.runtime.config import Task

TEXTS, IDS = ["fine tea", "fine cake", "stale tea", "stale cake"] * 3, np.array([0, 0, 1, 1] * 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "labels"),
    [("classification", IDS), ("regression", IDS / 1), ("multilabel", np.eye(2)[IDS])],
)
def test_tfidf_learns_without_a_warning_from_scikit_learn(kind, labels):
    task = Task("label", kind=kind)
    found = kind_of(task).learned_baselines(task, [TEXTS], labels, [TEXTS], labels)
    assert np.array_equal(np.round(found["TF-IDF"] * 1.0), labels)


def texts(labels, rng):
    """Each class has three words of its own, among much noise."""
    return [
        [
            f"c{y}w{rng.integers(3)} " + " ".join(f"n{n}" for n in rng.integers(60, size=6))
            for y in labels
        ]
    ]


def test_the_sparse_baselines_match_dense_ones():
    rng = np.random.default_rng(0)
    labels, truth = np.repeat(np.arange(0, 80, 2), 10), np.repeat(np.arange(0, 80, 2), 5)
    x, new = tfidf(texts(labels, rng), texts(truth, rng))
    found = sparse_baselines(x, labels, new)
    means = normalize([x[labels == y].toarray().mean(axis=0) for y in range(0, 80, 2)])
    np.testing.assert_equal(found["TF-IDF, centroids"], 2 * (new @ means.T).argmax(axis=1))
    dense = (LogisticRegression(C=10).fit(x, labels).predict(new) == truth).mean()
    assert (found["TF-IDF"] == truth).mean() >= dense - 0.02 > 0.6


def test_thousands_of_classes_get_no_dense_model_and_no_huge_plot():
    labels, rng = np.repeat(np.arange(2500), 2), np.random.default_rng(0)
    train = texts(labels, rng)
    found = classification.KIND.learned_baselines(None, train, labels, [train[0][:50]], labels[:0])
    assert list(found) == ["TF-IDF, centroids"]
    assert (found["TF-IDF, centroids"] == labels[:50]).mean() > 0.8

    task, axes = Task("t", classes=tuple(map(str, range(2500)))), Figure().subplots()
    classification.KIND.draw_answers(axes, task, labels[-400:], np.eye(2500)[labels[-400:]])
    np.testing.assert_equal(np.asarray(axes.images[0].get_array()), np.eye(200))
