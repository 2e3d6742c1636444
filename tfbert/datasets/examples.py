"""A task's labelled rows, out of a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfbert.console import counted, warn
from tfbert.datasets import labels
from tfbert.datasets.tables import Table
from tfbert.datasets.tasks import Task
from tfbert.errors import TfbertError, listing

_TEXT_COLUMNS = ("text", "text_b")


def labelled_rows(table: Table, task: Task) -> pd.DataFrame:
    """The columns `row`, `text`, `text_b` (for pairs) and `label`. Warns of what it leaves out."""
    texts = dict(zip(_TEXT_COLUMNS, map(table.column, task.text), strict=False))
    names = labels.tidy(table.column(task.label))
    rows = pd.DataFrame({"row": table.frame.index, **texts, "label": names})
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
    if (empty := rows["text"].str.strip() == "").any():
        warn(
            f"{table.path}: kept {counted(empty.sum(), 'row')} with an empty text "
            f"({table.unit} {listing(rows['row'][empty], 5)})."
        )
    return rows


def texts_of(rows: pd.DataFrame) -> list[list[str]]:
    """One list of texts, or two for pairs."""
    return [rows[column].tolist() for column in _TEXT_COLUMNS if column in rows]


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
