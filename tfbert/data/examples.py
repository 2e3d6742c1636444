"""A task's rows out of a table, and the few faults in them that a user would act on.

The texts stay in the file until they are needed.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from tfbert.data.seen import copy_keys, main_texts
from tfbert.data.tables import read_table
from tfbert.data.tables.table import Chunk, Table, matches
from tfbert.io.console import warn
from tfbert.io.stored import UNKNOWN_UNIT
from tfbert.kinds import kind_of
from tfbert.kinds.base import LabelReader
from tfbert.kinds.labels import LabelError, Where, as_number, tidy
from tfbert.runtime.cells import CellError, as_text, objects
from tfbert.runtime.config import Task, Texts, text_columns
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.pipeline import prefetch
from tfbert.runtime.tokenizer import cleaned
from tfbert.settings import DataFrame, TableOptions

_NO_NAME = re.compile(r"|Unnamed: \d+")  # the latter once pandas has read the file

_MOST_IDS = 20

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?")

# Raters disagree on a few copies in most real data, and that is no reason to act.
_NOTABLE_SHARE_IN_CONFLICT = 0.01


T = TypeVar("T")
RowsWithTexts = tuple[pd.DataFrame, Texts]


def open_table(
    data: str | Path | DataFrame, task: Task, options: TableOptions, with_labels: bool = True
) -> Table:
    names = [*task.text, *task.label_names] if with_labels else task.text
    kind = kind_of(task)
    takes_names = partial(kind.takes_names, task)
    options = replace(options, has_words=kind.reading.has_words, takes_names=takes_names)
    return read_table(data, names, options, implied=(*task.text, task.label))


def survey(table: Table, task: Task, with_labels: bool = True) -> pd.DataFrame:
    """A few facts for every row.

    They are its place `row`, its label's `cell`, its `label` (or ""), any `note` on that, the hash
    of its `copies`, the `key` of the rows that share its split, if its text is `empty`, and if it
    has `spilled` into a column without a name.
    """
    reading = kind_of(task).reading
    is_plain = with_labels and not reading.label
    read_label = reading.label(_cells(table, task)) if reading.label and with_labels else None
    # An index often has no name either, but it stands first.
    after_text = range(min(map(table.index, task.text)), len(table.header))
    unnamed = [n for n in after_text if _NO_NAME.fullmatch(table.header[n].strip())]

    def describe(chunk: Chunk) -> tuple[np.ndarray, ...]:
        texts = chunk.columns[: len(task.text)]
        names = notes = [""] * len(chunk.places)
        if is_plain:
            names = chunk.columns[-1]
        elif read_label:
            names, notes = _label_cells(table, task, chunk, read_label)
        clean = [cleaned(column, task.clean) for column in texts]
        copies = keys = copy_keys(clean, task.keeps_accents)
        if reading.grouped_by or task.main_text is not None:
            deciding = main_texts(task, clean)[reading.grouped_by or slice(None)]
            keys = copy_keys(deciding, task.keeps_accents)
        read = texts if texts[2:] else texts[:1]
        spilled = np.zeros(len(chunk.places), bool)
        for n in unnamed:
            spilled |= [bool(as_text(row[n]).strip()) for row in chunk.rows]
        cells = objects(map(sys.intern, map(str, names)))
        notes = [own or table.notes.get(n, "") for n, own in zip(chunk.places, notes, strict=True)]
        empty = np.array([not any(map(str.strip, row)) for row in zip(*read, strict=True)])
        return np.array(chunk.places), cells, objects(notes), copies, keys, empty, spilled

    chunks = table.chunks(task.text, task.label if is_plain else None)
    parts = zip(*prefetch(describe, chunks), strict=True)
    places, cells, notes, copies, keys, empty, spilled = map(np.concatenate, parts)
    labels = tidy(cells.tolist(), table.options.missing_label) if is_plain else cells
    texts = pd.DataFrame({"cell": cells, "label": labels, "note": notes}, dtype=object)
    return texts.assign(row=places, copies=copies, key=keys, empty=empty, spilled=spilled)


def labelled(table: Table, rows: pd.DataFrame, task: Task, has_use: bool = False) -> pd.DataFrame:
    """The surveyed rows that have a label. Warns of the others, unless the caller `has_use`."""
    for note, noted in rows[rows["note"] != ""].groupby("note"):
        names = row_names(table, noted["row"])
        warn(f"{table.path}: in {counted(len(noted), 'row')}, {note} ({names}).")
    unlabelled = rows["label"] == ""
    if unlabelled.all() and rows["note"].any():
        raise TfbertError(f"No row of {table.path} has a label to use. Check --text and --label.")
    if unlabelled.all():
        raise TfbertError(
            f"The column {task.label!r} of {table.path} is empty. "
            "Name the column that holds the labels, or use `predict` for a table without them."
        )
    if not has_use:
        warn_of_unlabelled(table, rows, task)
    rows = rows[~unlabelled].reset_index(drop=True)
    for row, what in _non_examples(table, rows, task.label):
        raise TfbertError(
            f"{table.place(row['row'])}, with the label {row['label'][:60]!r}, looks like {what} "
            "and not like an example. Delete it, or name its label with --missing_label."
        )
    if rows["empty"].any():
        warn(
            f"{table.path}: kept {counted(rows['empty'].sum(), 'row')} with an empty text "
            f"({table.places(rows['row'][rows['empty']])})."
        )
    return rows


def warn_of_unlabelled(table: Table, rows: pd.DataFrame, task: Task) -> None:
    if (blank := (rows["label"] == "") & (rows["note"] == "")).any():
        warn(
            f"{table.path}: left out {counted(blank.sum(), 'row')} without a label "
            f"({table.places(rows['row'][blank])}). {kind_of(task).reading.unlabelled_hint}".strip()
        )


def with_texts(table: Table, task: Task, rows: pd.DataFrame) -> Iterator[RowsWithTexts]:
    """Chunks of these surveyed rows, each with its columns of texts."""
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
    """A list for each column of texts."""
    return [rows[column].tolist() for column in text_columns(rows.shape[1]) if column in rows]


def by_column(texts: Texts) -> dict[str, Sequence[str]]:
    """The other way round."""
    return dict(zip(text_columns(len(texts)), texts, strict=True))


def blocks_of(rows: pd.DataFrame) -> np.ndarray:
    """A number that stored rows share if they are no independent evidence, as copies are not."""
    return rows["block" if "block" in rows else "group"].to_numpy()


def places_in_file(rows: pd.DataFrame) -> dict[str, list[str]]:
    """A column for a page, headed by what its numbers count. A text may take several lines."""
    unit = rows.attrs.get("unit", UNKNOWN_UNIT).rpartition(" at ")[2]
    return {unit: list(map(str, rows["row"]))}


def is_scored(rows: pd.DataFrame) -> np.ndarray:
    """All stored rows but those that `review` chose, which are harder than the rest."""
    return ~rows["chosen"].to_numpy() if "chosen" in rows else np.ones(len(rows), bool)


def label_values(table: Table, rows: pd.DataFrame, task: Task) -> np.ndarray:
    return parsed(table, rows, partial(kind_of(task).parse, task))


def parsed(table: Table, rows: pd.DataFrame, parse: Callable[[Sequence[str]], T]) -> T:
    """The rows' labels. A fault in one gets its place."""
    cells = rows["label"].tolist()
    try:
        return parse(cells)
    except LabelError as error:
        place = table.place(rows["row"].iloc[error.index])
        label = error.part or cells[error.index]
        raise TfbertError(f"{place}: the label {label[:60]!r} {error}.") from error


