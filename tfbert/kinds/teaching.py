"""Whether a teacher's task has the answers of a student's, and in which order."""

from dataclasses import replace

from tfbert.kinds.class_labels import task_indices
from tfbert.tasks import Task


def aligned(own: Task, task: Task) -> tuple[Task, list[int] | slice] | None:
    """The teacher's `own` task with the student's classes, and which of its outputs those are."""
    if own.kind != task.kind or not (own.takes_either or len(own.text) == len(task.text)):
        return None
    if not task.classes:
        return own, slice(None)
    places = task_indices(own, task.classes)
    order = [place for name in task.classes if (place := places[name]) is not None]
    if not len(set(order)) == len(own.classes) == len(task.classes):
        return None
    thresholds = tuple(own.thresholds[place] for place in order) if own.thresholds else ()
    return replace(own, classes=task.classes, thresholds=thresholds), order
