"""The table that `review` reads, in which any share of the rows may have labels."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from tfbert.data.duplicates import hash_task_rows
from tfbert.data.rows.labelled import parse_labels
from tfbert.data.rows.survey import open_table, survey_rows
from tfbert.data.tables.table import Table
from tfbert.data.tasks.dataset import choose_dataset
from tfbert.data.tasks.train_table import open_train_table
from tfbert.kinds import kind_of
from tfbert.kinds.labels import check_named_classes
from tfbert.kinds.unknown_classes import add_unknown_classes
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.probabilities import has_class_probabilities
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, as_column_names, concatenate_texts
from tfbert.settings.dataset import DataSettings
from tfbert.settings.make_records import MakeRecordsSettings
from tfbert.settings.review import ReviewSettings

_THRESHOLD_OF_UNUSED_LABEL = 0.5


@dataclass(frozen=True, kw_only=True)
class TableRows:
    """All rows of a table. A row is known by its index, from 0."""

    table: Table
    task: Task
    survey: pd.DataFrame  # as `survey_rows` gives it
    texts: Texts
    labelled: np.ndarray  # the indices of the rows that have a label
    labels: np.ndarray  # of those rows

    def __len__(self) -> int:
        return len(self.survey)

    def keep_accents(self) -> "TableRows":
        """Returns the rows with keys by which texts that differ in an accent are no duplicates."""
        task = replace(self.task, keeps_accents=True)
        survey = self.survey.assign(key=hash_task_rows(task, self.texts))
        return replace(self, task=task, survey=survey)

    def find_unlabelled(self) -> np.ndarray:
        """Returns the rows that need a label. A text needs only one, however often it occurs."""
        keys = self.survey["key"]
        is_open = (self.survey["label"] == "") & ~self.survey["empty"]
        has_labelled_duplicate = keys.isin(keys[self.labelled])
        return np.flatnonzero(is_open & ~keys.duplicated() & ~has_labelled_duplicate)

    def spell_labels(self) -> list[Any]:
        """Returns every row's label by name, or None for a row without one."""
        labels: list[Any] = [None] * len(self)
        names = kind_of(self.task).format_labels(self.task, self.labels).tolist()
        for row, name in zip(self.labelled, names, strict=True):
            labels[row] = name
        return labels


def read_rows(settings: ReviewSettings, class_names: Sequence[str]) -> TableRows:
    """Reads the table. The task's classes are those of its labels, and then any other names."""
    table, task = _open_table(settings)
    survey = survey_rows(table, task, with_labels=table.has(*task.label_names))
    labelled = np.flatnonzero(survey["label"] != "")
    label_cells = survey["label"][labelled]
    if len(labelled) > 0 and task.kind == "classification":
        check_named_classes(task, label_cells, class_names)
    task = kind_of(task).fit_task(task, label_cells.tolist())
    task = add_unknown_classes(task, class_names, threshold=_THRESHOLD_OF_UNUSED_LABEL).task
    return TableRows(
        table=table,
        task=task,
        survey=survey,
        texts=concatenate_texts(*(chunk.columns for chunk in table.chunks(task.text))),
        labelled=labelled,
        labels=parse_labels(table, survey.iloc[labelled], task),
    )


def _open_table(settings: ReviewSettings) -> tuple[Table, Task]:
    """Opens the table as make_records would, and refuses one that cannot be reviewed."""
    data_flags = {field.name for field in fields(DataSettings)} - {"overwrite", "classes"}
    flags = {name: value for name, value in settings.given().items() if name in data_flags}
    if len(as_column_names(settings.label)) > 1:
        # A table to review may not have its label columns yet, so their cells cannot decide.
        flags.setdefault("kind", "multilabel")
        if flags["kind"] != "multilabel":
            raise TfbertError("review is for one task at a time. Give --label one column.")
    requested = choose_dataset(MakeRecordsSettings(**flags)).sources[0]
    source, table = open_train_table(requested, with_labels=False)
    task = source.task
    if not has_class_probabilities(task):
        raise TfbertError(f"review is for classes and labels, and {task.label!r} is {task.kind}.")

    # A labelling tool's export may name its own columns, which then have to be adapted too.
    if task.text != requested.task.text or task.label != requested.task.label:
        table = open_table(source.files["train"], task, source.options, with_labels=False)
    if table.has_word_rows:
        raise TfbertError(f"review is for whole texts, and {table.path} has a row for each word.")
    return table, task
