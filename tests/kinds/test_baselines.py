import numpy as np
import pytest

from tfbert.kinds import kind_of
from tfbert.tasks import Task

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
