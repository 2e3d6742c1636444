"""The file that `review` writes: the user's table, with the columns that a person works in."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tfbert.data.rows.review_reasons import read_review_reasons
from tfbert.data.tables.header import find_columns
from tfbert.data.tables.new_columns import NewColumns, write_with_new_columns
from tfbert.data.tables.origins import ErrorValue
from tfbert.data.tables.reviewed import (
    DISPUTED,
    PLAIN_COLUMNS,
    PREFIXED_COLUMNS,
    name_label_copy,
    owns_plain_columns,
    split_reason,
)
from tfbert.data.tables.table import ReviewColumns, Table
from tfbert.data.tables.writing import holds_lists
from tfbert.io.console import say
from tfbert.runtime.cells import as_text
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.settings.table import SEPARATOR_WORDS


@dataclass(frozen=True)
class ReviewedRows:
    """What `review` has found. A row is known by its index in these sequences."""

    places: Sequence[int]
    texts: Texts
    labels: Sequence[Any]  # a name or a list of names, or None
    suggestions: Sequence[Any]  # likewise
    is_multilabel: bool
    top: Mapping[int, str]  # the rows to put first, with the reason, which may be empty

    @property
    def label_type(self) -> pa.DataType:
        """The type of a column of labels or suggestions."""
        return pa.list_(pa.string()) if self.is_multilabel else pa.string()


class _Column(NamedTuple):
    """A column to add to the table, with a cell for each row."""

    type: pa.DataType
    cells: Sequence[Any]


def write_review(output: Path, table: Table, task: Task, rows: ReviewedRows) -> list[str]:
    """Writes the table with its top rows first, and returns the columns to fill labels into."""
    given = table.as_given()
    columns = {}
    # A person has to see a text that an adapter has taken from within another cell.
    for name, texts in zip(task.text, rows.texts, strict=True):
        if not given.has(name):
            columns[name] = _Column(pa.string(), list(map(str, texts)))

    if task.label_columns:
        label_columns = list(task.label_columns)
        for name in label_columns:
            if not given.has(name):
                columns[name] = _Column(pa.string(), _read_column(table, name, len(rows.places)))
    else:
        name = _choose_label_column(table, task.label)
        label_columns = [name]
        if not given.has(name):
            columns[name] = _Column(rows.label_type, _format_labels(rows.labels, task, output))

    review_columns = _make_review_columns(output, table, task, rows)
    columns |= review_columns
    new_columns = NewColumns(
        types={name: column.type for name, column in columns.items()},
        cells=_iter_top_rows_first(rows, list(columns.values())),
        top=[*table.extra_headers, *(rows.places[row] for row in rows.top)],
        replaced=[given.header[given.index(name)] for name in review_columns if given.has(name)],
    )
    write_with_new_columns(output, table, new_columns, count=len(rows.places))
    return label_columns


def _make_review_columns(
    output: Path, table: Table, task: Task, rows: ReviewedRows
) -> dict[str, _Column]:
    """Returns the columns of the suggested labels and of the reasons, by their names."""
    suggestions = _format_labels(rows.suggestions, task, output)
    names = _choose_review_columns(table, task, dict(zip(rows.places, suggestions, strict=True)))
    reasons = _make_reasons(table, rows, keeps_notes=names == table.review_columns)
    has_marks = any(split_reason(reason)[0] for reason in reasons if reason)
    if not has_marks and not _read_filled_cells(table, names.suggestion):
        # Without a mark, the next round could not tell these suggestions from the user's own.
        suggestions = _format_labels(_drop_agreeing_suggestions(rows), task, output)
    return {
        names.suggestion: _Column(rows.label_type, suggestions),
        names.reason: _Column(pa.string(), reasons),
    }


def _iter_top_rows_first(
    rows: ReviewedRows, columns: Sequence[_Column]
) -> Iterator[tuple[int, Sequence[Any]]]:
    """Yields each row's place, and its cells in the new columns."""
    other_rows = [row for row in range(len(rows.places)) if row not in rows.top]
    for row in [*rows.top, *other_rows]:
        yield rows.places[row], [column.cells[row] for column in columns]


def _read_column(table: Table, name: str, count: int) -> list[str | None]:
    """Returns a column that an adapter has made, as text. Without one, all cells are empty."""
    if not table.has(name):
        return [None] * count
    return [as_text(cell) or None for cell in table.cells(name, "--label").values()]


