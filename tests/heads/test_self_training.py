"""Names and unlabelled texts, on made-up vectors whose classes are known."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tfbert.heads.linear_models import build_zero_layer, fit_softmax
from tfbert.heads.self_training import SelfTraining
from tfbert.kinds.class_texts import build_class_texts
from tfbert.runtime.task import Task

CLASSES, WIDTH = 6, 32
CENTRES = np.random.default_rng(0).normal(size=(CLASSES, WIDTH))


def texts(count, seed):
    labels = np.arange(count) % CLASSES
    noise = np.random.default_rng(seed).normal(0, 1.8, (count, WIDTH))
    return np.float32(CENTRES[labels] + noise + 5), labels


def accuracy(names, pool, labelled):
    named = range(len(names))
    head = SelfTraining(CLASSES, named, np.float32(names), texts(pool, 1)[0]).fit(
        *texts(labelled, 2)
    )
    vectors, labels = texts(900, 3)
    return np.mean(head(vectors).argmax(axis=1) == labels)


# Names lie apart from all texts, and point only roughly at their own.
NAMES = CENTRES + np.random.default_rng(4).normal(0, 1.3, CENTRES.shape) - 9


def test_names_teach_without_labels_and_unlabelled_texts_add_to_names_and_to_labels():
    assert 0.5 < accuracy(NAMES, 0, 6) < accuracy(NAMES, 600, 0) - 0.03
    assert accuracy(NAMES[:0], 0, 12) < accuracy(NAMES[:0], 600, 12) - 0.03


def test_names_that_the_labels_contradict_do_no_harm():
    assert accuracy(np.roll(NAMES, 1, axis=0), 600, 18) > accuracy(NAMES[:0], 600, 18) - 0.01


@pytest.mark.parametrize(
    ("classes", "described", "expected"),
    [
        (("card_lost", "TopUp", "a-b test"), {}, {0: "card lost", 1: "Top Up", 2: "a b test"}),
        (("0", "1", "-1", "2.5"), {}, {}),
        (("LABEL_0", "LABEL_3", "class2", "A"), {}, {}),
        (("0", "1"), {"0": "angry", "1": "glad"}, {0: "angry", 1: "glad"}),
        (("card", "垃圾"), {"card": "a lost one"}, {0: "card: a lost one", 1: "垃圾"}),
    ],
)
def test_only_names_that_say_something_stand_for_their_classes(classes, described, expected):
    assert build_class_texts(Task("t", classes=classes), described) == expected


def test_rows_weigh_as_in_scikit_learn():
    vectors, labels = texts(60, 5)
    vectors = vectors - vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1).mean()
    weights = np.float32(np.random.default_rng(6).uniform(0.1, 5, 60))
    ours = fit_softmax(
        vectors, labels, build_zero_layer(WIDTH, CLASSES), np.arange(CLASSES), weights
    )
    theirs = LogisticRegression(C=10, tol=1e-8).fit(vectors, labels, weights)
    np.testing.assert_allclose(ours.kernel, theirs.coef_.T, atol=0.1)
