"""Compares encoders by cross-validating a linear probe on each, with some of the train rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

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
from tfbert.heads.linear_probe.train_vectors import PROBE_BATCH, TrainVectors
from tfbert.heads.record_scores import score_records
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import compute_overall_score
from tfbert.models.engines import EngineUse
from tfbert.models.model import Model
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.task import Task

_TIME_SHARE = 0.1  # for all trials together
_MIN_ROWS = 256
_MAX_ROWS = 2048
_FOLDS = 3
_CLEARLY_BETTER = 0.98  # times the loss of a faster encoder


@dataclass(frozen=True, kw_only=True)
class Trial:
    """How one frozen encoder did."""

    start: Model
    length: int
    train_vectors: TrainVectors  # with the time that each batch took
    rows: int  # that were asked for, of each task
    loss: float  # infinite if no task can have a linear probe


def run_trials(situation: Situation, shortlist: Shortlist) -> list[Trial]:
    """Tries each encoder on the same rows. A single one is tried too, to measure its speed."""
    rows = _count_trial_rows(situation, shortlist)
    return [
        _run_trial(situation, start, length=situation.choose_length(candidate), rows=rows)
        for candidate, start in shortlist.models.items()
    ]


def pick_winner(trials: Sequence[Trial], shortlist: Shortlist, reasons: Reasons) -> Trial:
    """Returns the fastest encoder's trial, unless a slower one did clearly better, and says why."""
    fastest, *slower = trials
    winner = fastest
    for trial in slower:
        if trial.loss < _CLEARLY_BETTER * winner.loss:
            winner = trial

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
    if len(shortlist.models) == 1:
        return _MIN_ROWS
    row_seconds = []  # by candidate, for one row of every task
    for candidate in shortlist.models:
        row_tokens = sum(situation.estimate_workload(candidate).row_tokens.values())
        row_seconds.append(situation.estimate_token_seconds(candidate) * row_tokens)
    return int(np.clip(_TIME_SHARE * situation.seconds / sum(row_seconds), _MIN_ROWS, _MAX_ROWS))


def _run_trial(situation: Situation, start: Model, *, length: int, rows: int) -> Trial:
    # For another length alone, the texts are truncated anew in memory. Only the winner's records
    # are written.
    records = situation.records
    if start.vocabulary != records.vocabulary:
        records = situation.candidate_records.open_for(start, length)
    settings = situation.settings
    encoder = replace(
        start,
        config=ModelConfig(start.encoder, heads=(), pooling=settings.pooling or "mean"),
        layout=replace(records.layout, max_seq_length=length),
    )
    train_vectors = TrainVectors(
        encoder,
        records,
        seed=settings.random_seed,
        use=EngineUse.PROBING,
        xla=settings.allows_xla,
    )

    scores = {}
    scored_rows = 0
    whole_batch_rows = math.ceil(rows / PROBE_BATCH) * PROBE_BATCH
    for task in records.tasks:
        probe_rows = train_vectors.read(task, rows)  # any task is read, for the timing
        if can_probe(task):
            scores[task.name] = _cross_validate(task, records, probe_rows)
            scored_rows += min(len(probe_rows.targets), whole_batch_rows, len(records.train(task)))

    loss = math.inf
    if scores:
        # Losses of different tasks have different units, which a geometric mean does not mind.
        log_losses = [np.log(task_scores["loss"] + 1e-9) for task_scores in scores.values()]
        loss = float(np.exp(np.mean(log_losses)))
        say(
            f"{start.name}, frozen, on {counted(scored_rows, 'train row')} of up to {length} "
            f"tokens: loss {loss:.3f}, score {compute_overall_score(records.tasks, scores):.3f}."
        )
    return Trial(start=start, length=length, train_vectors=train_vectors, rows=rows, loss=loss)


def _cross_validate(task: Task, records: RecordSet, probe_rows: ProbeRows) -> dict[str, float]:
    """Returns the scores of a linear probe's out-of-fold outputs, after temperature scaling."""
    targets = probe_rows.targets
    folds = assign_folds(task, targets, np.arange(len(targets)), _FOLDS)
    head = kind_of(task).build_head_config(task, records.train(task).labels)
    outputs = predict_out_of_fold(make_fitter(task, head), head, probe_rows, folds)
    logit_scale = fit_logit_scale(task, targets, outputs)
    return score_records(task, targets, logit_scale * outputs)
