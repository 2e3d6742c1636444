"""Completes a task with what only its train table can say: its columns, and its task type."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tfbert.data.duplicates import find_main_column
from tfbert.data.rows.survey import open_table
from tfbert.data.tables.header import MissingColumnsError, find_columns
from tfbert.data.tables.table import Table
from tfbert.data.tasks.source import TaskSource, add_keys
from tfbert.data.tasks.task_type import infer_kind_from_labels
from tfbert.io.console import say
from tfbert.kinds import kind_of


class OpenedTask(NamedTuple):
    """A task that its train table has completed, and that table."""

    source: TaskSource
    table: Table


def open_train_table(source: TaskSource, with_labels: bool = True) -> OpenedTask:
    """Opens the train table, and fills in the keys that the user has left open."""
    source, table = _open_and_find_columns(source, with_labels)
    source = _add_main_text(source, table)
    if "kind" in source.keys or not table.has(source.task.label):
        return OpenedTask(source, table)

    kind = infer_kind_from_labels(table, source.task)
    if kind is not None:
        say(f"{table.path} has lists under {source.task.label!r}, so its --kind is {kind}.")
        source = add_keys(source, {"kind": kind})
    options = replace(table.options, has_words=kind_of(source.task).reading.has_words)
    return OpenedTask(source, replace(table, options=options))


def _open_and_find_columns(source: TaskSource, with_labels: bool) -> OpenedTask:
    """Opens the table. Where the default columns are missing, it tries other common names."""
    requested = source.task
    data = source.files["train"]
    try:
        table = open_table(data, requested, source.options, with_labels=with_labels)
    except MissingColumnsError as error:
        source = _add_defaults(source, _guess_columns(source, error.header))
        if source.task == requested:
            raise
        table = open_table(data, source.task, source.options, with_labels=with_labels)
    if len(source.task.text) == 1:
        source = _add_defaults(source, table.default_columns)
    if source.task != requested:
        names = ", ".join(map(repr, [*source.task.text, source.task.label]))
        say(f"{table.path}: reading the columns {names}.")
    return OpenedTask(source, table)


def _add_defaults(source: TaskSource, defaults: Mapping[str, Any]) -> TaskSource:
    open_keys = {key: value for key, value in defaults.items() if key not in source.keys}
    return add_keys(source, open_keys)


def _guess_columns(source: TaskSource, header: Sequence[object]) -> dict[str, Any]:
    """Chooses for each column the first of the task type's common names that the header has."""
    chosen = []
    for common_names in kind_of(source.task).reading.columns:
        present = [name for name in common_names if find_columns(header, name)]
        chosen.append(present[0] if present else common_names[0])
    return {"text": chosen[:-1], "label": chosen[-1]}


def _add_main_text(source: TaskSource, table: Table) -> TaskSource:
    """Notes which of several text columns decides whether rows are duplicates, if one does."""
    task = source.task
    if len(task.text) == 1 or kind_of(task).has_windows or task.symmetric:
        return source
    first_chunk = next(table.chunks(task.text))
    main_column = find_main_column(first_chunk.columns)
    if main_column is None:
        return source
    return add_keys(source, {"main_text": main_column})
