"""Finds the tasks whose labels follow from another task's, and weighs their heads.

`runtime/hierarchy.py` then decides such tasks together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
from scipy.special import softmax

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.shared_rows import ABSENT, SharedRows, align_rows
from tfbert.runtime.hierarchy import pool_evidence, tabulate_membership
from tfbert.runtime.task import Parent, Task

# Real tables have a few wrong labels, so the lookup may fail for this share of the rows,
_MAX_EXCEPTION_SHARE = 0.01
# but not for much of any one class of the parent, which might be rare.
_MAX_EXCEPTION_SHARE_OF_CLASS = 0.1
# A child class's first row fits any lookup. So many must confirm it, beside the largest class.
_MIN_CONFIRMING_ROWS = 10

_DEFAULT_WEIGHT = 0.5
_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_MIN_ROWS_TO_WEIGH = 100


def find_parents(records: RecordSet, group: Sequence[Task]) -> dict[str, list[Parent]]:
    """Returns the parents of each of the finest tasks, among tasks that label the same rows.

    In a chain, the finest task has all the others as its parents, and so settles them all.
    """
    classifiers = [task for task in group if task.kind == "classification"]
    if len(classifiers) < 2:
        return {}
    train = align_rows(records, "train", classifiers)
    lookups = {}
    for child, parent in permutations(classifiers, 2):
        class_ids = _find_lookup(train, child, parent)
        # Of two columns that are the same but for their names, the first is the child.
        if class_ids is not None and (parent.name, child.name) not in lookups:
            lookups[child.name, parent.name] = class_ids

    all_parents = {parent_name for _, parent_name in lookups}
    parents: dict[str, list[Parent]] = {}
    for (child_name, parent_name), class_ids in lookups.items():
        if child_name not in all_parents:
            link = Parent(parent_name, class_ids, _DEFAULT_WEIGHT)
            parents.setdefault(child_name, []).append(link)
    return parents


def weigh_parent(
    child: Task, parent: Parent, dev: SharedRows, logits: Mapping[str, np.ndarray]
) -> Parent:
    """Gives a parent's head the weight at which its dev rows have the lowest loss.

    `logits` are those of each task's own ensemble, for all rows of `dev`.
    """
    rows = dev.find_rows(parent.task)
    if len(rows) < _MIN_ROWS_TO_WEIGH:
        return parent
    labels = dev.records.splits["dev"][parent.task].labels
    child_logits = logits[child.name][rows]
    parent_logits = logits[parent.task][rows]
    class_count = parent_logits.shape[1]
    membership = tabulate_membership(parent, class_count)

    def compute_loss(candidate: Parent) -> float:
        pooled = pool_evidence(child_logits, parent_logits, candidate, class_count)
        probabilities = softmax(pooled.astype(np.float64), axis=1) @ membership
        return -float(np.log(probabilities[np.arange(len(rows)), labels] + 1e-12).mean())

    return min((replace(parent, weight=weight) for weight in _WEIGHTS), key=compute_loss)


def _find_lookup(train: SharedRows, child: Task, parent: Task) -> tuple[int, ...] | None:
    """Returns the parent's class for each class of the child, if the one follows from the other."""
    child_indices = train.indices[child.name]
    parent_indices = train.indices[parent.name]
    has_both = (child_indices != ABSENT) & (parent_indices != ABSENT)
    all_child_labels = train.records.train(child).labels
    all_parent_labels = train.records.train(parent).labels
    counts = np.zeros((len(child.classes), len(parent.classes)), int)
    pairs = (all_child_labels[child_indices[has_both]], all_parent_labels[parent_indices[has_both]])
    np.add.at(counts, pairs, 1)

    # Every trained class of the child must have a parent, and every one of the parent a child.
    is_seen = counts.sum(axis=1) > 0
    class_ids = counts.argmax(axis=1)
    if not is_seen[all_child_labels].all():
        return None
    if not np.isin(all_parent_labels, class_ids[is_seen]).all():
        return None

    fitting = counts * (class_ids[:, None] == np.arange(len(parent.classes)))
    exceptions = (counts - fitting).sum(axis=0)  # by the parent's class
    if exceptions.sum() > _MAX_EXCEPTION_SHARE * counts.sum():
        return None
    if (exceptions > _MAX_EXCEPTION_SHARE_OF_CLASS * counts.sum(axis=0)).any():
        return None
    confirming = np.maximum(fitting - 1, 0).sum(axis=0)
    if confirming.sum() - confirming.max() < _MIN_CONFIRMING_ROWS:
        return None
    return tuple(class_ids.tolist())
