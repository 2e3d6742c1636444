"""Prepares a few-shot task: keeps texts for self-training, and gives all its rows to train."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.data.rows.survey import read_texts
from tfbert.data.splitting.task_rows import TaskRows, mark_leaked_rows
from tfbert.data.tables.table import Table
from tfbert.data.tasks.source import TaskSource
from tfbert.data.unlabelled import read_unlabelled_texts, select_pool_texts
from tfbert.io.console import say, warn
from tfbert.kinds import kind_of
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.settings.flags import DataFrame

_MAX_FEW_SHOT_ROWS_PER_CLASS = 25  # in the median class
_MAX_FEW_SHOT_ROWS = 4096
_MAX_SELF_TRAINING_LABELS = 300  # up to so many, unlabelled texts help whatever the classes


@dataclass(frozen=True)
class TrainSurvey:
    """The user's train table and all of its surveyed rows, with a label or without."""

    table: Table
    rows: pd.DataFrame
    is_zero_shot: bool  # no row has a label, and --classes names the classes


def is_few_shot(task: Task, labels: np.ndarray) -> bool:
    """Tells whether a task has only a few rows for each class."""
    class_sizes = np.bincount(kind_of(task).get_class_ids(labels))
    max_rows = min(_MAX_FEW_SHOT_ROWS, 2 * _MAX_FEW_SHOT_ROWS_PER_CLASS * len(class_sizes))
    return bool(np.median(class_sizes) <= _MAX_FEW_SHOT_ROWS_PER_CLASS and len(labels) <= max_rows)


def keep_few_rows_for_training(
    tasks: Sequence[TaskRows], sources: Sequence[TaskSource], cross_validates: bool
) -> list[TaskRows]:
    """Undoes the default split of few-shot tasks, where dev and test cost much and tell little.

    Unless the run `cross_validates`, the split stays, and a message names the flags that undo it.
    A row has one split in all tasks, so a task that shares texts with one that has many rows stays.
    """
    has_few_rows = {
        rows.task.name: _has_few_rows(rows, source)
        for rows, source in zip(tasks, sources, strict=True)
    }
    other_tasks = [rows for rows in tasks if not has_few_rows[rows.task.name]]
    results = []
    for rows, source in zip(tasks, sources, strict=True):
        if not has_few_rows[rows.task.name] or _has_held_out_texts(rows, other_tasks):
            results.append(rows)
        else:
            results.append(_undo_split(rows, source, cross_validates))
    return results


def _has_few_rows(rows: TaskRows, source: TaskSource) -> bool:
    """Tells whether the task has the default split, and too few labels to spare any."""
    is_zero_shot = rows.pool is not None and not rows.pool.has_labels
    if not source.has_default_splits or kind_of(rows.task).has_windows or is_zero_shot:
        return False
    self_trains = rows.pool is not None and len(rows.pool.texts[0]) > 0
    labels = rows.frame["label_id"][rows.frame["table"] == "train"]
    return self_trains or is_few_shot(rows.task, column_to_array(labels))


def _has_held_out_texts(rows: TaskRows, other_tasks: Sequence[TaskRows]) -> bool:
    """Tells whether any of a task's texts is in the dev or test split of one of the others."""
    for other in other_tasks:
        held_out_keys = other.frame["key"][other.frame["split"] != "train"]
        if rows.frame["key"].isin(held_out_keys).any():
            return True
    return False


def _undo_split(rows: TaskRows, source: TaskSource, cross_validates: bool) -> TaskRows:
    task = rows.task
    frame = rows.frame
    from_train_table = frame["table"] == "train"
    finding = f"The {task.title} has only a few rows per class"
    if not cross_validates:
        flags = " ".join(f"--{split}_share 0" for split in source.shares)
        say(f"{finding}. With {flags}, finetune trains on all of them and cross-validates.")
        return rows
    if from_train_table.all():
        say(f"{finding}, so all are for training, and the score comes from cross-validation.")
    else:
        say(f"{finding}, so all rows of its train table are for training, and none for dev.")
    return replace(rows, frame=mark_leaked_rows(frame.assign(split=frame["table"])))


def collect_unlabelled_texts(
    source: TaskSource,
    survey: TrainSurvey,
    labelled_rows: pd.DataFrame,
    unlabelled_data: str | Path | DataFrame | None,
) -> Texts:
    """Returns the texts for self-training, or none if the task has too many labels to gain by it.

    They are those of the train table's rows without a label, and those of --unlabelled_data.
    """
    task = source.task
    no_texts: Texts = [[] for _ in task.text]
    labels = column_to_array(labelled_rows["label_id"][labelled_rows["table"] == "train"])
    if len(labels) > _MAX_SELF_TRAINING_LABELS and not is_few_shot(task, labels):
        if unlabelled_data is not None:
            warn(
                f"The {task.title} has too many labels to gain by --unlabelled_data. Try `distill`."
            )
        return no_texts

    blank_rows = survey.rows[survey.rows["label"] == ""]
    # A few gaps among the labels are no reason to train in another way.
    is_mostly_labelled = not survey.is_zero_shot and len(blank_rows) < len(labels)
    if is_mostly_labelled and unlabelled_data is None:
        return no_texts

    parts = [texts for _, texts in read_texts(survey.table, task, blank_rows)]
    if unlabelled_data is not None:
        parts.append(read_unlabelled_texts(unlabelled_data, [task], source.options)[task.name])
    texts = select_pool_texts(task, parts, labelled_keys=labelled_rows["key"])
    if survey.is_zero_shot and not texts[0]:
        raise TfbertError(f"{survey.table.path} has no texts to learn from. Check --text.")
    skipped_count = sum(len(part[0]) for part in parts) - len(texts[0])
    if skipped_count:
        skipped = counted(skipped_count, "unlabelled row")
        say(task.about(f"skipped {skipped}, as empty, duplicates of other rows, or too many."))
    return texts
