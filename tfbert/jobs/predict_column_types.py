"""The types that the columns of `predict` have in Parquet."""

from collections.abc import Collection, Iterable

from tfbert.data.tables.table import ColumnType
from tfbert.runtime.column_types import choose_cell_type, to_arrow_type
from tfbert.runtime.task import Task


def choose_column_types(
    task: Task, names: Iterable[str], are_words: Collection[bool]
) -> dict[str, ColumnType]:
    """Returns the type of each of these columns.

    `are_words` holds True if any text is a list of words, and False if any is a plain string.
    """
    types = {}
    for name in names:
        cell_type = choose_cell_type(task, name, are_words)
        types[name] = None if cell_type is None else to_arrow_type(cell_type)
    return types
