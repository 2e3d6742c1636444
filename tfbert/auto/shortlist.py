"""Narrows the candidates down by their size alone, and loads those that deserve a trial."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from tfbert.auto import candidates
from tfbert.auto.candidates import (
    Candidate,
    describe_as_candidate,
    load_available,
    load_first_available,
)
from tfbert.auto.gpu_memory import find_lack_of_gpu_memory
from tfbert.auto.reasons import Reasons
from tfbert.auto.situation import MIN_PROBE_ROWS, Situation, are_all_few_shot
from tfbert.auto.time_plan import MAX_EVALUATIONS
from tfbert.heads.linear_probe.fitting import can_probe
from tfbert.models.model import Model
from tfbert.runtime.machine import read_memory_bytes
from tfbert.runtime.model_config import BertConfig
from tfbert.training.recipe.fitted import count_base_epochs
from tfbert.training.time_estimates.measured import EncoderCosts
from tfbert.training.workload import Batching, plan_batching

_MAX_READING_SHARE = 0.6  # of the time, for what even a frozen encoder must read

_LARGE_MAX_TIME_SHARE = 0.85
_LARGE_MIN_ROWS = 2000
_LARGE_BASE_BYTES = 14e9
_LARGE_BYTES_PER_TOKEN = 1.5e6  # of a step

_ONLY_ONE_LEFT = "it is the only one left"


@dataclass(frozen=True)
class Shortlist:
    """The loaded encoders that get a trial, from the fastest up. There is at least one."""

    models: dict[Candidate, Model]
    why_only_one: str = _ONLY_ONE_LEFT  # the reason for the choice, if there are no others


def load_shortlist(
    situation: Situation, reasons: Reasons, too_large: Collection[Candidate] = ()
) -> Shortlist:
    """Loads the large encoder if it suits, or else those that are fast enough, or the fallback.

    A named model is the whole shortlist, however slow it is. Those in `too_large` have run out of
    memory in a trial, and are left out.
    """
    named_model = situation.named_model
    if named_model:
        return Shortlist({describe_as_candidate(named_model): named_model})

    # An English model is no fallback for other languages, however short the time.
    if situation.candidate_records.is_multilingual:
        return Shortlist(load_first_available([candidates.MULTILINGUAL], reasons))

    english = [candidate for candidate in candidates.ENGLISH if candidate not in too_large]
    fitting = _list_fitting(situation, english, reasons)
    fast_enough = _list_fast_enough(situation, fitting, reasons)

    if not too_large:  # otherwise the large encoder has had its turn
        objection = _find_objection_to_large(situation)
        if objection:
            reasons.say(f"Skipped {candidates.LARGE.name}, which {objection}.")
        elif models := load_available([candidates.LARGE], reasons):
            return Shortlist(models, "the time and the memory allow all of its training")

    can_compare = any(can_probe(task) for task in situation.records.tasks)
    models = load_available(fast_enough, reasons, only_first=not can_compare)
    if not models:
        models = load_first_available([candidates.FALLBACK], reasons)
    if not can_compare and len(fast_enough) > 1:
        why = "it is the fastest, and this task cannot be tried on a frozen encoder"
        return Shortlist(models, why)
    return Shortlist(models)


def _list_fitting(
    situation: Situation, among: list[Candidate], reasons: Reasons
) -> list[Candidate]:
    """Lists the candidates whose training fits into the memory of any GPUs."""
    fitting = []
    for candidate in among:
        lack = find_lack_of_gpu_memory(situation, candidate)
        if lack:
            reasons.say(f"Skipped {candidate.name}, which {lack}.")
        else:
            fitting.append(candidate)
    return fitting


def _list_fast_enough(
    situation: Situation, among: list[Candidate], reasons: Reasons
) -> list[Candidate]:
    """Lists the candidates that have the time for a linear probe and its scores."""
    fast_enough = []
    for candidate in among:
        workload = situation.estimate_workload(candidate)
        min_tokens = (
            workload.count_tokens("train", MIN_PROBE_ROWS)
            + workload.count_tokens("dev")
            + workload.count_tokens("test")
        )
        min_seconds = min_tokens * situation.estimate_token_seconds(candidate)
        if min_seconds <= _MAX_READING_SHARE * situation.seconds:
            fast_enough.append(candidate)
        else:
            reasons.say(f"Skipped {candidate.name}, which is too slow for this data and time.")
    return fast_enough


def _find_objection_to_large(situation: Situation) -> str | None:
    """Says what the large encoder lacks here, if it lacks anything.

    It was not trained to give embeddings, so a trial while frozen would say little. It wins only
    with all of its training, on enough rows.
    """
    records = situation.records
    batching = plan_batching(situation.settings, records, skip_copies=False)

    seconds = _estimate_large_seconds(situation, batching)
    if seconds > _LARGE_MAX_TIME_SHARE * situation.seconds:
        minutes = math.ceil(seconds / _LARGE_MAX_TIME_SHARE / 60) + 1
        return f"would need about {minutes:,} min"
    if are_all_few_shot(records) or batching.total_rows < _LARGE_MIN_ROWS or not records.has("dev"):
        return "needs thousands of rows, and a dev split"
    lack_of_memory = _find_lack_of_memory_for_large(situation, batching)
    if lack_of_memory:
        return lack_of_memory
    if not records.has_manifest:
        return "needs the texts, for its own tokenizer"
    return None


def _find_lack_of_memory_for_large(situation: Situation, batching: Batching) -> str | None:
    """Checks the memory that the steps would use: the GPUs' if there are any, or the host's."""
    if situation.gpu_bytes:
        return find_lack_of_gpu_memory(situation, candidates.LARGE)
    step_tokens = situation.workload.count_step_tokens(batching.step_rows)
    if read_memory_bytes() < _LARGE_BASE_BYTES + _LARGE_BYTES_PER_TOKEN * step_tokens:
        return "needs more memory"
    return None


def _estimate_large_seconds(situation: Situation, batching: Batching) -> float:
    """Estimates the recipe's steps on all of the large encoder's layers, with their scores."""
    large = candidates.LARGE
    feed_forward_matrices = large.layer_matrices - 4  # attention has four
    config = BertConfig(
        vocab_size=0,
        hidden_size=large.width,
        num_hidden_layers=large.layers,
        num_attention_heads=1,
        intermediate_size=int(feed_forward_matrices / 2 * large.width),
    )
    costs = EncoderCosts(
        config,
        token_seconds=situation.estimate_token_seconds(large),
        compile_seconds=0,
        flop_seconds=1 / situation.flops_per_second,
    )
    workload = situation.workload
    steps = count_base_epochs(situation.records, batching) * batching.epoch_steps
    step_seconds = costs.estimate_step_seconds(
        workload.count_step_tokens(batching.step_rows),
        frozen_layers=0,
        precision=situation.settings.precision,
    )
    scored_tokens = MAX_EVALUATIONS * workload.count_tokens("dev") + workload.count_tokens("test")
    return steps * step_seconds + costs.token_seconds * scored_tokens
