"""The early exit of a classifier: where the n-gram model is confident, the encoder is skipped.

This file tunes the exit on dev. An export's graph takes it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from tfbert.heads.calibration.temperature import search_logit_scale
from tfbert.heads.ngram_model.candidate import fit_to_train_sample
from tfbert.heads.ngram_model.fitting import compute_ngram_outputs
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.prediction import TimedOutputs, predict_and_time
from tfbert.models.run.kept_data import DevSample, has_lost_run_folder, open_run_records
from tfbert.models.run.settings import get_run_settings
from tfbert.runtime.activations import softmax
from tfbert.runtime.engine import Engine
from tfbert.runtime.ngram_model import NgramModel, compute_margins
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.trained_task import TrainedTask

_MAX_ACCURACY_LOSS = 0.002  # that the exit may be expected to cost
_SHARE_OF_ALLOWED_ERRORS = 0.15  # that rows which exit may have, under a target precision
_MIN_DEV_ROWS = 100
_MARGIN_TOLERANCE = 1e-4


class NoEarlyExitError(Exception):
    """A task cannot have an early exit. The message says why, and follows "An early exit"."""


class EarlyExit(NamedTuple):
    """When the n-gram model predicts alone, and how its logits are then calibrated."""

    margin: float  # by which its best logit must lead the next
    scale: float  # the factor for its logits


class TunedExit(NamedTuple):
    """A task with a new early exit, and what the tuning saw on dev."""

    trained: TrainedTask
    exit_share: float  # of the dev rows
    without_exit: TimedOutputs  # for the dev rows


def tune_early_exit(
    model: Model, engine: Engine, task: Task, dev: DevSample | None, target_precision: float | None
) -> TunedExit:
    """Tunes an early exit for one task on its dev rows, and returns the task with it.

    Raises `NoEarlyExitError` if the task cannot have one.
    """
    if task.kind != "classification":
        raise NoEarlyExitError(
            f"is for single-label classification, and the {task.title} is {task.kind}"
        )
    if dev is None or len(dev.labels) < _MIN_DEV_ROWS:
        reason = f"needs {_MIN_DEV_ROWS} dev rows of the {task.title}, to tune its margin on"
        if dev is None and has_lost_run_folder(model):
            reason += ". They were in the run's folder, which was not kept. Give --output_dir"
        raise NoEarlyExitError(reason)
    trained = model.find_trained_task(task.name)
    ngram_model = trained.ngram_model or _refit_ngram_model(model, task)
    if ngram_model is None:
        raise NoEarlyExitError(
            f"needs an n-gram model of the {task.title}. Train with --ngrams and keep the records"
        )

    without_exit = predict_and_time(model, engine, task, dev.texts)
    tokenizer = build_tokenizer(model.vocabulary, task.clean)
    ngram_logits = compute_ngram_outputs(ngram_model, tokenizer, dev.texts)
    early_exit = fit_early_exit(task, ngram_logits, without_exit.outputs, target_precision)
    ngram_model = replace(ngram_model, exit_margin=early_exit.margin, exit_scale=early_exit.scale)
    return TunedExit(
        trained=replace(trained, ngram_model=ngram_model),
        exit_share=1 - ngram_model.exit_early(ngram_logits).needs_encoder.mean(),
        without_exit=without_exit,
    )


def fit_early_exit(
    task: Task,
    ngram_logits: np.ndarray,
    ensemble_logits: np.ndarray,
    target_precision: float | None = None,
) -> EarlyExit:
    """Finds the smallest margin that costs hardly any accuracy on these held-out rows.

    The cost is estimated from the ensemble's probabilities, because labels would show only the luck
    of a few rows. With a `target_precision`, the rows that exit must also be right far more often
    than that. The n-gram model cannot tell its own mistakes as the ensemble can, so a confidence
    threshold would have to give up many more rows to keep them out.
    """
    kind = kind_of(task)
    probabilities = softmax(ensemble_logits)
    all_rows = np.arange(len(ngram_logits))

    def fit_scale(rows: np.ndarray) -> float:
        """Returns the scale at which the n-gram model's probabilities match the ensemble's best."""

        def compute_cross_entropy(logits: np.ndarray) -> float:
            terms = probabilities[rows] * special.log_softmax(logits, axis=1)
            return -terms.sum(dtype=np.float64)

        return search_logit_scale(compute_cross_entropy, ngram_logits[rows])

    ensemble_predictions = kind.decide(task, ensemble_logits)
    ngram_predictions = kind.decide(task, fit_scale(all_rows) * ngram_logits)
    expected_costs = np.abs(
        probabilities[all_rows, ensemble_predictions] - probabilities[all_rows, ngram_predictions]
    )

    row_margins = compute_margins(ngram_logits)
    surest_first = np.argsort(-row_margins, kind="stable")
    is_affordable = expected_costs[surest_first].cumsum() <= _MAX_ACCURACY_LOSS * len(all_rows)
    exiting_rows = surest_first[is_affordable]
    if target_precision is not None:
        error_probabilities = 1 - probabilities[exiting_rows, ngram_predictions[exiting_rows]]
        exit_count = _count_precise_rows(error_probabilities, target_precision)
        exiting_rows = exiting_rows[:exit_count]
    if not len(exiting_rows):
        return EarlyExit(margin=float(row_margins.max() + 1), scale=1)
    # The margin lies a little below the last row's, so that rounding cannot decide that row.
    margin = row_margins[exiting_rows[-1]] * (1 - _MARGIN_TOLERANCE)
    return EarlyExit(margin=float(margin), scale=fit_scale(exiting_rows))


def _count_precise_rows(error_probabilities: np.ndarray, target_precision: float) -> int:
    """Returns how many of the first rows together keep to their share of the allowed errors."""
    row_counts = np.arange(1, len(error_probabilities) + 1)
    max_error_rate = _SHARE_OF_ALLOWED_ERRORS * (1 - target_precision)
    is_precise = error_probabilities.cumsum() <= max_error_rate * row_counts
    return int(row_counts[is_precise].max(initial=0))


def _refit_ngram_model(model: Model, task: Task) -> NgramModel | None:
    """Fits the n-gram model again on the run's records, with no weight in the ensemble.

    A run leaves out an n-gram model that adds nothing to its encoder, but it can still exit early.
    """
    if model.run is None or not get_run_settings(model.run).ngrams:
        return None
    records = open_run_records(model)
    if records is None:
        return None
    ngram_model, _ = fit_to_train_sample(task, records)
    if ngram_model is None:
        return None
    return replace(ngram_model, encoder_weight=1, ngram_weight=0)
