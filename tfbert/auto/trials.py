"""Times frozen encoders on some train rows, and compares them by cross-validating a probe."""

import gc
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfbert.auto import candidates
from tfbert.auto.reasons import Reasons
from tfbert.auto.shortlist import Shortlist
from tfbert.auto.situation import Situation
from tfbert.data.records.record_set import RecordSet
from tfbert.heads.calibration.temperature import fit_logit_scale
from tfbert.heads.linear_probe.cross_validation import (
    assign_folds,
    make_fitter,
    predict_out_of_fold,
)
from tfbert.heads.linear_probe.fitting import ProbeRows, can_probe
from tfbert.heads.linear_probe.row_weights import add_train_weights
from tfbert.heads.linear_probe.train_vectors import PROBE_BATCH, TrainVectors
from tfbert.heads.record_scores import score_records
from tfbert.io.console import quietly, say
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import compute_overall_score
from tfbert.models.engines import EngineUse
from tfbert.models.model import Model
from tfbert.models.tensorflow_backend import OutOfMemoryError
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.task import Task
from tfbert.training.first_weights import build_finetuning_model, match_earlier_outputs
from tfbert.training.recipe.finetuning import plan_finetuning

_TIME_SHARE = 0.1  # for all trials together
_MIN_ROWS = 256
_MAX_ROWS = 2048
_MAX_ROWS_TO_TIME = 8 * PROBE_BATCH  # of fewer batches, most compile a shape
_FOLDS = 3
_CLEARLY_BETTER = 0.98  # times the loss of a faster encoder


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One frozen encoder that has read some train rows."""

    start: Model
    length: int
    records: RecordSet  # in the encoder's own tokens
    seed: int  # of the order in which the rows were read
    train_vectors: TrainVectors  # with the time that each batch took
    rows: int  # that were asked for, of each task
    has_new_outputs: bool  # false if the heads of `start` carry over whole


def run_trials(situation: Situation, shortlist: Shortlist, reasons: Reasons) -> list[Trial]:
    """Has each encoder read the same rows. A single one does too, to measure its speed.

    One that runs out of memory is skipped if another can take its place. So the list may be empty.
    """
    rows = _count_trial_rows(situation, shortlist)
    trials = []
    for candidate, start in shortlist.models.items():
        length = situation.choose_length(candidate)
        try:
            trials.append(_run_trial(situation, start, length=length, rows=rows))
        except OutOfMemoryError:
            is_last_resort = candidate in (candidates.FALLBACK, candidates.MULTILINGUAL)
            if situation.named_model or is_last_resort:
                raise
            reasons.warn(f"Skipped {candidate.name}, which ran out of memory in its trial.")
    if len(trials) < len(shortlist.models):
        gc.collect()  # a Keras model refers to itself, so nothing else frees its variables
    return trials


def pick_winner(
    trials: Sequence[Trial], records: RecordSet, shortlist: Shortlist, reasons: Reasons
) -> Trial:
    """Returns the fastest encoder's trial, unless a slower one did clearly better, and says why."""
    fastest, *slower = trials
    winner = fastest
    best_loss = _score_trial(fastest, records)
    for trial in slower:
        loss = _score_trial(trial, records)
        if loss < _CLEARLY_BETTER * best_loss:
            winner = trial
            best_loss = loss

    rivals = listing(trial.start.name for trial in trials if trial is not winner)
    if not slower:
        why = shortlist.why_only_one
    elif winner is fastest:
        why = f"{rivals} did not do clearly better in a trial"
    else:
        why = f"it did clearly better than {rivals} in a trial"
    reasons.say(f"Chose {winner.start.name}, at {winner.length} tokens, because {why}.")
    return winner