def _cells(table: Table, task: Task) -> Iterator[tuple[str, object]]:
    """Yields each row's last text, and its label's cell. Several cells come as a dict."""
    indices = {name: table.index(name) for name in task.label_names}
    for chunk in table.chunks(task.text):
        for text, row in zip(chunk.columns[-1], chunk.rows, strict=True):
            cells = {name: row[index] for name, index in indices.items()}
            yield text, cells if task.label_columns else cells[task.label]


def _label_cells(
    table: Table, task: Task, chunk: Chunk, read: LabelReader
) -> tuple[list[str], list[str]]:
    """Each row's label, and its note."""
    reading, marks = kind_of(task).reading, table.options.missing_label
    label_columns = list(map(table.index, task.label_names))
    sides = [matches(table.header, name) for name in reading.side_columns]
    labels, notes = [], []
    for place, row, *texts in zip(chunk.places, chunk.rows, *chunk.columns, strict=True):
        cells, label, note = [row[n] for n in label_columns], "", ""
        is_missing = marks and "" in tidy([t for c in cells if (t := as_text(c).strip())], marks)
        cells += [row[found[0]] if found else None for found in sides]
        try:
            if not is_missing:
                label, note = read(task, texts, cells)
        except CellError as error:
            subject = "the row" if task.label_columns else repr(task.label)
            raise TfbertError(f"{table.place(place)}: {subject} {error}.") from None
        labels.append(label)
        notes.append(note)
    return labels, notes


