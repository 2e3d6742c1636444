"""A task's rows, read from its files, checked and split, ready to be written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tfbert.console import say, warn
from tfbert.datasets.columns import MissingColumnsError
from tfbert.datasets.examples import label_values, labelled_rows, texts_of
from tfbert.datasets.labels import are_numbers, find_classes
from tfbert.datasets.splits import assign_splits, copy_keys
from tfbert.datasets.tables import Table, read_table
from tfbert.datasets.tasks import SPLITS, Source, Task
from tfbert.errors import TfbertError, listing
from tfbert.settings import MakeRecordsSettings
from tfbert.text.cleanup import cleaned

_MANY_CLASSES = 20


@dataclass(frozen=True)
class TaskRows:
    task: Task  # with its classes
    splits: dict[str, pd.DataFrame]
    sources: dict[str, str]  # the name of each split's file
    unlabelled: int


def gather_rows(sources: Sequence[Source], settings: MakeRecordsSettings) -> list[TaskRows]:
    # The encoder is shared, so a text that several tasks read gets the same split in each.
    settled: dict[str, str] = {}
    gathered = []
    for source in sources:
        try:
            gathered.append(_gather(source, settings, settled))
        except TfbertError as error:
            if source.place is None:
                raise
            raise TfbertError(f"{source.place}: {error}") from error
    return gathered


def _gather(source: Source, settings: MakeRecordsSettings, settled: dict[str, str]) -> TaskRows:
    """Follows `settled`, the split of each text so far, and adds this task's texts to it."""
    tables = _read_tables(source, settings.encoding)
    parts = {split: labelled_rows(table, source.task) for split, table in tables.items()}
    task = _with_classes(source.task, tables["train"], parts["train"])
    for split, part in parts.items():
        part["label_id"] = label_values(tables[split], part, task)
        part["split"] = split
    if parts["train"]["label_id"].nunique() < 2:
        raise TfbertError(
            f"Every row of {tables['train'].path} has the label {parts['train']['label'][0]!r}, so "
            f"there is nothing to learn. Check that {task.label!r} is the label column."
        )

    rows = pd.concat(parts.values(), ignore_index=True)
    rows["label"] = np.array(task.classes)[rows["label_id"]] if task.classes else rows["label_id"]
    keys = pd.Series(copy_keys([cleaned(t, task.clean) for t in texts_of(rows)]), dtype=object)
    rows["group"] = keys.factorize()[0]
    pool, by_text = rows[rows["split"] == "train"], settings.split_by == "text"
    rows.loc[pool.index, "split"] = assign_splits(
        pool["group"].to_numpy() if by_text else np.arange(len(pool)),
        _strata(task, pool["label_id"].to_numpy()),
        source.shares,
        settings.random_seed,
        list(map(settled.get, keys[pool.index])) if by_text else (),
    )
    for key, split in zip(keys, rows["split"], strict=True):
        settled.setdefault(key, split)
    in_train = rows["split"] == "train"
    rows["leaked"] = ~in_train & rows["group"].isin(rows["group"][in_train])
    return TaskRows(
        task,
        {split: rows[rows["split"] == split].drop(columns="split") for split in SPLITS},
        {split: tables.get(split, tables["train"]).path.name for split in SPLITS},
        unlabelled=sum(len(table.frame) for table in tables.values()) - len(rows),
    )


def _read_tables(source: Source, encoding: str) -> dict[str, Table]:
    task, tables = source.task, {}
    for split, path in source.files.items():
        try:
            table = read_table(path, [*task.text, task.label], encoding)
        except MissingColumnsError as error:
            if split != "test" or error.missing != [task.label]:
                raise
            table = None
        if table is None or (split == "test" and not any(map(str.strip, table.column(task.label)))):
            say(f"{path} has no labels, so it gives no test records. Use it with `predict`.")
        else:
            tables[split] = table
    return tables


def _with_classes(task: Task, table: Table, train: pd.DataFrame) -> Task:
    if task.kind == "regression":
        return task
    classes = find_classes(train["label"])
    if respelled := sorted(set(train["label"]) - set(classes)):
        warn(f"{table.path}: took {listing(map(repr, respelled))} as classes in another case.")
    if len(classes) > _MANY_CLASSES and are_numbers(classes):
        warn(
            f"{table.path}: {len(classes):,} different numbers are taken as classes. "
            "If they are quantities, set the kind to regression."
        )
    return replace(task, classes=classes)


def _strata(task: Task, labels: np.ndarray) -> np.ndarray:
    """What a split must balance. For regression, the two halves, so train is never constant."""
    return labels if task.classes else labels > labels.mean()
