"""A table that `review` wrote: how it is recognised, and where its labels are."""

import re
from dataclasses import replace

from tfbert.data.tables.delimited import as_before_writing
from tfbert.data.tables.table import ReviewColumns, Table, matches
from tfbert.data.tables.tools import adapt_tool_export
from tfbert.io.console import say
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError

# Why `review` has put a row on top. The first two are no fair sample, and so are never scored.
TYPICAL, UNCERTAIN, RANDOM, DISPUTED = "typical", "uncertain", "random", "disputed"
_MARK = re.compile(f"(was )?({TYPICAL}|{UNCERTAIN}|{RANDOM}|{DISPUTED})")

USUAL_COLUMNS = ReviewColumns(suggestion="suggested_label", reason="reason")
# For a table that has a column of its own under one of those names.
PREFIXED_COLUMNS = ReviewColumns(suggestion="tfbert_suggested_label", reason="tfbert_reason")


def name_label_copy(label: str) -> str:
    """Names the column in which a person corrects labels that an adapter has worked out."""
    return f"{label}_for_tfbert"


def split_reason(cell: object) -> tuple[list[str], list[str]]:
    """Splits a cell of the reason column into `review`'s marks, and any notes of a person."""
    parts = [part.strip() for part in as_text(cell).split(",") if part.strip()]
    marks = [part for part in parts if _MARK.fullmatch(part)]
    return marks, [part for part in parts if part not in marks]


def recognize_review(table: Table) -> Table:
    """Notes which columns `review` has added, if any, and takes its guards off a CSV's cells."""
    if table.has(*PREFIXED_COLUMNS):
        columns = PREFIXED_COLUMNS
    elif table.has(*USUAL_COLUMNS) and _holds_marks(table, USUAL_COLUMNS.reason):
        columns = USUAL_COLUMNS
    else:
        return table
    if table.holds_only_text:
        table = as_before_writing(table)
    return replace(table, review_columns=columns)


def _holds_marks(table: Table, column: str) -> bool:
    """Tells `review`'s column from the user's own. A person may have written in a few cells."""
    index = table.index(column)
    marked = unmarked = 0
    for _, row in table.rows():
        if row[index]:
            marks, notes = split_reason(row[index])
            marked += bool(marks)
            unmarked += bool(notes and not marks)
    return marked >= unmarked


def adapt_reviewed(table: Table, label: str) -> Table:
    """Reads the labels that a person has filled in, which no tool's adapter may settle again.

    An adapter still says which columns are the text and the label, and adds those that are missing.
    """
    asks_for_marks = table.review_columns == USUAL_COLUMNS and label == USUAL_COLUMNS.reason
    if asks_for_marks and table.has(f"input_{label}"):
        raise TfbertError(
            f"The column {label!r} of {table.path} says why review chose each row, and your own "
            f"labels were renamed. Give --label input_{label}."
        )
    copies = [name_label_copy(name) for name in table.header]
    added = [name for name in (*USUAL_COLUMNS, *PREFIXED_COLUMNS, *copies) if table.has(name)]
    export = adapt_tool_export(table.without_columns(list(map(table.index, added))), label)
    missing = [name for name in export.header if not table.has(name)]
    table = table.with_cells({name: export.cells(name, "review") for name in missing})
    table = replace(table, usual=export.usual)

    column = label if table.has(label) else table.usual.get("label", label)
    copy = name_label_copy(column)
    if not table.has(copy):
        return table
    say(f"{table.path}: reading the labels of {column!r} from {copy!r}.")
    labels = table.cells(copy, "review")
    indices = matches(table.header, column)
    name = table.header[indices[0]] if indices else column
    return table.without_columns(indices[1:]).with_cells({name: labels})
