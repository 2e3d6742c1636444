"""Decides what several label columns are: one multi-label task, or a task for each."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfbert.data.tables.table import Table
from tfbert.data.tasks.source import SplitFiles, TaskSource, build_source
from tfbert.data.tasks.task_file import RESERVED_TASK_NAMES
from tfbert.data.tasks.train_table import open_train_table
from tfbert.io.console import quietly, say
from tfbert.io.files import slugify
from tfbert.kinds.label_spelling import normalize_labels, parse_number
from tfbert.kinds.multilabel_cells import is_mark
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError, list_quoted
from tfbert.runtime.task import Task
from tfbert.settings.table import TABLE_OPTIONS

# One other label among the 0s and 1s, or this share, is a fault. The multi-label reader names it.
_MAX_SHARE_OF_FAULTS = 0.02
_MAX_NUMERIC_CLASSES = 20  # a column with more numbers than this, and some fractions, is a quantity


def name_task_after(label: str) -> str:
    """Returns the name of the task that learns this column."""
    name = slugify(label).lower()
    return Task.label if name in RESERVED_TASK_NAMES else name


def build_column_tasks(
    columns: Sequence[str], flags: Mapping[str, Any], files: SplitFiles
) -> list[TaskSource]:
    """Returns a task for each label column, or one multi-label task if all hold only 0 and 1.

    --kind decides instead, if it is given.
    """
    keys = dict(flags)
    if keys.get("kind") == "multilabel":
        return [build_source(Task.label, keys, files)]

    # Each task opens the table again, and then says what there is to say of it.
    with quietly(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        together = build_source(Task.label, _select_reading_keys(keys), files)
        table = open_train_table(together).table
    label_counts = _count_labels(table, columns)
    if "kind" not in keys and all(map(_holds_marks, label_counts)):
        return [build_source(Task.label, keys, files)]

    names = [name_task_after(column) for column in columns]
    if len(set(names)) < len(names):
        raise TfbertError(
            f"The columns {list_quoted(columns)} would give two tasks the same name. "
            "Name each column once, or name the tasks in a task file."
        )
    if "classes" in keys:
        raise TfbertError("--classes is for one label column. Name one, or use a task file.")

    # Later tasks keep the first one's splits. The finest classes need the stratifying the most.
    finest_counts = max(label_counts, key=_count_classes)
    sources = []
    for name, column, counts in zip(names, columns, label_counts, strict=True):
        own_keys = keys | {"label": column}
        if "kind" not in keys and _is_quantity(counts):
            say(f"{column!r} holds {len(counts):,} different numbers, so its task is regression.")
            own_keys["kind"] = "regression"
        source = build_source(name, own_keys, files)
        sources.append(replace(source, is_split_first=counts is finest_counts))
    return sources


def _select_reading_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys that find the table and its columns, whatever the task types will be."""
    return {key: value for key, value in keys.items() if key in ("text", "label", *TABLE_OPTIONS)}


def _count_labels(table: Table, columns: Sequence[str]) -> list[Counter[str]]:
    """Counts the labels of each column. A blank or a mark of a missing label is not counted."""
    indices = [table.index(column) for column in columns]
    cell_counts = [Counter[str]() for _ in columns]
    for _, row in table.rows():
        for counts, index in zip(cell_counts, indices, strict=True):
            counts[as_text(row[index])] += 1

    label_counts = []
    for counts in cell_counts:
        labels = normalize_labels(list(counts), table.options.missing_label)
        by_label = Counter[str]()
        for label, count in zip(labels, counts.values(), strict=True):
            if label:
                by_label[label] += count
        label_counts.append(by_label)
    return label_counts


def _holds_marks(counts: Counter[str]) -> bool:
    mark_count = sum(count for label, count in counts.items() if is_mark(label))
    other_count = counts.total() - mark_count
    allowed_faults = max(_MAX_SHARE_OF_FAULTS * mark_count, min(mark_count, 1))
    return other_count <= allowed_faults


def _count_classes(counts: Counter[str]) -> int:
    """Counts a column's classes, of which a quantity has none."""
    return 0 if _is_quantity(counts) else len(counts)


def _is_quantity(counts: Counter[str]) -> bool:
    numbers = [parse_number(label) for label in counts]
    if len(numbers) <= _MAX_NUMERIC_CLASSES or None in numbers:
        return False
    return any(number is not None and number % 1 != 0 for number in numbers)