def _count_trial_rows(situation: Situation, shortlist: Shortlist) -> int:
    max_rows = _MAX_ROWS if len(shortlist.models) > 1 else _MAX_ROWS_TO_TIME
    row_seconds = []  # by candidate, for one row of every task
    for candidate in shortlist.models:
        row_tokens = sum(situation.estimate_workload(candidate).row_tokens.values())
        row_seconds.append(situation.estimate_token_seconds(candidate) * row_tokens)
    return int(np.clip(_TIME_SHARE * situation.seconds / sum(row_seconds), _MIN_ROWS, max_rows))


def _run_trial(situation: Situation, start: Model, *, length: int, rows: int) -> Trial:
    # For another length alone, the texts are truncated anew in memory. Only the winner's records
    # are written.
    records = situation.records
    if start.vocabulary != records.vocabulary:
        records = situation.candidate_records.open_for(start, length)
    settings = situation.settings
    model = _build_first_model(situation, start, records)
    train_vectors = TrainVectors(
        replace(model, layout=replace(records.layout, max_seq_length=length)),
        records,
        seed=settings.random_seed,
        use=EngineUse.PROBING,
        xla=settings.allows_xla,
    )
    for task in records.tasks:
        train_vectors.read(task, rows)
    return Trial(
        start=start,
        length=length,
        records=records,
        seed=settings.random_seed,
        train_vectors=train_vectors,
        rows=rows,
        has_new_outputs=any(_has_new_outputs(task, model, start) for task in records.tasks),
    )


def _build_first_model(situation: Situation, start: Model, records: RecordSet) -> Model:
    """Returns the model as the run would begin with it.

    The run's linear probe reuses the trial's vectors, so they must come from the same pooler, which
    may be new or reset.
    """
    # Duplicates change no first weight, and it takes time to find them.
    preset = {"pooling": situation.pooling, "skip_copies": False}
    with quietly():  # the run says the same when it builds its own model
        plan = plan_finetuning(situation.settings, start, records, preset)
        return build_finetuning_model(plan, start, records)


def _has_new_outputs(task: Task, model: Model, start: Model) -> bool:
    kept_outputs = match_earlier_outputs(start, model.config, task, in_part=True)
    return len(kept_outputs) < model.config.head(task.name).outputs


def _score_trial(trial: Trial, records: RecordSet) -> float:
    """Prints and returns the loss of the trial's linear probes. Without any, it is infinite."""
    scores = {}
    scored_rows = 0
    whole_batch_rows = math.ceil(trial.rows / PROBE_BATCH) * PROBE_BATCH
    for task in records.tasks:
        if can_probe(task):
            probe_rows = trial.train_vectors.read(task, trial.rows)
            probe_rows = add_train_weights(probe_rows, trial.records, task, trial.seed)
            scores[task.name] = _cross_validate(task, records, probe_rows)
            scored_rows += min(len(probe_rows.targets), whole_batch_rows, len(records.train(task)))
    if not scores:
        return math.inf

    # Losses of different tasks have different units, which a geometric mean does not mind.
    log_losses = [np.log(task_scores["loss"] + 1e-9) for task_scores in scores.values()]
    loss = float(np.exp(np.mean(log_losses)))
    score = compute_overall_score(records.tasks, scores)
    say(
        f"{trial.start.name}, frozen, on {counted(scored_rows, 'train row')} of up to "
        f"{trial.length} tokens: loss {loss:.3f}, score {score:.3f}."
    )
    return loss


def _cross_validate(task: Task, records: RecordSet, probe_rows: ProbeRows) -> dict[str, float]:
    """Returns the scores of a linear probe's out-of-fold outputs, after temperature scaling."""
    targets = probe_rows.targets
    folds = assign_folds(task, targets, np.arange(len(targets)), _FOLDS)
    head = kind_of(task).build_head_config(task, records.train(task).labels)
    outputs = predict_out_of_fold(make_fitter(task, head), head, probe_rows, folds)
    logit_scale = fit_logit_scale(task, targets, outputs, weights=probe_rows.weights)
    return score_records(task, targets, logit_scale * outputs)
