"""Labels in other shapes: a 0 or a 1 for each, or several columns of one name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfbert.data.tables.table import Table, matches
from tfbert.runtime.cells import CellError, as_text, parse_structure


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
    """Reads labels that are a 0 or a 1 for each class as the names of the classes with a 1.

    A list of such marks names its classes by their places, and an object by its keys.
    """
    if table.options.has_words or not any(map(_marks, table.first_cells(label)[:1])):
        return table
    label_index = table.index(label)
    text_index = table.index(text)
    list_lengths = set()  # an object counts as 0
    label_sets = set()
    has_mark_for_each_word = True
    for _, row in table.rows():
        cell = row[label_index]
        if as_text(cell).strip() in ("", "[]"):
            continue
        marks = _marks(cell)
        if marks is None:
            return table
        list_lengths.add(len(marks) if isinstance(parse_structure(cell), list) else 0)
        label_sets.add(tuple(name for name in marks if marks[name]))
        words = row[text_index]
        if not isinstance(words, list):
            words = as_text(words).split()
        has_mark_for_each_word &= len(words) == len(marks)

    if list_lengths != {0}:
        # Lists may instead be class ids, as in [1] or in [0, 1] every time, or a tag for each word.
        may_be_ids = len(list_lengths) > 1 or list_lengths == {1} or len(label_sets) == 1
        if may_be_ids or has_mark_for_each_word:
            return table

    def read_names(_: int, row: Sequence[Any]) -> Any:
        marks = _marks(row[label_index])
        return row[label_index] if marks is None else [name for name in marks if marks[name]]

    has_one_label_each = set(map(len, label_sets)) == {1}
    table = table.with_columns({table.header[label_index]: read_names})
    return replace(table, is_multilabel=not has_one_label_each)


def _marks(cell: Any) -> dict[str, Any] | None:
    try:
        value = parse_structure(cell)
    except CellError:
        return None
    marks = dict(enumerate(value)) if isinstance(value, list) else value
    if not (isinstance(marks, dict) and marks):
        return None
    are_marks = all(isinstance(each, int | float) and each in (0, 1) for each in marks.values())
    return {str(name): mark for name, mark in marks.items()} if are_marks else None