def _choose_label_column(table: Table, label: str) -> str:
    """Returns the label's own column, unless an adapter reads its cells as something else.

    A correction there would be adapted too: outvoted by other annotators, or lost with a rejected
    row. So those labels are copied into a new column, which later commands read instead.
    """
    given = table.as_given()
    copy = name_label_copy(label)
    if given.has(copy):
        return copy
    indices = find_columns(given.header, label)
    if not indices or given is table:
        return label
    if len(indices) > 1:
        return copy
    adapted = table.cells(label, "--label")
    for place, row in given.rows():
        cell = None if isinstance(row[indices[0]], ErrorValue) else row[indices[0]]
        if place in adapted and as_text(cell).strip() != as_text(adapted[place]).strip():
            return copy
    return label


def _choose_review_columns(
    table: Table, task: Task, suggestions: Mapping[int, Any]
) -> ReviewColumns:
    """Returns names for `review`'s two columns under which no cell of the user's stands.

    `suggestions` are the new ones, by each row's place.
    """
    given = table.as_given()
    if any(map(given.has, PREFIXED_COLUMNS)):
        return PREFIXED_COLUMNS
    taken = [*task.text, *task.label_names]
    may_replace = owns_plain_columns(table, task.label) or _loses_no_cell(table, suggestions)
    if not may_replace:
        taken += given.header
    clashes = [name for name in PLAIN_COLUMNS if find_columns(taken, name)]
    if not clashes:
        return PLAIN_COLUMNS
    say(
        f"{table.path} has a column {clashes[0]!r} that may be your own. It stays as it is, and "
        f"review's columns are {PREFIXED_COLUMNS.suggestion!r} and {PREFIXED_COLUMNS.reason!r}."
    )
    return PREFIXED_COLUMNS


def _loses_no_cell(table: Table, suggestions: Mapping[int, Any]) -> bool:
    """Tells whether the table has both usual columns, and replacing them would only fill blanks."""
    if not table.as_given().has(*PLAIN_COLUMNS):
        return False
    if _read_filled_cells(table, PLAIN_COLUMNS.reason):
        return False
    old_suggestions = _read_filled_cells(table, PLAIN_COLUMNS.suggestion)
    return all(old == as_text(suggestions.get(place)) for place, old in old_suggestions.items())


def _read_filled_cells(table: Table, name: str) -> dict[int, str]:
    """Returns those of a column's given cells that hold anything, by each row's place."""
    given = table.as_given()
    if not given.has(name):
        return {}
    texts = {place: as_text(cell) for place, cell in given.cells(name, "review").items()}
    return {place: text for place, text in texts.items() if text.strip()}


def _drop_agreeing_suggestions(rows: ReviewedRows) -> list[Any]:
    pairs = zip(rows.suggestions, rows.labels, strict=True)
    return [None if suggestion == label else suggestion for suggestion, label in pairs]


def _format_labels(labels: Sequence[Any], task: Task, output: Path) -> Sequence[Any]:
    """Writes each list of labels as text, for a format that has no lists."""
    if holds_lists(output):
        return labels

    def format_label(label: Any) -> Any:
        if not isinstance(label, list):
            return label
        if task.label_separator and label:
            return SEPARATOR_WORDS.get(task.label_separator, task.label_separator).join(label)
        return json.dumps(label, ensure_ascii=False)

    return list(map(format_label, labels))


def _make_reasons(table: Table, rows: ReviewedRows, *, keeps_notes: bool) -> list[str]:
    """Returns each row's reason.

    A labelled row keeps why it was first chosen, which decides whether it may be scored. With
    `keeps_notes`, what a person has written into the column stays too.
    """
    earlier_choices = read_review_reasons(table)
    earlier_disputes = read_review_reasons(table, among=[DISPUTED])
    old_cells = {}
    if table.review_columns and keeps_notes:
        old_cells = table.cells(table.review_columns.reason, "review")
    cells = []
    for row, place in enumerate(rows.places):
        parts = [rows.top.get(row, "")]
        if rows.labels[row] is not None:
            for earlier_reasons in (earlier_choices, earlier_disputes):
                if place in earlier_reasons:
                    parts.append(f"was {earlier_reasons[place]}")
        if old_cells.get(place):
            _, note = split_reason(old_cells[place])
            parts.append(note)
        cells.append(", ".join(part for part in parts if part))
    return cells