def row_names(table: Table, places: Iterable[int]) -> str:
    """Rows by their ids, where the table has such, or else by their places."""
    if not (found := matches(table.header, "id")):
        return table.places(places)
    wanted = set(places)
    ids = (as_text(row[found[0]]) for place, row in table.rows() if place in wanted)
    return f"id {listing(ids, _MOST_IDS)}"


def _non_examples(table: Table, rows: pd.DataFrame, column: str) -> Iterator[tuple[pd.Series, str]]:
    def cells(row: pd.Series) -> list[str]:
        # A pass over the file, so only for a row whose label is already suspect.
        place = int(row["row"])
        return _folded(next(found for at, found in table.rows() if at == place))

    counts = rows["label"].value_counts()
    words = [name for name in counts.index if as_number(name) is None]
    for name in (name for name in words if name.casefold() == column.strip().casefold()):
        if cells(row := rows[rows["label"] == name].iloc[0]) == _folded(table.header):
            yield row, "a second header"
    first, last = rows.iloc[0], rows.iloc[-1]
    is_alone = counts[first["label"]] == 1
    if table.options.columns and is_alone and first["label"].casefold() == column.casefold():
        yield first, "a header"
    if len(counts) > 2 and words == [first["label"]] and is_alone:
        yield first, "units or a note"
    if counts[last["label"]] == 1 and _TOTAL.fullmatch(next(filter(None, cells(last)))):
        yield last, "a total"


def _folded(cells: Sequence[object]) -> list[str]:
    return [as_text(cell).strip().casefold() for cell in cells]


def review_rows(task: Task, tables: Mapping[str, Table], rows: pd.DataFrame) -> list[str]:
    """`rows` are surveyed and labelled, and each has the name of its `table`."""

    def where(some: pd.DataFrame) -> str:
        # These are stored and shown in the report, so they name no folder.
        by_table = some.groupby("table", sort=False)["row"]
        named = ((tables[str(name)], places) for name, places in by_table)
        return "; ".join(f"{table.path.name}, {table.places(places)}" for table, places in named)

    found = _spills(rows, where) + kind_of(task).review(task, rows, where)
    return found + _conflicts(task, rows, where)


def _spills(rows: pd.DataFrame, where: Where) -> list[str]:
    if (spilled := rows[rows["spilled"]]).empty:
        return []
    return [
        f"Cells under no column's name are not read, in {counted(len(spilled), 'row')} "
        f"({where(spilled)}). If a text spilled into them, put it in quotes."
    ]


def _conflicts(task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
    copies = rows[rows["copies"].duplicated(keep=False) & ~rows["empty"]]
    copies = copies.assign(label=copies["label"].map(str))  # a label may be a list
    # Even the best answer for a text is wrong on the copies that lack its commonest label.
    commonest = copies.groupby(["copies", "label"]).size().groupby(level="copies").max()
    if (wrong := len(copies) - int(commonest.sum())) <= _NOTABLE_SHARE_IN_CONFLICT * len(rows):
        return []
    mixed = copies[copies.groupby("copies")["label"].transform("nunique") > 1]
    first = mixed[mixed["copies"] == mixed["copies"].iloc[0]]
    labels = listing((repr(str(label)[:40]) for label in first["label"].unique()), 3)
    return [
        f"Copies of {counted(mixed['copies'].nunique(), 'text')} have different labels, such as "
        f"{labels} ({where(first)}). So any model gets {wrong / len(rows):.0%} of the rows wrong. "
        f"Correct them, or check that {' with '.join(map(repr, task.text))} holds all that decides "
        "the label."
    ]
