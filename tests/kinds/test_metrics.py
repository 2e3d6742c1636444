import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from tfbert.kinds.confidence_intervals import BoundedScore, bootstrap
from tfbert.kinds.metrics import compute_overall_score, score
from tfbert.runtime.task import Task

CLASSES = Task("a", classes=("w", "x", "y", "z"))
NUMBERS = Task("b", kind="regression", metric="pearson")


@pytest.mark.filterwarnings("ignore:A single label")
@given(st.integers(1, 40), st.integers(0, 999))
def test_classification_agrees_with_scikit_learn(count, seed):
    rng = np.random.default_rng(seed)
    labels, logits = rng.integers(4, size=count), rng.normal(size=(count, 4))
    assert score(CLASSES, labels, logits) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, logits.argmax(1)),
            "macro_f1": metrics.f1_score(labels, logits.argmax(1), average="macro"),
            "loss": metrics.log_loss(labels, special.softmax(logits, 1), labels=range(4)),
        }
    )


@pytest.mark.parametrize("offset", [0, 1e9])
def test_regression_agrees_with_scipy(offset):
    rng = np.random.default_rng(0)
    labels = rng.normal(offset, 1, 50)
    outputs = labels + rng.normal(size=50)
    scores = score(NUMBERS, labels, outputs[:, None])
    assert scores["pearson"] == pytest.approx(stats.pearsonr(labels, outputs).statistic)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(labels, outputs))


def test_a_constant_answer_has_no_correlation():
    assert score(NUMBERS, np.array([1.0, 2.0, 4.0]), np.full((3, 1), 0.1))["pearson"] == 0


def test_overall_counts_a_correlation_as_a_share():
    scores = {"a": {"accuracy": 0.5, "macro_f1": 0.1}, "b": {"pearson": 0.8}}
    assert compute_overall_score([CLASSES, NUMBERS], scores) == pytest.approx((0.5 + 0.9) / 2)


def test_the_interval_of_an_accuracy_is_the_binomial_one_however_many_copies():
    labels, predictions = np.zeros(400, int), np.repeat([0, 1], [280, 120])
    margin = 1.96 * np.sqrt(0.7 * 0.3 / 400)
    for copies in (1, 5):
        arrays = (np.tile(each, copies) for each in (labels, predictions, np.arange(400)))
        estimate = bootstrap(CLASSES, *arrays)["accuracy"]
        assert estimate.value == pytest.approx(0.7)
        assert estimate.interval == pytest.approx((0.7 - margin, 0.7 + margin), abs=0.006)


def test_two_systems_are_compared_on_the_same_resamples():
    labels, groups = np.zeros(400, int), np.arange(400)
    worse, better = (np.repeat([0, 1], [right, 400 - right]) for right in (200, 210))
    a, b = (bootstrap(CLASSES, labels, each, groups)["accuracy"] for each in (worse, better))
    assert b.interval[0] < a.value  # apart, they cannot be told from each other
    assert (b - a).interval[0] > 0


def test_a_bound_that_rounds_to_zero_has_no_minus_sign():
    difference = BoundedScore(value=-0.005, low=-0.012, high=-0.0002)
    assert f"{difference:+}" == "-0.005 (-0.012 to +0.000)"
    assert str(difference) == "-0.005 (-0.012 to 0.000)"
