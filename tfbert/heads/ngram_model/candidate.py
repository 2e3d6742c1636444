"""Fits a task's n-gram model to a record set. It may then join the encoder in an ensemble."""

from dataclasses import dataclass

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts
from tfbert.data.records.row_weights import get_weights
from tfbert.heads.linear_probe.cross_validation import CrossValidation
from tfbert.heads.ngram_model.fitting import (
    compute_ngram_outputs,
    cross_validate_ngrams,
    fit_ngram_model,
)
from tfbert.models.model import Model
from tfbert.models.run.files import CROSS_VALIDATION
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer


@dataclass(frozen=True)
class NgramCandidate:
    """An n-gram model that has no weight in the ensemble yet."""

    model: NgramModel
    outputs: Arrays  # by split: dev, test and the folds, where the task has them
    withheld_rows: int  # of train, which it had no room for
    earlier_model: NgramModel | None  # of the same task, in the run that this one starts from


def fit_ngram_candidate(
    task: Task, records: RecordSet, start: Model, cross_validation: CrossValidation | None
) -> NgramCandidate | None:
    """Fits the n-gram model to the train rows, and computes its outputs for the held-out ones.

    The n-gram model of `start` is never carried over. Its table would keep the words of rows that
    the user has removed since.
    """
    model, withheld_rows = fit_to_train_sample(task, records)
    if model is None:
        return None

    tokenizer = build_tokenizer(records.vocabulary, task.clean)
    outputs = {
        split: compute_ngram_outputs(model, tokenizer, get_texts(records.rows(split, task)))
        for split in records.scored_splits(task)
    }
    if cross_validation:
        outputs[CROSS_VALIDATION] = cross_validate_ngrams(
            task,
            tokenizer,
            texts=get_texts(cross_validation.rows),
            labels=cross_validation.labels,
            folds=cross_validation.folds,
            blank=model.bias,
            row_weights=get_weights(cross_validation.rows),
        )
    return NgramCandidate(model, outputs, withheld_rows, _find_earlier_model(start, task))


def fit_to_train_sample(task: Task, records: RecordSet) -> tuple[NgramModel | None, int]:
    """Fits the n-gram model to as many train rows as memory allows, and counts the others."""
    sample, withheld_rows = records.train_sample(task)
    model = fit_ngram_model(
        task,
        build_tokenizer(records.vocabulary, task.clean),
        texts=get_texts(records.rows("train", task, sample)),
        labels=records.labels("train", task)[sample],
        row_weights=records.example_weights("train", task)[sample],
    )
    return model, withheld_rows


def _find_earlier_model(start: Model, task: Task) -> NgramModel | None:
    for earlier in start.trained_tasks:
        if earlier.task.has_same_outputs(task) and len(earlier.task.text) == len(task.text):
            return earlier.ngram_model
    return None
