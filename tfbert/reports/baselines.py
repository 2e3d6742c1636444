"""The baselines that learn from the train texts. A run keeps their answers, and not those texts."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

import joblib
import numpy as np
import pandas as pd

from tfbert.datasets.examples import texts_of
from tfbert.kinds import kind_of
from tfbert.kinds.tfidf import MOST_ROWS
from tfbert.runs.folder import BASELINES_CACHE_VARIABLE, BASELINES_TABLE, Run
from tfbert.runs.results import read_table, save_table, table_file
from tfbert.tables.arrays import as_array, as_column
from tfbert.tasks import Task, Texts
from tfbert.text.cleanup import cleaned

if TYPE_CHECKING:  # a report of stored baselines needs no TensorFlow
    from tfbert.records.record_set import RecordSet


def wants_baselines(run: Run) -> bool:
    return bool(run.settings.get("baselines", True))


def has_baselines(run: Run, task: Task) -> bool:
    return table_file(run, task.name, BASELINES_TABLE).exists()


def stored_baselines(run: Run, task: Task) -> pd.DataFrame | None:
    """A column for each baseline, with its predictions on dev and then test."""
    return read_table(run, task.name, BASELINES_TABLE) if has_baselines(run, task) else None


def save_baselines(run: Run, task: Task, table: pd.DataFrame) -> None:
    save_table(run, task.name, BASELINES_TABLE, table)


def fit_baselines(task: Task, records: "RecordSet", folded: pd.DataFrame | None) -> pd.DataFrame:
    """`folded` are the rows of the run's cross-validation, if it has one."""
    labels = records.labels("train", task)
    if folded is None:
        sample = train_sample(task, labels)
        splits = [split for split in ("dev", "test") if len(records.splits[split][task.name])]
        unseen = pd.concat(records.rows(split, task) for split in splits)
        train, dev = records.rows("train", task, sample), records.labels("dev", task)
        truth = np.concatenate([records.labels(split, task) for split in splits])
        texts = _texts(task, train, labels[sample]), _texts(task, unseen, truth)
        frame = _predicted(task, texts[0], labels[sample], texts[1], dev).set_axis(unseen.index)
    else:
        parts = []
        for _, held in folded.groupby("fold"):
            rest = folded.drop(held.index)
            known, truth = as_array(rest["label"]), as_array(held["label"])
            # BERT's thresholds come from the held-out rows too.
            found = _predicted(
                task, _texts(task, rest, known), known, _texts(task, held, truth), truth
            )
            parts.append(found.set_axis(held.index))
        # A baseline that could not be fitted in some fold is left out.
        frame = pd.concat(parts, join="inner").sort_index()
    frame.attrs["train_rows"] = len(sample if folded is None else labels)
    return frame


def _texts(task: Task, rows: pd.DataFrame, labels: np.ndarray) -> Texts:
    texts = [cleaned(column, task.clean) for column in texts_of(rows)]
    return windowing.as_labelled(texts, labels) if (windowing := kind_of(task).windowing) else texts


def _predicted(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> pd.DataFrame:
    # Without BERT's thresholds, so that a grid's runs share one fit.
    task = replace(task, thresholds=(), null_score_diff_threshold=None)
    can_learn = (labels != labels[0]).any()
    found = learned_baselines(task, train, labels, unseen, dev) if can_learn else {}
    return pd.DataFrame({k: as_column(each) for k, each in found.items()}, range(len(unseen[0])))


def train_sample(task: Task, labels: np.ndarray) -> np.ndarray:
    """Which train rows the baselines learn from: all or, of too many, some with every class."""
    firsts = np.unique(kind_of(task).class_ids(labels), return_index=True)[1]
    order = pd.unique(np.r_[firsts, np.random.default_rng(0).permutation(len(labels))])
    return np.sort(order[:MOST_ROWS])


@joblib.Memory(os.environ.get(BASELINES_CACHE_VARIABLE), verbose=0).cache
def learned_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> dict[str, np.ndarray]:
    return kind_of(task).learned_baselines(task, train, labels, unseen, dev)
