"""Surveys a task's table: one pass that keeps a few facts of every row.

The texts stay in the file until they are needed, so a table need not fit in memory.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfbert.data.duplicates import hash_texts, select_main_texts
from tfbert.data.tables import read_table
from tfbert.data.tables.header import find_columns
from tfbert.data.tables.table import Chunk, Table, build_changed_file_error
from tfbert.kinds import kind_of
from tfbert.kinds.label_spelling import normalize_labels
from tfbert.kinds.reading import LabelReader
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.cells import CellError, as_text
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.threads import prefetch
from tfbert.settings.flags import DataFrame
from tfbert.settings.table import TableOptions

if TYPE_CHECKING:
    import pandas as pd

# An empty heading, or what pandas makes of one.
_NO_NAME = re.compile(r"|Unnamed: \d+")

# Some surveyed rows, and their columns of texts.
RowsWithTexts = tuple["pd.DataFrame", Texts]


class _Facts(NamedTuple):
    """The columns of a survey, which `survey_rows` describes."""

    row: np.ndarray
    cell: np.ndarray
    note: np.ndarray
    digest: np.ndarray
    key: np.ndarray
    empty: np.ndarray
    spilled: np.ndarray


def open_table(
    data: str | Path | DataFrame, task: Task, options: TableOptions, with_labels: bool = True
) -> Table:
    """Opens a table as the task's type reads it, and checks that it has the task's columns."""
    required = [*task.text, *task.label_names] if with_labels else task.text
    kind = kind_of(task)
    takes_names = partial(kind.accepts_label_names, task)
    options = replace(options, has_words=kind.reading.has_words, takes_names=takes_names)
    return read_table(data, required, options, implied=(*task.text, task.label))


def survey_rows(table: Table, task: Task, with_labels: bool = True) -> "pd.DataFrame":
    """Returns a frame with these columns, and a row for each row of the table.

    row      its place in the file, such as its line
    cell     its label as the file has it
    label    its tidied label, or "" if it has none
    note     anything that was mended or left out, or ""
    digest   a hash of all its texts, which its duplicates share
    key      a hash that it shares with the rows that must stay in its split
    empty    whether its text is empty
    spilled  whether it has text in a column without a name
    """
    import pandas as pd  # slow to import, and `predict` does without

    make_label_reader = kind_of(task).reading.label
    has_plain_labels = with_labels and make_label_reader is None
    read_label = None
    if with_labels and make_label_reader is not None:
        read_label = make_label_reader(_iterate_label_cells(table, task))
    unnamed_columns = _find_unnamed_columns(table, task)

    def survey_chunk(chunk: Chunk) -> _Facts:
        texts = chunk.columns[: len(task.text)]
        blanks = [""] * len(chunk.places)
        label_cells: Sequence[str] = chunk.columns[-1] if has_plain_labels else blanks
        label_notes = blanks
        if read_label:
            label_cells, label_notes = _read_structured_labels(table, task, chunk, read_label)
        notes = [
            note or table.notes.get(place, "")
            for place, note in zip(chunk.places, label_notes, strict=True)
        ]
        cleaned = clean_texts(task, texts)
        text_hashes = hash_texts(cleaned, task.keeps_accents)
        shared_cells = [sys.intern(str(cell)) for cell in label_cells]  # equal labels share memory
        return _Facts(
            row=np.array(chunk.places),
            cell=make_object_array(shared_cells),
            note=make_object_array(notes),
            digest=text_hashes,
            key=_compute_split_keys(task, cleaned, text_hashes),
            empty=_mark_empty_rows(texts),
            spilled=_mark_spilled_rows(chunk, unnamed_columns),
        )

    chunks = table.chunks(task.text, task.label if has_plain_labels else None)
    parts_by_column = zip(*prefetch(survey_chunk, chunks), strict=True)
    facts = _Facts(*map(np.concatenate, parts_by_column))
    labels = facts.cell
    if has_plain_labels:
        labels = make_object_array(
            normalize_labels(facts.cell.tolist(), table.options.missing_label)
        )
    rows = pd.DataFrame({"cell": facts.cell, "label": labels, "note": facts.note}, dtype=object)
    return rows.assign(
        row=facts.row, digest=facts.digest, key=facts.key, empty=facts.empty, spilled=facts.spilled
    )


def read_texts(table: Table, task: Task, rows: "pd.DataFrame") -> Iterator[RowsWithTexts]:
    """Reads the table again, and yields these surveyed rows in chunks, each with its texts."""
    places = rows["row"].to_numpy()
    start = 0
    for chunk in table.chunks(task.text):
        end = int(np.searchsorted(places, chunk.places[-1], side="right"))
        if end > start:
            indices = np.searchsorted(chunk.places, places[start:end]).tolist()
            texts = [[column[index] for index in indices] for column in chunk.columns]
            yield rows.iloc[start:end], texts
        start = end
    if start < len(rows):
        raise build_changed_file_error(table.path)


def _find_unnamed_columns(table: Table, task: Task) -> list[int]:
    # An index often has no name either, but it stands before the text.
    first_text = min(map(table.index, task.text))
    after_text = range(first_text, len(table.header))
    return [index for index in after_text if _NO_NAME.fullmatch(table.header[index].strip())]


def _compute_split_keys(task: Task, texts: Texts, text_hashes: np.ndarray) -> np.ndarray:
    """Hashes the cleaned texts that keep rows in one split, such as several questions' passage."""
    grouped_by = kind_of(task).reading.grouped_by
    if grouped_by is None and task.main_text is None:
        return text_hashes
    deciding_texts = select_main_texts(task, texts)
    if grouped_by is not None:
        deciding_texts = deciding_texts[grouped_by]
    return hash_texts(deciding_texts, task.keeps_accents)


