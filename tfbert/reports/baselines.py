"""The baselines that learn from the train texts. A run keeps their answers, and not those texts."""

import os
from typing import TYPE_CHECKING

import joblib
import numpy as np
import pandas as pd

from tfbert.datasets.examples import texts_of
from tfbert.kinds import kind_of
from tfbert.runs.folder import BASELINES_CACHE_VARIABLE, BASELINES_TABLE, Run
from tfbert.runs.results import read_table, save_table, table_file
from tfbert.tables.arrays import as_array, as_column
from tfbert.tasks import Task, Texts
from tfbert.text.cleanup import cleaned

if TYPE_CHECKING:  # a report of stored baselines needs no TensorFlow
    from tfbert.records.record_set import RecordSet

# TF-IDF holds all its texts in memory, and on far more it would take as long as BERT.
MOST_ROWS = 100_000


def wants_baselines(run: Run) -> bool:
    return bool(run.settings.get("baselines", True))


def has_baselines(run: Run, task: Task) -> bool:
    return table_file(run, task.name, BASELINES_TABLE).exists()


def stored_baselines(run: Run, task: Task) -> pd.DataFrame | None:
    """A column for each baseline, with its predictions on dev and then test."""
    return read_table(run, task.name, BASELINES_TABLE) if has_baselines(run, task) else None


def fit_baselines(run: Run, task: Task, records: "RecordSet", folded: pd.DataFrame | None) -> None:
    """`folded` are the rows of the run's cross-validation, if it has one."""
    labels = records.splits["train"][task.name].labels
    if folded is None:
        sample = train_sample(task, labels)
        splits = [split for split in ("dev", "test") if len(records.splits[split][task.name])]
        unseen = pd.concat(records.rows(split, task) for split in splits)
        frame = _predicted(task, records.rows("train", task, sample), labels[sample], unseen)
    else:
        parts = []
        for _, held in folded.groupby("fold"):
            rest = folded.drop(held.index)
            parts.append(_predicted(task, rest, as_array(rest["label"]), held))
        # A baseline that could not be fitted in some fold is left out.
        frame = pd.concat(parts, join="inner").sort_index()
    frame.attrs["train_rows"] = len(sample if folded is None else labels)
    save_table(run, task.name, BASELINES_TABLE, frame)


def _predicted(
    task: Task, train: pd.DataFrame, labels: np.ndarray, unseen: pd.DataFrame
) -> pd.DataFrame:
    texts = [[cleaned(column, task.clean) for column in texts_of(rows)] for rows in (train, unseen)]
    found = (
        learned_baselines(task, texts[0], labels, texts[1]) if (labels != labels[0]).any() else {}
    )
    return pd.DataFrame({name: as_column(each) for name, each in found.items()}, unseen.index)


def train_sample(task: Task, labels: np.ndarray) -> np.ndarray:
    """Which train rows the baselines learn from: all or, of too many, some with every class."""
    firsts = np.unique(kind_of(task).class_ids(labels), return_index=True)[1]
    order = pd.unique(np.r_[firsts, np.random.default_rng(0).permutation(len(labels))])
    return np.sort(order[:MOST_ROWS])


@joblib.Memory(os.environ.get(BASELINES_CACHE_VARIABLE), verbose=0).cache
def learned_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts
) -> dict[str, np.ndarray]:
    return kind_of(task).learned_baselines(train, labels, unseen)
