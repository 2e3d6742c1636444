"""Decides a task together with its parents, so that their predictions never contradict each other.

A parent is a coarser task, such as the category of an intent. `ops` is NumPy, `keras.ops` or
`OnnxOps`, so that Python and the exported graphs decide alike.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .decisions import apply_class_thresholds, choose_classes
from .layout import Array
from .task import Parent, Task

_MIN_PROBABILITY = 1e-30  # keeps a logarithm finite
_WINNING_MARGIN = 1e-3  # of a logit, which is far more than any runtime's rounding


def add_relatives(names: Collection[str], tasks: Sequence[Task]) -> list[str]:
    """Returns these names, and those of all tasks that they are decided with, in model order."""
    wanted = set(names)
    families = [{task.name, *(parent.task for parent in task.parents)} for task in tasks]
    while True:
        touched_families = [family for family in families if family & wanted]
        relatives = wanted.union(*touched_families)
        if relatives == wanted:
            return [task.name for task in tasks if task.name in wanted]
        wanted = relatives


def list_hierarchy_tasks(tasks: Sequence[Task]) -> list[str]:
    """Returns the names of the tasks that have a parent or a child."""
    children = [task.name for task in tasks if task.parents]
    return add_relatives(children, tasks)


def reconcile(
    tasks: Sequence[Task], outputs: Mapping[str, Array], ops: Any = np
) -> dict[str, Array]:
    """Returns all outputs by task name, with new logits for those that are in a hierarchy.

    The class that is then chosen for a parent is always that of its child's class. A parent with
    several children is decided with the first, and the others keep to that decision.
    """
    tasks_by_name = {task.name: task for task in tasks}
    reconciled = dict(outputs)
    decided: set[str] = set()
    for child in tasks:
        if child.parents:
            reconciled |= _decide_family(child, tasks_by_name, reconciled, decided, ops)
            decided.update(parent.task for parent in child.parents)
    return reconciled


def pool_evidence(
    child_logits: Array, parent_logits: Array, parent: Parent, class_count: int, ops: Any = np
) -> Array:
    """Returns the child's logits, moved towards what a parent's head says of each group of classes.

    The odds within a group stay. The group's probability becomes a weighted geometric mean of its
    sum over the child's classes, and of the parent's own probability.
    """
    membership = tabulate_membership(parent, class_count)
    summed = ops.matmul(_softmax(child_logits, ops), membership)
    log_ratios = _log(_softmax(parent_logits, ops), ops) - _log(summed, ops)
    return child_logits + float(parent.weight) * ops.matmul(log_ratios, membership.T)


def tabulate_membership(parent: Parent, class_count: int) -> np.ndarray:
    """Returns a matrix of (child classes, parent classes), with a 1 in each row."""
    return (np.array(parent.class_ids)[:, None] == np.arange(class_count)).astype(np.float32)


def _decide_family(
    child: Task,
    tasks: Mapping[str, Task],
    logits: Mapping[str, Array],
    decided: Collection[str],
    ops: Any,
) -> dict[str, Array]:
    """Returns new logits for a child, and for those of its parents that are not `decided` yet."""
    child_logits = logits[child.name]
    for parent in child.parents:
        class_count = len(tasks[parent.task].classes)
        child_logits = pool_evidence(child_logits, logits[parent.task], parent, class_count, ops)
    child_probabilities = _softmax(child_logits, ops)

    # A child's class settles all parents. Its gain is how many of the tasks it should get right.
    gains = _softmax(apply_class_thresholds(child, child_logits), ops)
    open_parents = {}
    for parent in child.parents:
        task = tasks[parent.task]
        membership = tabulate_membership(parent, len(task.classes))
        if task.name in decided:
            is_decided_class = _mark(task, choose_classes(task, logits[task.name], ops), ops)
            more_than_any_gain = len(child.parents) + 2.0
            parent_gains = more_than_any_gain * ops.array(is_decided_class, "float32")
        else:
            parent_logits = _log(ops.matmul(child_probabilities, membership), ops)
            open_parents[task.name] = (parent_logits, membership)
            parent_gains = _softmax(apply_class_thresholds(task, parent_logits), ops)
        gains = gains + ops.matmul(parent_gains, membership.T)

    is_chosen = _mark(child, ops.argmax(gains, axis=1), ops)
    new_logits = {child.name: _make_winner(child, child_logits, is_chosen, ops)}
    for name, (parent_logits, membership) in open_parents.items():
        is_implied = ops.matmul(ops.array(is_chosen, "float32"), membership) > 0.5
        new_logits[name] = _make_winner(tasks[name], parent_logits, is_implied, ops)
    return new_logits


def _make_winner(task: Task, logits: Array, is_chosen: Array, ops: Any) -> Array:
    """Raises each row's chosen class just above the others, in the few rows where it is not."""
    scores = apply_class_thresholds(task, logits)
    best_other = ops.max(ops.where(is_chosen, -math.inf, scores), axis=1, keepdims=True)
    shortfalls = ops.maximum(best_other + _WINNING_MARGIN - scores, 0.0)
    return logits + ops.array(is_chosen, "float32") * shortfalls


def _mark(task: Task, class_ids: Array, ops: Any) -> Array:
    """Returns a mask of (rows, classes) that is true at each row's class."""
    return class_ids[:, None] == ops.arange(len(task.classes))


def _softmax(logits: Array, ops: Any) -> Array:
    powers = ops.exp(logits - ops.max(logits, axis=1, keepdims=True))
    return powers / ops.sum(powers, axis=1, keepdims=True)


def _log(probabilities: Array, ops: Any) -> Array:
    return ops.log(ops.maximum(probabilities, _MIN_PROBABILITY))
