"""The mean absolute error and the quadratic weighted kappa of classes that are numbers."""

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, mean_absolute_error

from tfbert.kinds.confidence_intervals import RESAMPLES, bootstrap, draw_resample
from tfbert.kinds.metrics import score, score_weighted
from tfbert.runtime.task import Task

STARS = Task("stars", classes=("1", "2", "3", "4", "5"))


def draw_rows(class_count, rows=200):
    """Returns labels, and logits that are right more often than by chance."""
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=rows)
    return labels, rng.normal(size=(rows, class_count)) + np.eye(class_count)[labels]


def compute_kappa(true_steps, predicted_steps, **keywords):
    """scikit-learn weighs by the places in `labels`, so that has every step of the scale."""
    both = np.concatenate([true_steps, predicted_steps])
    scale = np.arange(both.min(), both.max() + 1)
    return cohen_kappa_score(
        true_steps, predicted_steps, labels=scale, weights="quadratic", **keywords
    )


@pytest.mark.parametrize(
    ("classes", "steps", "step_size"),
    [
        (("1", "2", "3", "4", "5"), [1, 2, 3, 4, 5], 1),
        (("1", "2", "5"), [1, 2, 5], 1),
        (("10", "8", "9"), [10, 8, 9], 1),
        (("-1.5", "0", "0,5", "2"), [-3, 0, 1, 4], 0.5),
        (("1000000001", "1000000002", "1000000004"), [1, 2, 4], 1),
    ],
)
def test_both_metrics_agree_with_scikit_learn(classes, steps, step_size):
    task = Task("t", classes=classes)
    labels, logits = draw_rows(len(classes))
    true = np.array(steps)[labels]
    predicted = np.array(steps)[logits.argmax(axis=1)]
    scores = score(task, labels, logits)
    assert scores["mae"] == pytest.approx(mean_absolute_error(true, predicted) * step_size)
    assert scores["qwk"] == pytest.approx(compute_kappa(true, predicted))

    weights = 1.0 + labels
    weighted = score_weighted(task, labels, logits, weights)
    assert weighted["qwk"] == pytest.approx(compute_kappa(true, predicted, sample_weight=weights))


def test_each_resample_has_the_scores_of_its_rows():
    labels, logits = draw_rows(5)
    predictions = logits.argmax(axis=1)
    estimates = bootstrap(STARS, labels, predictions, np.arange(len(labels)))
    assert len(estimates["qwk"].resamples) == RESAMPLES
    rng = np.random.default_rng(0)
    for index in range(3):
        rows = np.repeat(np.arange(len(labels)), draw_resample(rng, len(labels)))
        true, predicted = labels[rows], predictions[rows]
        assert estimates["accuracy"].resamples[index] == pytest.approx(np.mean(true == predicted))
        assert estimates["mae"].resamples[index] == pytest.approx(abs(true - predicted).mean())
        assert estimates["qwk"].resamples[index] == pytest.approx(compute_kappa(true, predicted))


@pytest.mark.parametrize("labels", [[0, 1, 3, 3, 4, 2, 1], [3, 3, 3]])
def test_a_constant_prediction_has_a_kappa_of_zero(labels):
    rows = np.arange(len(labels))
    estimates = bootstrap(STARS, np.array(labels), np.full(len(labels), 3), rows)
    assert str(estimates["qwk"]) == "0.000 (0.000 to 0.000)"


@pytest.mark.parametrize(
    ("classes", "is_ordered"),
    [
        (range(2), False),
        (range(3), True),
        (range(21), True),
        (range(22), False),
        (["1", "2", "many"], False),
        (["1.1", "1.10", "1.2"], False),
    ],
)
def test_only_a_few_different_numbers_are_a_scale(classes, is_ordered):
    task = Task("t", classes=tuple(map(str, classes)))
    scores = score(task, *draw_rows(len(task.classes)))
    assert ("mae" in scores, "qwk" in scores) == (is_ordered, is_ordered)
