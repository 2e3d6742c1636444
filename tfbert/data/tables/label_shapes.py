"""Labels in other shapes: a 0 or a 1 for each, or several columns of one name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfbert.data.tables.table import Table, matches
from tfbert.runtime.cells import CellError, as_text, structured


def join_repeated_columns(table: Table, label: str) -> Table:
    """Reads columns that share the label's name as one list. Jira writes one for each label."""
    indices = matches(table.header, label)
    if len(indices) < 2:
        return table

    def read_labels(_: int, row: Sequence[Any]) -> list[str] | None:
        cells = (as_text(row[index]).strip() for index in indices)
        return list(dict.fromkeys(filter(None, cells))) or None

    table = table.with_columns({table.header[indices[0]]: read_labels})
    return table.without_columns(indices[1:])


def with_named_marks(table: Table, text: str, label: str) -> Table:
    """A list of marks names its labels by their places, and an object by its keys."""
    if table.options.has_words or not any(map(_marks, table.first_cells(label)[:1])):
        return table
    index, words = table.index(label), table.index(text)
    shapes, sums, is_tagged = set(), set(), True
    for _, row in table.rows():
        if as_text(row[index]).strip() not in ("", "[]"):
            if (marks := _marks(row[index])) is None:
                return table
            shapes.add(len(marks) if isinstance(structured(row[index]), list) else 0)
            sums.add(tuple(name for name in marks if marks[name]))
            given = cell if isinstance(cell := row[words], list) else as_text(cell).split()
            is_tagged &= len(given) == len(marks)
    # Those might be ids, as in [1] or in [0, 1] every time, or else a tag for each word.
    if len(shapes) > 1 or shapes == {1} or (shapes != {0} and (is_tagged or len(sums) == 1)):
        return table

    def names(_: int, row: Sequence[Any]) -> Any:
        marks = _marks(row[index])
        return row[index] if marks is None else [name for name in marks if marks[name]]

    has_one_each = set(map(len, sums)) == {1}
    return replace(table.with_columns({table.header[index]: names}), is_multilabel=not has_one_each)


def _marks(cell: Any) -> dict[str, Any] | None:
    try:
        value = structured(cell)
    except CellError:
        return None
    marks = dict(enumerate(value)) if isinstance(value, list) else value
    if not (isinstance(marks, dict) and marks):
        return None
    are_marks = all(isinstance(each, int | float) and each in (0, 1) for each in marks.values())
    return {str(name): mark for name, mark in marks.items()} if are_marks else None
