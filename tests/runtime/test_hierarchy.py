"""Deciding a task together with its parents."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from tfbert.runtime.hierarchy import add_relatives, reconcile
from tfbert.runtime.task import Parent, Task

LOOKUP = np.array([0, 0, 0, 1, 1, 2])
CATEGORY = Task("category", classes=tuple("abc"))
INTENT = Task("intent", classes=tuple("uvwxyz"))


def with_parent(task, weight):
    return replace(task, parents=(Parent("category", tuple(LOOKUP.tolist()), weight),))


def draw_logits(**class_counts):
    rng = np.random.default_rng(0)
    return {
        name: rng.normal(0, 2, (500, count)).astype(np.float32)
        for name, count in class_counts.items()
    }


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_the_pair_with_the_most_expected_hits_is_chosen(weight):
    logits = draw_logits(category=3, intent=6)
    joint = reconcile([CATEGORY, with_parent(INTENT, weight)], logits)

    for row in range(500):
        intents = softmax(logits["intent"][row].astype(float))
        summed = np.bincount(LOOKUP, intents)
        pooled = summed ** (1 - weight) * softmax(logits["category"][row].astype(float)) ** weight
        pooled /= pooled.sum()
        intents *= (pooled / summed)[LOOKUP]
        best = np.argmax(intents + pooled[LOOKUP])

        assert joint["intent"][row].argmax() == best
        assert joint["category"][row].argmax() == LOOKUP[best]
        if best == intents.argmax() and LOOKUP[best] == pooled.argmax():
            np.testing.assert_allclose(softmax(joint["intent"][row]), intents, atol=1e-3)
            np.testing.assert_allclose(softmax(joint["category"][row]), pooled, atol=1e-3)


def test_a_parent_of_two_children_contradicts_neither():
    tasks = [CATEGORY, with_parent(INTENT, 0.5), with_parent(replace(INTENT, name="team"), 0.5)]
    joint = reconcile(tasks, draw_logits(category=3, intent=6, team=6))
    for child in ("intent", "team"):
        assert (LOOKUP[joint[child].argmax(axis=1)] == joint["category"].argmax(axis=1)).all()


def test_a_task_outside_the_hierarchy_is_left_alone():
    tasks = [Task("mood", classes=("0", "1")), CATEGORY, with_parent(INTENT, 0.5)]
    logits = draw_logits(mood=2, category=3, intent=6)
    assert reconcile(tasks, logits)["mood"] is logits["mood"]
    assert add_relatives(["mood"], tasks) == ["mood"]
    assert add_relatives(["category"], tasks) == ["category", "intent"]
