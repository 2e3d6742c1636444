"""The steps that fit a run to --minutes, in order: measure, shortlist, try, and plan."""

import time
from dataclasses import replace

import numpy as np

from tfbert.auto.candidates import Candidate
from tfbert.auto.choice import Choice, get_minutes
from tfbert.auto.lengths import LengthOptions
from tfbert.auto.pooling import choose_pooling
from tfbert.auto.reasons import Reasons
from tfbert.auto.records import CandidateRecords
from tfbert.auto.self_training import choose_for_self_training, needs_only_self_training
from tfbert.auto.shortlist import load_shortlist
from tfbert.auto.situation import Situation
from tfbert.auto.time_plan import fit_into_time
from tfbert.auto.trials import Trial, pick_winner, run_trials
from tfbert.data.records.record_set import RecordSet
from tfbert.io.console import say
from tfbert.models.model import Model
from tfbert.models.tensorflow_backend import has_gpu, list_memory_limits
from tfbert.settings.finetune import FinetuneSettings
from tfbert.training.budget import Budget, compute_grace_seconds
from tfbert.training.recipe.finetuning import plan_finetuning
from tfbert.training.time_estimates.measured import EncoderCosts, measure_flops_per_second
from tfbert.training.time_estimates.rough import estimate_overhead_seconds
from tfbert.training.workload import measure_workload


def choose(
    settings: FinetuneSettings, named_model: Model | None, records: CandidateRecords, began: float
) -> Choice:
    """Plans the training of the named model, or else of the best encoder that the time allows.

    `began` is when the command started, by `time.monotonic`.
    """
    reasons = Reasons()
    situation = _measure_situation(settings, named_model, records, began=began, reasons=reasons)
    if needs_only_self_training(situation):
        return choose_for_self_training(situation, reasons)

    shortlist = load_shortlist(situation, reasons)
    # Downloads do not count against the budget, so its clock starts again here.
    deadline = time.monotonic() + situation.seconds

    trials = run_trials(situation, shortlist, reasons)
    too_large: list[Candidate] = []
    while not trials:
        too_large += shortlist.models
        loading_began = time.monotonic()
        shortlist = load_shortlist(situation, reasons, too_large)
        deadline += time.monotonic() - loading_began
        trials = run_trials(situation, shortlist, reasons)

    if named_model:
        [winner] = trials
        reasons.say(f"{named_model.display_name} reads up to {winner.length} tokens at once.")
    else:
        winner = pick_winner(trials, situation.records, shortlist, reasons)
    return _plan_training(situation, winner, deadline, reasons)


def _measure_situation(
    settings: FinetuneSettings,
    named_model: Model | None,
    records: CandidateRecords,
    *,
    began: float,
    reasons: Reasons,
) -> Situation:
    """Measures the machine's speed, the size of the data, and the time that is left."""
    minutes = get_minutes(settings)
    flops_per_second = measure_flops_per_second(xla=settings.allows_xla)
    action = "Planning" if named_model else "Choosing a model"
    say(f"This machine does {flops_per_second / 1e9:,.0f} GFLOP/s. {action} for {minutes:g} min.")
    pooling = choose_pooling(settings, named_model, records.initial, reasons)
    workload = measure_workload(records.initial)
    lengths = LengthOptions(records.initial, is_open=_is_length_open(settings, named_model))
    deadline = began + 60 * minutes - estimate_overhead_seconds(workload)
    return Situation(
        settings=settings,
        named_model=named_model,
        pooling=pooling,
        candidate_records=records,
        workload=workload,
        lengths=lengths,
        flops_per_second=flops_per_second,
        gpu_bytes=_read_gpu_bytes(),
        seconds=deadline - time.monotonic(),
    )


def _read_gpu_bytes() -> tuple[int, ...]:
    """Returns each GPU's memory. A plugin's GPU that shares the host's may tell none."""
    limits = list_memory_limits("GPU") if has_gpu() else []
    return tuple(limit for limit in limits if limit > 0)


def _is_length_open(settings: FinetuneSettings, named_model: Model | None) -> bool:
    """Tells whether the time decides the length, and no flag, record set or earlier run does."""
    has_length_flag = settings.max_seq_length is not None or settings.head_length is not None
    inherits_length = named_model is not None and named_model.run is not None
    return settings.has_table and not has_length_flag and not inherits_length


def _plan_training(
    situation: Situation, winner: Trial, deadline: float, reasons: Reasons
) -> Choice:
    """Fits the recipe's plan for the winner into the time, at the speed of its trial."""
    settings = situation.settings
    records = situation.candidate_records.open_for(winner.start, winner.length)
    costs = _measure_costs(winner, records, situation.flops_per_second)
    recipe = plan_finetuning(settings, winner.start, records, {"pooling": situation.pooling})

    seconds = deadline - time.monotonic()
    time_plan = fit_into_time(
        seconds,
        recipe,
        records,
        costs,
        rows_read=winner.rows,
        has_new_outputs=winner.has_new_outputs,
    )
    reasons.say(time_plan.reason)
    if time_plan.overruns:
        reasons.warn(
            f"--minutes is too short for {winner.start.display_name} on this data, so the run will "
            "take longer."
        )

    budget = None
    if not settings.has_length:
        budget = Budget(
            end=deadline - time_plan.closing_seconds,
            grace=compute_grace_seconds(get_minutes(settings)),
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
    encoder = replace(trial.start.encoder, vocab_size=len(np.unique(used_ids)))
    return EncoderCosts.from_timings(trial.train_vectors.timings, encoder, flops_per_second)
