"""Applies to tasks the flags that only some task types have, such as --doc_stride."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfbert.kinds import KINDS, kind_of
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task
from tfbert.settings.task_file import KIND_KEYS


def apply_task_flags(tasks: Sequence[Task], flags: Mapping[str, Any]) -> tuple[Task, ...]:
    """Returns the tasks, each with the values of those flags that its type has.

    A flag that fits none of the tasks is refused.
    """
    values = {key: flags[key] for key in KIND_KEYS if flags.get(key) is not None}
    for key in values:
        if not any(key in kind_of(task).reading.keys for task in tasks):
            raise TfbertError(
                f"--{key} is for {name_kinds_with_key(key)}, which no task here has. Drop it."
            )

    changed_tasks = []
    for task in tasks:
        task_keys = kind_of(task).reading.keys
        changes = {key: value for key, value in values.items() if key in task_keys}
        changed_tasks.append(replace(task, **changes))
    return tuple(changed_tasks)


def apply_label_flag(task: Task, label: str | Sequence[str] | None) -> Task:
    """Returns the task for a table whose labels are in this column, or in these columns."""
    relabelled = task.with_label_columns(label)
    if relabelled.label_columns and task.kind != "multilabel":
        raise TfbertError("Only a multi-label task has several label columns. Give one.")
    return relabelled


def name_kinds_with_key(key: str) -> str:
    """Returns a phrase for a message, such as "the task type tagging or span"."""
    names = [name for name, kind in KINDS.items() if key in kind.reading.keys]
    return "the task type " + " or ".join(names)
