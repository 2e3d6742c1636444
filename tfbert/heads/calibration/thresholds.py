"""Tunes how outputs become predictions: each label's threshold, no answer, and a number's range."""

from dataclasses import replace

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds import kind_of
from tfbert.kinds.multilabel import UNKNOWN
from tfbert.runtime.span_decoder import compute_null_gap
from tfbert.runtime.task import Task

_CANDIDATE_LOG_ODDS = np.linspace(-6, 3, 91)
_SMOOTHING_STEPS = 4  # the Gaussian's standard deviation, in candidates
# With so many rows of a label, its own best threshold counts as much as the one that suits all.
_ROWS_FOR_HALF_TRUST = 10
# With fewer rows than this in all, every threshold stays nearer to 0.5.
_ROWS_FOR_FULL_TRUST = 50


def tune_thresholds(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
    """Returns the task with the thresholds that score best on these held-out rows.

    A multi-label task has one for each label, and question answering has one for giving no answer.
    Other tasks are returned unchanged.
    """
    if task.kind == "multilabel":
        thresholds = choose_label_thresholds(labels, outputs, is_shared=task.metric == "micro_f1")
        return replace(task, thresholds=tuple(thresholds.round(4).tolist()))
    if task.kind == "span":
        return _tune_no_answer_threshold(task, labels, outputs)
    return task


def limit_to_label_range(task: Task, train_labels: np.ndarray) -> Task:
    """Returns a regression task that clips its predictions to the range of the train labels.

    Other tasks are returned unchanged.
    """
    if task.kind != "regression":
        return task
    # Records hold float32. By way of its shortest spelling, 0.1 is 0.1 again.
    lowest = float(str(train_labels.min()))
    highest = float(str(train_labels.max()))
    return replace(task, label_range=(lowest, highest))


def choose_label_thresholds(labels: np.ndarray, logits: np.ndarray, is_shared: bool) -> np.ndarray:
    """Returns each label's threshold with the best F1. If `is_shared`, all labels get the same.

    The best of a jagged curve is a lucky point. So each curve is smoothed, a rare label's
    threshold stays near the one that suits all, and from a few rows that one stays near 0.5.
    """
    is_present = labels == 1
    is_known = labels != UNKNOWN
    actual = is_present.sum(axis=0)
    if not actual.any():
        return np.full(len(actual), 0.5)

    shape = len(_CANDIDATE_LOG_ODDS), len(actual)  # [candidates, labels]
    correct = np.zeros(shape, int)
    predicted = np.zeros(shape, int)
    for index, candidate in enumerate(_CANDIDATE_LOG_ODDS):
        is_predicted = logits >= candidate
        correct[index] = (is_predicted & is_present).sum(axis=0)
        predicted[index] = (is_predicted & is_known).sum(axis=0)
    total = predicted + actual  # `correct / total` is half of the F1

    if is_shared:
        micro_curve = correct.sum(axis=1) / total.sum(axis=1)
        log_odds = np.full(len(actual), _find_peak(micro_curve))
    else:
        curves = correct / np.maximum(total, 1)
        trust = np.where(curves.any(axis=0), actual / (actual + _ROWS_FOR_HALF_TRUST), 0)
        best_for_all = _find_peak(curves.mean(axis=1))
        log_odds = trust * _find_peak(curves) + (1 - trust) * best_for_all
    overall_trust = min(len(labels) / _ROWS_FOR_FULL_TRUST, 1)
    return scipy.special.expit(overall_trust * log_odds)


def _find_peak(curves: np.ndarray) -> np.ndarray:
    """Returns the log odds at which a smoothed curve is highest, or each column of curves."""
    smoothed = scipy.ndimage.gaussian_filter1d(curves, _SMOOTHING_STEPS, axis=0, mode="nearest")
    tie_breaker = 1e-6 * abs(_CANDIDATE_LOG_ODDS)  # prefers the candidate nearest to even odds
    return _CANDIDATE_LOG_ODDS[(smoothed.T - tie_breaker).argmax(axis=-1)]


def _tune_no_answer_threshold(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
    """Chooses by how much "no answer" must beat the best answer, unless a flag has chosen it."""
    if not task.version_2_with_negative or task.null_score_diff_threshold is not None:
        return task
    gaps = np.array([compute_null_gap(output) for output in outputs])
    has_candidate = np.isfinite(gaps)
    distinct_gaps, gap_ids = np.unique(gaps[has_candidate], return_inverse=True)
    if not len(distinct_gaps):
        return task

    # A question is answered if its gap is below the threshold. So each candidate threshold gains
    # what answering gains on all questions with a smaller gap.
    gains = _compute_gains_of_answering(task, labels, outputs)
    gain_at_gap = np.bincount(gap_ids, weights=gains[has_candidate])
    total_gains = np.r_[0, np.cumsum(gain_at_gap)]
    midpoints = (distinct_gaps[:-1] + distinct_gaps[1:]) / 2
    candidates = np.r_[distinct_gaps[0] - 1, midpoints, distinct_gaps[-1] + 1]
    tie_breaker = 1e-9 * abs(candidates)  # prefers the candidate nearest to 0
    best = candidates[(total_gains - tie_breaker).argmax()]
    return replace(task, null_score_diff_threshold=float(best))


def _compute_gains_of_answering(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns how much more each question scores with its best answer than with no answer."""
    kind = kind_of(task)

    def score_questions(threshold: float) -> np.ndarray:
        predictions = kind.decide(replace(task, null_score_diff_threshold=threshold), outputs)
        tallies = kind.tally(task, labels, predictions).toarray()
        return kind.compute_metrics(tallies)[task.metric]

    return score_questions(threshold=np.inf) - score_questions(threshold=-np.inf)
