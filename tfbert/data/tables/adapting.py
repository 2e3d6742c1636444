"""Makes a table fit for training, whichever tool wrote it and whatever its shape."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

from tfbert.data.tables.header import MissingColumnsError
from tfbert.data.tables.inner_rows import find_inner_rows, is_parent_key, read_inner_table
from tfbert.data.tables.label_shapes import join_repeated_columns, name_multi_hot_labels
from tfbert.data.tables.reviewed import adapt_reviewed, recognize_review
from tfbert.data.tables.surveys import adapt_survey, is_survey_export
from tfbert.data.tables.table import Table, build_no_rows_error
from tfbert.data.tables.tools import adapt_tool_export, is_tool_export
from tfbert.data.tables.word_rows import group_words_into_sentences
from tfbert.runtime.errors import list_quoted


def adapt_for_training(table: Table, names: Sequence[str], implied: Sequence[str]) -> Table:
    """Returns a table with the named columns and a row for each example.

    `names` and `implied` are as in `read_table`. Each step leaves alone a table that it is not for.
    """
    text = names[0]
    label = implied[-1]

    # Find the rows that are examples.
    if _may_have_inner_table(table, text):
        table = read_inner_table(table, names)
    table = recognize_review(table, label)
    table = adapt_survey(table, label)
    if table.extra_headers and not table.has_rows():
        raise build_no_rows_error(table.path)

    # Make the columns that were asked for.
    table = table.with_nested([*names, label])
    adapt_labels = adapt_reviewed if table.is_reviewed else adapt_tool_export
    table = adapt_labels(table, label)
    table = join_repeated_columns(table, label)
    table = _add_default_columns(table, names)
    require_columns(table, names)

    # Give their cells the shape that the task types read.
    has_one_text_column = len(implied) == 2
    if has_one_text_column:
        table = group_words_into_sentences(table, text, label)
    if table.has(label):
        table = name_multi_hot_labels(table, text, label)
    return table


def is_known_export(header: Sequence[object]) -> bool:
    """Tells whether a header is that of a labelling tool or a survey that has an adapter."""
    return is_tool_export(header) or is_survey_export(header)


def require_columns(table: Table, names: Sequence[str]) -> None:
    """Raises a `MissingColumnsError` unless the table has all of these columns."""
    if table.has(*names):
        return
    nested_names = _list_nested_names(table)
    hint = ""
    if nested_names:
        hint = f"A name with dots reaches within a cell: {list_quoted(nested_names)}."
    raise MissingColumnsError(table.path, [table.header], names, is_sure=True, hint=hint)


def _may_have_inner_table(table: Table, text: str) -> bool:
    if table.holds_only_text or is_known_export(table.header):
        return False
    return not _has_one_text_per_row(table, text)


def _has_one_text_per_row(table: Table, name: str) -> bool:
    """Tells whether the name is a column, or leads to one value within a column's cells."""
    if table.has(name):
        return True
    table = table.with_nested([name])
    if not table.has(name):
        return False
    # A list of texts would be several rows.
    return not any(isinstance(cell, list) for cell in table.first_cells(name))


def _add_default_columns(table: Table, names: Sequence[str]) -> Table:
    """Copies an export's own columns to `text` and `label`, where those are asked for."""
    for default_name, export_name in table.default_columns.items():
        if default_name in names and not table.has(default_name):
            get_cell = partial(_get_cell, table.index(export_name))
            table = table.with_columns({default_name: get_cell})
    return table


def _get_cell(index: int, place: int, row: Sequence[Any]) -> Any:
    return row[index]


def _list_nested_names(table: Table) -> list[str]:
    """Returns the dotted names of the values within the first row's cells, for a message."""
    _, first_row = next(table.rows())
    cells = dict(zip(table.header, first_row, strict=True))
    objects = [(name, cell) for name, cell in cells.items() if isinstance(cell, dict)]
    objects += islice(find_inner_rows(cells), 1)
    names = []
    for path, fields in objects:
        names += [f"{path}.{key}" for key in fields if not is_parent_key(key)]
    return names
