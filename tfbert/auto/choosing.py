"""The steps of `--model auto`, in order: measure, shortlist, try, and plan."""

import time
from dataclasses import replace

import numpy as np

from tfbert.auto.choice import Choice, get_minutes
from tfbert.auto.lengths import LengthOptions
from tfbert.auto.reasons import Reasons
from tfbert.auto.records import CandidateRecords
from tfbert.auto.self_training import choose_for_self_training, needs_only_self_training
from tfbert.auto.shortlist import load_shortlist
from tfbert.auto.situation import Situation
from tfbert.auto.time_plan import fit_into_time
from tfbert.auto.trials import Trial, pick_winner, run_trials
from tfbert.data.records.record_set import RecordSet
from tfbert.io.console import say
from tfbert.settings.finetune import FinetuneSettings
from tfbert.training.budget import GRACE_SHARE, Budget
from tfbert.training.recipe.finetuning import plan_finetuning
from tfbert.training.time_estimates.measured import EncoderCosts, measure_flops_per_second
from tfbert.training.time_estimates.rough import estimate_overhead_seconds
from tfbert.training.workload import measure_workload


def choose(settings: FinetuneSettings, records: CandidateRecords, began: float) -> Choice:
    """Tries each encoder that the time allows, and plans the training of the best.

    `began` is when the command started, by `time.monotonic`.
    """
    situation = _measure_situation(settings, records, began)
    reasons = Reasons()
    if needs_only_self_training(situation):
        return choose_for_self_training(situation, reasons)

    shortlist = load_shortlist(situation, reasons)
    # Downloads do not count against the budget, so its clock starts again here.
    deadline = time.monotonic() + situation.seconds

    trials = run_trials(situation, shortlist)
    winner = pick_winner(trials, shortlist, reasons)
    return _plan_training(situation, winner, deadline, reasons)


def _measure_situation(
    settings: FinetuneSettings, records: CandidateRecords, began: float
) -> Situation:
    """Measures the machine's speed, the size of the data, and the time that is left."""
    minutes = get_minutes(settings)
    flops_per_second = measure_flops_per_second(xla=settings.allows_xla)
    say(
        f"This machine does {flops_per_second / 1e9:,.0f} GFLOP/s. "
        f"Choosing a model for {minutes:g} min."
    )
    workload = measure_workload(records.initial)
    has_length_flag = settings.max_seq_length is not None or settings.head_length is not None
    lengths = LengthOptions(records.initial, is_open=settings.has_table and not has_length_flag)
    deadline = began + 60 * minutes - estimate_overhead_seconds(workload)
    return Situation(
        settings=settings,
        candidate_records=records,
        workload=workload,
        lengths=lengths,
        flops_per_second=flops_per_second,
        seconds=deadline - time.monotonic(),
    )


def _plan_training(
    situation: Situation, winner: Trial, deadline: float, reasons: Reasons
) -> Choice:
    """Fits the recipe's plan for the winner into the time, at the speed of its trial."""
    settings = situation.settings
    records = situation.candidate_records.open_for(winner.start, winner.length)
    costs = _measure_costs(winner, records, situation.flops_per_second)
    recipe = plan_finetuning(settings, winner.start, records, {"pooling": "mean"})

    seconds = deadline - time.monotonic()
    time_plan = fit_into_time(seconds, recipe, records, costs, rows_read=winner.rows)
    reasons.say(time_plan.reason)

    budget = None
    if not settings.has_length:
        budget = Budget(
            end=deadline - time_plan.closing_seconds,
            grace=GRACE_SHARE * 60 * get_minutes(settings),
            max_steps=time_plan.max_steps,
            dev_seconds=time_plan.dev_seconds,
        )
    return Choice(
        start=winner.start,
        records=records,
        preset=time_plan.preset,
        reasons=reasons.sentences,
        train_vectors=winner.train_vectors,
        budget=budget,
    )


def _measure_costs(trial: Trial, records: RecordSet, flops_per_second: float) -> EncoderCosts:
    # A step updates only the rows of the embedding matrix that the records use.
    used_ids = np.concatenate([train.used_ids for train in records.splits["train"].values()])
    pruned_encoder = replace(trial.start.encoder, vocab_size=len(np.unique(used_ids)))
    return EncoderCosts.from_timings(trial.train_vectors.timings, pruned_encoder, flops_per_second)
