"""Selects the surveyed rows that have a label, and parses their labels."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NoReturn, TypeVar

import numpy as np
import pandas as pd

from tfbert.data.tables.header import find_columns
from tfbert.data.tables.table import Table
from tfbert.io.console import warn
from tfbert.kinds import kind_of
from tfbert.kinds.label_spelling import parse_number
from tfbert.kinds.labels import LabelError
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.task import Task

_MAX_LISTED_IDS = 20
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?")

T = TypeVar("T")


def select_labelled_rows(
    table: Table, rows: pd.DataFrame, task: Task, warns_of_unlabelled: bool = True
) -> pd.DataFrame:
    """Returns the surveyed rows that have a label, and refuses one that is no example.

    A caller that may still use the unlabelled rows turns off the warning that they are left out.
    """
    for note, noted_rows in rows[rows["note"] != ""].groupby("note"):
        names = name_rows(table, noted_rows["row"])
        warn(f"{table.path}: in {counted(len(noted_rows), 'row')}, {note} ({names}).")

    has_label = rows["label"] != ""
    if not has_label.any() and rows["note"].any():
        raise TfbertError(f"No row of {table.path} has a label to use. Check --text and --label.")
    if not has_label.any():
        raise TfbertError(
            f"The column {task.label!r} of {table.path} is empty. "
            "Name the column that holds the labels, or use `predict` for a table without them."
        )
    if warns_of_unlabelled:
        warn_of_unlabelled_rows(table, rows, task)

    rows = rows[has_label].reset_index(drop=True)
    _check_for_non_examples(table, rows, task.label)
    if rows["empty"].any():
        warn(
            f"{table.path}: kept {counted(rows['empty'].sum(), 'row')} with an empty text "
            f"({table.places(rows['row'][rows['empty']])})."
        )
    return rows


def warn_of_unlabelled_rows(table: Table, rows: pd.DataFrame, task: Task) -> None:
    """Warns that the rows without a label are left out, except for those that a note explains."""
    is_blank = (rows["label"] == "") & (rows["note"] == "")
    if not is_blank.any():
        return
    count = counted(is_blank.sum(), "row")
    places = table.places(rows["row"][is_blank])
    hint = kind_of(task).reading.unlabelled_hint
    has_plain_name = task.label == Task.label or task.label_columns
    missing = "a label" if has_plain_name else f"a label under {task.label!r}"
    warn(f"{table.path}: left out {count} without {missing} ({places}). {hint}".strip())


def name_rows(table: Table, places: Iterable[int]) -> str:
    """Names rows for a message: by their ids, if the table has that column, or by their places."""
    id_columns = find_columns(table.header, "id")
    if not id_columns:
        return table.places(places)
    wanted = set(places)
    ids = (as_text(row[id_columns[0]]) for place, row in table.rows() if place in wanted)
    return f"id {listing(ids, _MAX_LISTED_IDS)}"


def parse_labels(table: Table, rows: pd.DataFrame, task: Task) -> np.ndarray:
    """Returns the labels of surveyed rows as the task's type holds them, such as class ids."""
    return parse_labels_with(table, rows, partial(kind_of(task).parse_labels, task))


def parse_labels_with(table: Table, rows: pd.DataFrame, parse: Callable[[Sequence[str]], T]) -> T:
    """Calls `parse` on the rows' labels. An error names the place of the label that caused it."""
    cells = rows["label"].tolist()
    try:
        return parse(cells)
    except LabelError as error:
        place = table.place(rows["row"].iloc[error.index])
        label = error.part or cells[error.index]
        raise TfbertError(f"{place}: the label {label[:60]!r} {error}.") from error


def _check_for_non_examples(table: Table, rows: pd.DataFrame, label_column: str) -> None:
    """Refuses a row that looks like a header, a line of units or a spreadsheet's total."""
    counts = rows["label"].value_counts()
    word_labels = [label for label in counts.index if parse_number(label) is None]
    for label in word_labels:
        if label.casefold() == label_column.strip().casefold():
            row = rows[rows["label"] == label].iloc[0]
            if _read_folded_cells(table, row) == _fold(table.header):
                _refuse_row(table, row, "a second header")

    first = rows.iloc[0]
    if counts[first["label"]] == 1:
        if table.options.columns and first["label"].casefold() == label_column.casefold():
            _refuse_row(table, first, "a header")
        if len(counts) > 2 and word_labels == [first["label"]]:
            _refuse_row(table, first, "units or a note")

    last = rows.iloc[-1]
    if counts[last["label"]] == 1:
        filled_cells = [cell for cell in _read_folded_cells(table, last) if cell]
        if filled_cells and _TOTAL.fullmatch(filled_cells[0]):
            _refuse_row(table, last, "a total")


def _refuse_row(table: Table, row: pd.Series, looks_like: str) -> NoReturn:
    raise TfbertError(
        f"{table.place(row['row'])}, with the label {row['label'][:60]!r}, looks like {looks_like} "
        "and not like an example. Delete it, or name its label with --missing_label."
    )


def _read_folded_cells(table: Table, row: pd.Series) -> list[str]:
    """Reads all cells of a row. That takes a pass over the file, so it is only for suspects."""
    wanted = int(row["row"])
    return _fold(next(cells for place, cells in table.rows() if place == wanted))


def _fold(cells: Sequence[object]) -> list[str]:
    return [as_text(cell).strip().casefold() for cell in cells]
