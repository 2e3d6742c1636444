"""Fits the baselines of a task that has no n-gram model, on the rows of the run's record set.

A run keeps the baselines' predictions, and not the train texts.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tfbert.data.records.row_files import get_texts
from tfbert.data.records.row_weights import get_weights
from tfbert.kinds import kind_of
from tfbert.models.run.files import CROSS_VALIDATION, NGRAMS_COLUMN
from tfbert.models.run.results import Baselines, Results
from tfbert.reports.baselines import BaselineData, predict_learned_baselines
from tfbert.runtime.arrays import array_to_column, column_to_array
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import Tokenizer, build_tokenizer

if TYPE_CHECKING:  # a report of stored baselines needs no TensorFlow
    from tfbert.data.records.record_set import RecordSet


def needs_baselines(task: Task, results: Results) -> bool:
    """Returns whether the task has labels, and a scored split without an n-gram model's results."""
    is_zero_shot = bool(results.summaries[task.name].overview)
    if is_zero_shot:
        return False
    tables = results.outputs[task.name]
    return any(NGRAMS_COLUMN not in rows for split, rows in tables.items() if split != "train")


def fit_baselines(task: Task, records: "RecordSet") -> Baselines:
    """Fits the baselines to as much of train as they have room for, and predicts dev and test."""
    train_labels = records.labels("train", task)
    sample = records.train_sample(task)
    sample_rows = records.rows("train", task, sample.indices)
    sample_labels = train_labels[sample.indices]

    splits = records.scored_splits(task)
    held_out_rows = pd.concat(records.rows(split, task) for split in splits)
    held_out_labels = np.concatenate([records.labels(split, task) for split in splits])

    data = BaselineData(
        train_texts=_prepare_texts(task, sample_rows, sample_labels),
        train_labels=sample_labels,
        held_out_texts=_prepare_texts(task, held_out_rows, held_out_labels),
        dev_labels=records.labels("dev", task),
        train_weights=records.example_weights("train", task)[sample.indices],
    )
    tokenizer = build_tokenizer(records.vocabulary)
    predictions = _fit_and_predict(task, tokenizer, data).set_axis(held_out_rows.index)
    return Baselines(predictions, train_rows=len(train_labels) - sample.withheld)


def fit_baselines_for_tables(
    task: Task, records: "RecordSet", tables: Mapping[str, pd.DataFrame]
) -> Baselines:
    """Fits the baselines, and predicts exactly the rows of the tables that a run has stored."""
    if CROSS_VALIDATION in tables:
        return _cross_validate(task, records, tables[CROSS_VALIDATION])

    # The run may have left some rows out of its scores.
    for split in ("dev", "test"):
        scored_places = tables[split]["row"] if split in tables else ()
        was_scored = records.rows(split, task)["row"].isin(scored_places)
        records = records.narrow_split(split, task, np.flatnonzero(was_scored))
    return fit_baselines(task, records)


def _cross_validate(task: Task, records: "RecordSet", rows: pd.DataFrame) -> Baselines:
    """Predicts each fold of the run's cross-validation from the other folds."""
    tokenizer = build_tokenizer(records.vocabulary)
    fold_predictions = []
    for _, held_out_rows in rows.groupby("fold"):
        train_rows = rows.drop(held_out_rows.index)
        train_labels = column_to_array(train_rows["label"])
        held_out_labels = column_to_array(held_out_rows["label"])
        data = BaselineData(
            train_texts=_prepare_texts(task, train_rows, train_labels),
            train_labels=train_labels,
            held_out_texts=_prepare_texts(task, held_out_rows, held_out_labels),
            dev_labels=held_out_labels,  # BERT's thresholds come from the held-out rows too
            train_weights=get_weights(train_rows),
        )
        predictions = _fit_and_predict(task, tokenizer, data)
        fold_predictions.append(predictions.set_axis(held_out_rows.index))
    # A baseline that could not be fitted in some fold is left out.
    all_predictions = pd.concat(fold_predictions, join="inner").sort_index()
    return Baselines(all_predictions, train_rows=len(records.labels("train", task)))


def _prepare_texts(task: Task, rows: pd.DataFrame, labels: np.ndarray) -> Texts:
    return kind_of(task).align_texts(clean_texts(task, get_texts(rows)), labels)


def _fit_and_predict(task: Task, tokenizer: Tokenizer, data: BaselineData) -> pd.DataFrame:
    """Returns a column for each baseline that could be fitted, and a row for each held-out text."""
    task = replace(task, thresholds=(), null_score_diff_threshold=None)  # those are BERT's
    labels_vary = (data.train_labels != data.train_labels[0]).any()
    predictions = predict_learned_baselines(task, tokenizer, data) if labels_vary else {}
    columns = {name: array_to_column(predicted) for name, predicted in predictions.items()}
    return pd.DataFrame(columns, index=range(len(data.held_out_texts[0])))
