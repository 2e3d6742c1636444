"""The tables of mistakes, and of the scores by class."""

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from tests.reports.scores import TASK, score_outputs
from tfbert.reports.mistakes import tabulate_mistakes
from tfbert.reports.task_types import view_of
from tfbert.runtime.task import Task


def test_mistakes_are_ranked_and_supports_are_the_true_counts():
    result = score_outputs([0, 0, 0, 1], [[9, 0, 0], [0, 5, 0], [0, 0, 1], [0, 0, 3]])
    lists = {
        title: list(map(int, each["row"]))
        for title, each in tabulate_mistakes(TASK, result).items()
    }
    assert lists == {"Most confident mistakes": [1, 3, 2], "Furthest from the truth": [2, 1, 3]}
    names, *columns = (
        view_of(TASK).build_score_tables(result.labels, result.outputs)["Classes"].values()
    )
    expected = precision_recall_fscore_support(
        result.labels, result.outputs.argmax(axis=1), zero_division=0
    )
    assert tuple(names) == TASK.classes
    np.testing.assert_allclose(columns, expected)


def test_of_many_classes_the_worst_and_the_most_confused_come_first():
    task = Task("t", classes=tuple("abcdefghijklmnop"))
    labels = np.repeat(np.arange(15), 4)
    answers = labels.copy()
    answers[labels == 9], answers[0] = 3, 1
    scores, pairs = view_of(task).build_score_tables(labels, np.eye(16)[answers]).values()
    assert (scores["class"][:2], scores["class"][-1]) == (["j", "d"], "p")
    assert list(zip(*pairs.values(), strict=True)) == [("j", "d", 4), ("a", "b", 1)]
