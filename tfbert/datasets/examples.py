"""A task's rows, out of a table. The texts stay in the file until they are needed."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.console import counted, warn
from tfbert.datasets.label_cells import label_cells, named
from tfbert.datasets.splits import copy_keys
from tfbert.errors import TfbertError
from tfbert.kinds import kind_of
from tfbert.labels import LabelError, tidy
from tfbert.settings.checks import DataFrame
from tfbert.tables.cells import as_text
from tfbert.tables.options import TableOptions
from tfbert.tables.reading import read_table
from tfbert.tables.strays import refuse_strays
from tfbert.tables.table import Chunk, Table
from tfbert.tasks import TEXT_COLUMNS, Task, Texts
from tfbert.text.cleanup import cleaned
from tfbert.threads import prefetch

_NO_NAME = re.compile(r"|Unnamed: \d+")  # the latter once pandas has read the file


def open_table(
    data: str | Path | DataFrame, task: Task, options: TableOptions, with_labels: bool = True
) -> Table:
    names = [*task.text, *task.label_names] if with_labels else task.text
    options = replace(options, has_words=kind_of(task).READING.has_words)
    return read_table(data, names, options, implied=(*task.text, task.label))


def read_for(task: Task, table: Table) -> Table:
    """A table that was opened for another kind of task."""
    options = replace(table.options, has_words=kind_of(task).READING.has_words)
    return replace(table, options=options)


def survey(table: Table, task: Task, with_labels: bool = True) -> pd.DataFrame:
    """A few facts for every row.

    They are its place `row`, its label's `cell`, its `label` (or ""), any `note` on that, the hash
    of its `copies`, the `key` of the rows that share its split, if its text is `empty`, and if it
    has `spilled` into a column without a name.
    """
    reading = kind_of(task).READING
    is_plain = with_labels and not reading.label
    # An index often has no name either, but it stands first.
    after_text = range(min(map(table.index, task.text)), len(table.header))
    unnamed = [n for n in after_text if _NO_NAME.fullmatch(table.header[n].strip())]

    def describe(chunk: Chunk) -> tuple[np.ndarray, ...]:
        texts = chunk.columns[: len(task.text)]
        names = notes = [""] * len(chunk.places)
        if is_plain:
            names = chunk.columns[-1]
        elif with_labels:
            names, notes = label_cells(table, task, chunk)
        copies = copy_keys([cleaned(column, task.clean) for column in texts])
        spilled = np.zeros(len(chunk.places), bool)
        for n in unnamed:
            spilled |= [bool(as_text(row[n]).strip()) for row in chunk.rows]
        return (
            np.array(chunk.places),
            np.fromiter(map(sys.intern, map(str, names)), object),
            np.fromiter(notes, object),
            copies,
            copy_keys(texts[reading.grouped_by]) if reading.grouped_by else copies,
            np.array([not text or text.isspace() for text in texts[0]]),
            spilled,
        )

    chunks = table.chunks(task.text, task.label if is_plain else None)
    parts = zip(*prefetch(describe, chunks), strict=True)
    places, cells, notes, copies, keys, empty, spilled = map(np.concatenate, parts)
    labels = tidy(cells.tolist(), table.options.missing_label) if is_plain else cells
    return pd.DataFrame(
        {
            "row": places,
            "cell": pd.Series(cells, dtype=object),
            "label": pd.Series(labels, dtype=object),
            "note": pd.Series(notes, dtype=object),
            "copies": copies,
            "key": keys,
            "empty": empty,
            "spilled": spilled,
        }
    )


def labelled(table: Table, rows: pd.DataFrame, task: Task) -> pd.DataFrame:
    """The surveyed rows that have a label. Warns of what it leaves out."""
    for note, noted in rows[rows["note"] != ""].groupby("note"):
        warn(
            f"{table.path}: in {counted(len(noted), 'row')}, {note} ({named(table, noted['row'])})."
        )
    unlabelled = rows["label"] == ""
    if unlabelled.all() and rows["note"].any():
        raise TfbertError(f"No row of {table.path} has a label to use. Check --text and --label.")
    if unlabelled.all():
        raise TfbertError(
            f"The column {task.label!r} of {table.path} is empty. "
            "Name the column that holds the labels, or use `predict` for a table without them."
        )
    if (blank := unlabelled & (rows["note"] == "")).any():
        warn(
            f"{table.path}: left out {counted(blank.sum(), 'row')} without a label "
            f"({table.places(rows['row'][blank])}). {kind_of(task).READING.unlabelled_hint}".strip()
        )
    rows = rows[~unlabelled].reset_index(drop=True)
    refuse_strays(table, rows, task.label)
    if rows["empty"].any():
        warn(
            f"{table.path}: kept {counted(rows['empty'].sum(), 'row')} with an empty text "
            f"({table.places(rows['row'][rows['empty']])})."
        )
    return rows


def with_texts(
    table: Table, task: Task, rows: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, Texts]]:
    """Chunks of these surveyed rows, each with its one or two columns of texts."""
    wanted, done = rows["row"].to_numpy(), 0
    for chunk in table.chunks(task.text):
        end = np.searchsorted(wanted, chunk.places[-1], side="right")
        if end > done:
            chosen = np.searchsorted(chunk.places, wanted[done:end]).tolist()
            yield rows.iloc[done:end], [[column[i] for i in chosen] for column in chunk.columns]
        done = int(end)
    if done < len(rows):
        raise TfbertError(f"{table.path} changed while it was read. Run the command again.")


def texts_of(rows: pd.DataFrame) -> list[list[str]]:
    """One list of texts, or two for pairs."""
    return [rows[column].tolist() for column in TEXT_COLUMNS if column in rows]


def label_values(table: Table, rows: pd.DataFrame, task: Task) -> np.ndarray:
    cells = rows["label"].tolist()
    try:
        return kind_of(task).parse(task, cells)
    except LabelError as error:
        place = table.place(rows["row"].iloc[error.index])
        label = error.part or cells[error.index]
        raise TfbertError(f"{place}: the label {label[:60]!r} {error}.") from error
