"""Reads unlabelled texts, for self-training and for distillation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.data.duplicates import hash_task_rows
from tfbert.data.rows.survey import open_table
from tfbert.data.tables.header import MissingColumnsError
from tfbert.data.tables.source import Source
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, concatenate_texts, select_texts
from tfbert.settings.flags import DataFrame
from tfbert.settings.table import TableOptions

_MAX_POOL_TEXTS = 50_000


@dataclass(frozen=True)
class Pool:
    """What a few-shot task learns from beside its labels: unlabelled texts, and descriptions."""

    texts: Texts  # none is a duplicate of another, or of a labelled row
    descriptions: Mapping[str, str]  # by class
    has_labels: bool = True  # False for a zero-shot task, whose train rows are its classes' names


def select_pool_texts(task: Task, parts: Sequence[Texts], labelled_keys: pd.Series) -> Texts:
    """Joins unlabelled texts, and drops the empty ones, the duplicates and any over the limit.

    `labelled_keys` are the hashes of the labelled rows, in every split.
    """
    no_texts: Texts = [[] for _ in task.text]
    texts = concatenate_texts(no_texts, *parts)
    keys = pd.Series(hash_task_rows(task, texts))
    is_filled = np.array([any(map(str.strip, row)) for row in zip(*texts, strict=True)], bool)
    usable = np.flatnonzero(is_filled & ~keys.isin(labelled_keys) & ~keys.duplicated())
    # In a random order, so that a run which reads only the first has a fair sample.
    shuffled = np.random.default_rng(0).permutation(usable)
    return select_texts(texts, shuffled[:_MAX_POOL_TEXTS])


def read_unlabelled_texts(
    data: str | Path | DataFrame, tasks: Sequence[Task], options: TableOptions
) -> dict[str, list[list[str]]]:
    """Returns the text columns of each task whose columns the table has, by the task's name.

    No other column is read, not even a label's. A .txt file that is no table has a text on each
    line, and serves all tasks with one text column.
    """
    texts_by_task = {}
    errors = []
    for task in tasks:
        try:
            chunks = open_table(data, task, options, with_labels=False).chunks(task.text)
            texts_by_task[task.name] = concatenate_texts(*(chunk.columns for chunk in chunks))
        except TfbertError as error:
            errors.append(error)
    read_errors = [error for error in errors if not isinstance(error, MissingColumnsError)]
    if texts_by_task and not read_errors:
        return texts_by_task

    single_text_tasks = [task for task in tasks if len(task.text) == 1]
    may_be_lines = _is_text_file(data) and not options.is_delimited
    if not texts_by_task and single_text_tasks and may_be_lines:
        lines = Source(Path(str(data))).read_lines(options.encoding)
        texts = [text for text in map(str.strip, lines) if text]
        return {task.name: [texts] for task in single_text_tasks}
    raise read_errors[0] if read_errors else errors[0]


def _is_text_file(data: str | Path | DataFrame) -> bool:
    if not isinstance(data, str | Path):
        return False
    return Source(Path(data)).suffix == ".txt" and Path(data).is_file()
