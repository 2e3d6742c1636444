"""What only a task's train table can settle: the names of its columns, and its kind."""

from typing import Any

from tfbert.console import say
from tfbert.datasets.examples import open_table, read_for
from tfbert.datasets.sources import TaskSource
from tfbert.datasets.task_file import with_keys
from tfbert.kinds import kind_of
from tfbert.kinds.guessing import kind_of_lists
from tfbert.tables.columns import MissingColumnsError, matches
from tfbert.tables.table import Table


def settled(source: TaskSource, with_labels: bool = True) -> tuple[TaskSource, Table]:
    """The task, and its train table."""
    try:
        table = open_table(source.files["train"], source.task, source.options, with_labels)
    except MissingColumnsError as error:
        named = with_keys(source, _usual_columns(source, error))
        if named.task == source.task:
            raise
        source = named
        table = open_table(source.files["train"], source.task, source.options, with_labels)
        names = *named.task.text, named.task.label
        say(f"{table.path}: reading the columns {', '.join(map(repr, names))}.")
    if "kind" in source.keys or not matches(table.header, source.task.label):
        return source, table
    if kind := kind_of_lists(table, source.task):
        say(f"{table.path} has lists under {source.task.label!r}, so its --kind is {kind}.")
        source = with_keys(source, {"kind": kind})
    return source, read_for(source.task, table)


def _usual_columns(source: TaskSource, error: MissingColumnsError) -> dict[str, Any]:
    """For those that the user has not named, the first of a kind's usual names that is there."""
    *text, label = (
        next((name for name in names if matches(error.header, name)), names[0])
        for names in kind_of(source.task).READING.columns
    )
    return {k: v for k, v in {"text": text, "label": label}.items() if k not in source.keys}
