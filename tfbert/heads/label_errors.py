"""Finds likely label errors: the rows whose label a model contradicts.

A run's report scores labels by the trained model. `review` has none, and cross-validates an
ensemble of a linear probe and an n-gram model, so that no row is judged by a model that learned it.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfbert.heads.blas_threads import one_blas_thread
from tfbert.heads.calibration.temperature import compute_calibration_losses
from tfbert.heads.calibration.thresholds import tune_thresholds
from tfbert.heads.linear_probe.cross_validation import (
    assign_folds,
    make_fitter,
    predict_out_of_fold,
)
from tfbert.heads.linear_probe.fitting import ProbeRows
from tfbert.heads.ngram_model.fitting import cross_validate_ngrams
from tfbert.heads.weighted_sum import fit_weighted_sum
from tfbert.kinds import kind_of
from tfbert.kinds.probabilities import mark_known_labels
from tfbert.runtime.activations import softmax
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.threads import run_in_background
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.vocabulary import Vocabulary

_MIN_DISTINCT_TEXTS = 20  # with fewer labelled ones, no label is checked
_MAX_ROWS_TO_FIT_ENSEMBLE = 20_000
_ENSEMBLE_WEIGHT_LIMITS = (0.05, 20)

# Out of fold, a very small class is never predicted, so all of its rows would seem wrong.
_MIN_CLASS_SIZE = 5  # in distinct texts; a smaller class is never judged
_SAFE_CLASS_SIZE = 20  # a class of this size always is
_MIN_RECALL = 0.5  # for a class between those sizes


@dataclass(frozen=True, kw_only=True)
class LabelledRows:
    """The rows whose labels are to be checked."""

    texts: Texts
    vectors: np.ndarray  # [rows, hidden]
    labels: np.ndarray  # [rows], or [rows, labels] for a multi-label task
    keys: np.ndarray  # a hash that duplicates share


@dataclass(frozen=True, kw_only=True)
class LabelCheck:
    """What cross-validation makes of each labelled row."""

    task: Task  # with any thresholds tuned on `outputs`
    outputs: np.ndarray  # out of fold
    ranking: np.ndarray  # the indices of all rows but the unjudged ones, the highest loss first
    is_disputed: np.ndarray  # the prediction contradicts the label
    is_unjudged: np.ndarray  # it does, but the label's class is too small to learn


class _Verdicts(NamedTuple):
    is_disputed: np.ndarray
    is_unjudged: np.ndarray


def score_label_errors(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns how strongly the model contradicts each label. At 0, it does not.

    The score is the log odds of the likeliest class against the label, where that class has a
    probability over a half. Only classification has such scores, so other tasks get zeros.
    """
    if task.kind != "classification":
        return np.zeros(len(labels))
    log_odds = outputs.max(axis=1) - outputs[np.arange(len(labels)), labels]
    is_confident = softmax(outputs).max(axis=1) > 0.5
    return np.where(is_confident, log_odds, 0)


def check_labels(task: Task, rows: LabelledRows, vocabulary: Vocabulary) -> LabelCheck | None:
    """Compares each label with an out-of-fold prediction. Returns None if the rows are too few."""
    is_first_of_duplicates = ~pd.Index(rows.keys).duplicated()
    if is_first_of_duplicates.sum() < _MIN_DISTINCT_TEXTS:
        return None

    kind = kind_of(task)
    outputs = _cross_validate_ensemble(task, rows, vocabulary)
    task = tune_thresholds(task, rows.labels, outputs)
    predictions = kind.decide(task, outputs)
    if task.kind == "multilabel":
        verdicts = _judge_multilabel(task, rows.labels, predictions, is_first_of_duplicates)
    else:
        verdicts = _judge_classes(rows.labels, predictions, is_first_of_duplicates)

    worst_first = np.argsort(-kind.compute_losses(task, rows.labels, outputs), kind="stable")
    return LabelCheck(
        task=task,
        outputs=outputs,
        ranking=worst_first[~verdicts.is_unjudged[worst_first]],
        is_disputed=verdicts.is_disputed,
        is_unjudged=verdicts.is_unjudged,
    )


def _cross_validate_ensemble(task: Task, rows: LabelledRows, vocabulary: Vocabulary) -> np.ndarray:
    """Returns each row's logits from a linear probe and an n-gram model that have not seen it."""
    folds = assign_folds(task, rows.labels, groups=rows.keys)
    head = kind_of(task).build_head_config(task, rows.labels)
    predict_with_ngrams = partial(
        cross_validate_ngrams,
        task,
        tokenizer=build_tokenizer(vocabulary, task.clean),
        texts=rows.texts,
        labels=rows.labels,
        folds=folds,
        blank=np.zeros(head.outputs),
    )
    # Each takes one core. The limit keeps their rounding the same, whichever of them ends first.
    with one_blas_thread():
        ngram_job = run_in_background(predict_with_ngrams)
        probe_outputs = predict_out_of_fold(
            make_fitter(task, head), head, ProbeRows(rows.vectors, rows.labels), folds
        )
        ngram_outputs = ngram_job.result()

    stride = len(rows.labels) // _MAX_ROWS_TO_FIT_ENSEMBLE + 1

    def compute_loss(outputs: np.ndarray) -> float:
        return float(compute_calibration_losses(task, rows.labels[::stride], outputs).mean())

    members = [probe_outputs[::stride], ngram_outputs[::stride]]
    ensemble = fit_weighted_sum(members, compute_loss, limits=_ENSEMBLE_WEIGHT_LIMITS)
    probe_weight, ngram_weight = ensemble.weights
    return probe_weight * probe_outputs + ngram_weight * ngram_outputs + ensemble.shift


def _judge_classes(
    labels: np.ndarray, predictions: np.ndarray, is_counted: np.ndarray
) -> _Verdicts:
    """Judges one class for each row. Only the rows in `is_counted` add to a class's size."""
    class_count = labels.max() + 1
    differs = labels != predictions
    sizes = np.bincount(labels[is_counted], minlength=class_count)
    hits = np.bincount(labels[is_counted & ~differs], minlength=class_count)
    can_judge_row = _mark_learned_classes(sizes, hits)[labels]
    return _Verdicts(is_disputed=differs & can_judge_row, is_unjudged=differs & ~can_judge_row)


def _judge_multilabel(
    task: Task, labels: np.ndarray, predictions: np.ndarray, is_counted: np.ndarray
) -> _Verdicts:
    """Judges matrices of the shape [rows, labels]. A row is disputed if any of its labels is."""
    # No prediction contradicts a label that was left open.
    is_predicted = predictions & mark_known_labels(task, labels)
    is_given = labels == 1
    sizes = is_given[is_counted].sum(axis=0)
    hits = (is_given & is_predicted)[is_counted].sum(axis=0)
    is_learned = _mark_learned_classes(sizes, hits)

    differs = is_given != is_predicted
    has_unlearned_label = is_given[:, ~is_learned].any(axis=1)
    return _Verdicts(
        is_disputed=differs[:, is_learned].any(axis=1) & ~has_unlearned_label,
        is_unjudged=differs.any(axis=1) & has_unlearned_label,
    )


def _mark_learned_classes(sizes: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Marks the classes that the model knows well enough to contradict their rows."""
    is_recalled = (sizes >= _MIN_CLASS_SIZE) & (hits >= _MIN_RECALL * sizes)
    return is_recalled | (sizes >= _SAFE_CLASS_SIZE)
