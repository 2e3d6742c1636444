"""Setting a task's keys from a job's flags, where only some kinds have those keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfbert.errors import TfbertError
from tfbert.kinds import KINDS, kind_of
from tfbert.settings.windows import KIND_KEYS
from tfbert.tasks import Task


def with_flags(tasks: Sequence[Task], flags: Mapping[str, Any]) -> tuple[Task, ...]:
    """Each task gets those that it has. A flag that none has is refused."""
    given = {key: flags[key] for key in KIND_KEYS if flags.get(key) is not None}
    for key in given:
        if not any(key in kind_of(task).READING.keys for task in tasks):
            raise TfbertError(f"--{key} is for {owners(key)}, and no task here is. Drop it.")
    return tuple(
        replace(task, **{k: v for k, v in given.items() if k in kind_of(task).READING.keys})
        for task in tasks
    )


def labelled_by(task: Task, label: str | Sequence[str] | None) -> Task:
    """The task for a table with this label column, or these."""
    is_multilabel = kind_of(task) is KINDS["multilabel"]
    if (task := task.labelled_by(label)).label_columns and not is_multilabel:
        raise TfbertError("Only the kind multilabel has several label columns. Give one.")
    return task


def owners(key: str) -> str:
    return "the kind " + " or ".join(n for n, kind in KINDS.items() if key in kind.READING.keys)