def _mark_empty_rows(texts: Texts) -> np.ndarray:
    """Marks the rows whose first text is blank or, with more than two columns, all texts."""
    checked = texts if len(texts) > 2 else texts[:1]
    return np.array([not any(map(str.strip, row)) for row in zip(*checked, strict=True)])


def _mark_spilled_rows(chunk: Chunk, unnamed_columns: Sequence[int]) -> np.ndarray:
    is_spilled = np.zeros(len(chunk.places), bool)
    for index in unnamed_columns:
        is_spilled |= [bool(as_text(row[index]).strip()) for row in chunk.rows]
    return is_spilled


def _iterate_label_cells(table: Table, task: Task) -> Iterator[tuple[str, object]]:
    """Yields each row's last text, and its label's cell. Several cells come as a dict."""
    indices = {name: table.index(name) for name in task.label_names}
    for chunk in table.chunks(task.text):
        for text, row in zip(chunk.columns[-1], chunk.rows, strict=True):
            cells = {name: row[index] for name, index in indices.items()}
            yield text, cells if task.label_columns else cells[task.label]


def _read_structured_labels(
    table: Table, task: Task, chunk: Chunk, read_label: LabelReader
) -> tuple[list[str], list[str]]:
    """Returns the labels and the notes of a chunk whose labels are lists, tags or spans."""
    missing_marks = table.options.missing_label
    label_columns = [table.index(name) for name in task.label_names]
    side_columns = [find_columns(table.header, name) for name in kind_of(task).reading.side_columns]
    labels = []
    notes = []
    for place, row, *texts in zip(chunk.places, chunk.rows, *chunk.columns, strict=True):
        cells = [row[index] for index in label_columns]
        if missing_marks and _has_missing_mark(cells, table.options):
            labels.append("")
            notes.append("")
            continue
        cells += [row[indices[0]] if indices else None for indices in side_columns]
        try:
            label, note = read_label(task, texts, cells)
        except CellError as error:
            subject = "the row" if task.label_columns else repr(task.label)
            raise TfbertError(f"{table.place(place)}: {subject} {error}.") from None
        labels.append(label)
        notes.append(note)
    return labels, notes


def _has_missing_mark(cells: Sequence[object], options: TableOptions) -> bool:
    """Tells whether a cell holds one of the values of --missing_label."""
    texts = [as_text(cell).strip() for cell in cells]
    return "" in normalize_labels([text for text in texts if text], options.missing_label)
