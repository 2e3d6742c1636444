"""Matches a teacher's task to the student's, whose classes may have another order or spelling."""

from dataclasses import replace
from typing import NamedTuple

from tfbert.kinds.labels import map_labels_to_ids
from tfbert.runtime.task import Task


class AlignedTask(NamedTuple):
    """A teacher's task, restated with the student's classes."""

    task: Task
    output_order: list[int] | slice  # puts the teacher's outputs in the student's order


def align_teacher_task(taught: Task, task: Task) -> AlignedTask | None:
    """Aligns the teacher's task `taught` with the student's `task`.

    Returns None if they differ in their type, their number of texts or their set of classes.
    """
    if taught.kind != task.kind or len(task.text) not in taught.text_column_counts:
        return None
    if not task.classes:
        return AlignedTask(taught, slice(None))

    teacher_indices = map_labels_to_ids(taught, task.classes)
    order = []
    for name in task.classes:
        index = teacher_indices[name]
        if index is not None:
            order.append(index)
    is_one_to_one = len(set(order)) == len(taught.classes) == len(task.classes)
    if not is_one_to_one:
        return None
    thresholds = tuple(taught.thresholds[index] for index in order) if taught.thresholds else ()
    return AlignedTask(replace(taught, classes=task.classes, thresholds=thresholds), order)
