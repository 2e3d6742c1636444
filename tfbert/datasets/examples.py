"""A task's rows, out of a table. The texts stay in the file until they are needed."""

import sys
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tfbert.console import counted, warn
from tfbert.datasets import labels
from tfbert.datasets.splits import copy_keys
from tfbert.datasets.strays import refuse_strays
from tfbert.datasets.tables import Chunk, Table
from tfbert.datasets.tasks import Task
from tfbert.errors import TfbertError, listing
from tfbert.text.cleanup import cleaned
from tfbert.threads import ahead

TEXT_COLUMNS = ("text", "text_b")


def survey(table: Table, task: Task, with_labels: bool = True) -> pd.DataFrame:
    """For every row: its place `row`, `label` (or ""), `key` of copies, and if it is `empty`."""

    def describe(chunk: Chunk) -> tuple[np.ndarray, ...]:
        texts = chunk.columns[: len(task.text)]
        names = map(sys.intern, chunk.columns[-1]) if with_labels else [""] * len(chunk.places)
        return (
            np.array(chunk.places),
            np.fromiter(names, object),
            copy_keys([cleaned(column, task.clean) for column in texts]),
            np.array([not text or text.isspace() for text in texts[0]]),
        )

    chunks = table.chunks([*task.text, task.label] if with_labels else task.text)
    places, names, keys, empty = map(np.concatenate, zip(*ahead(describe, chunks), strict=True))
    tidy = pd.Series(labels.tidy(names.tolist()), dtype=object)
    return pd.DataFrame({"row": places, "label": tidy, "key": keys, "empty": empty})


def labelled(table: Table, rows: pd.DataFrame, task: Task) -> pd.DataFrame:
    """The surveyed rows that have a label. Warns of what it leaves out."""
    unlabelled = rows["label"] == ""
    if unlabelled.all():
        raise TfbertError(
            f"The column {task.label!r} of {table.path} is empty. "
            "Name the column that holds the labels, or use `predict` for a table without them."
        )
    if unlabelled.any():
        warn(
            f"{table.path}: left out {counted(unlabelled.sum(), 'row')} without a label "
            f"({table.unit} {listing(rows['row'][unlabelled], 5)})."
        )
    rows = rows[~unlabelled].reset_index(drop=True)
    refuse_strays(table, rows, task.label)
    if rows["empty"].any():
        warn(
            f"{table.path}: kept {counted(rows['empty'].sum(), 'row')} with an empty text "
            f"({table.unit} {listing(rows['row'][rows['empty']], 5)})."
        )
    return rows


def with_texts(
    table: Table, task: Task, rows: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, list[list[str]]]]:
    """Stretches of these surveyed rows, each with its one or two columns of texts."""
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
    """Class ids, or the numbers of a regression."""
    names: Sequence[str] = rows["label"].tolist()
    values: list[float | None]
    if task.kind == "regression":
        values = [labels.as_number(name) for name in names]
        problem = "is not a plain number, which regression needs. Write it like 1234.5"
    else:
        ids = {name.casefold(): index for index, name in enumerate(task.classes)}
        values = [ids.get(name.casefold()) for name in names]
        problem = (
            f"is not among those of the training rows ({listing(task.classes)}). "
            "Correct it, or train with examples of it"
        )
    if None in values:
        first = values.index(None)
        place = table.place(rows["row"].iloc[first])
        raise TfbertError(f"{place}: the label {names[first][:60]!r} {problem}.")
    return np.array(values, np.float64 if task.kind == "regression" else np.int64)
