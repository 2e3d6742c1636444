"""Fits the recipe's plan into the time that is left: the probe's rows, the layers and the steps."""

import math
from dataclasses import dataclass

import numpy as np

from tfbert.auto.situation import are_all_few_shot
from tfbert.data.records.record_set import RecordSet
from tfbert.heads.linear_probe.fitting import can_probe
from tfbert.heads.linear_probe.train_vectors import PROBE_BATCH
from tfbert.runtime.errors import counted
from tfbert.training.plan import FinetuningPlan
from tfbert.training.recipe.draft import Preset
from tfbert.training.time_estimates.measured import EncoderCosts
from tfbert.training.workload import count_checked_rows

_PROBE_TIME_SHARE = 0.2
_MAX_PROBE_GROWTH = 8  # times its rows, where the probe also gets the time of the steps
_DEV_TIME_SHARE = 0.1
MAX_EVALUATIONS = 3

_MIN_USEFUL_STEPS = 30
_MAX_STEPS_FACTOR = 1.5  # times the recipe's


@dataclass(frozen=True, kw_only=True)
class TimePlan:
    """The settings that fit a run into its time, and what its budget must know."""

    preset: Preset
    reason: str
    max_steps: int  # if the steps turn out faster than estimated
    dev_seconds: float  # of one evaluation
    closing_seconds: float  # to keep free after the last step
    overruns: bool  # if the time does not even allow one score on dev and on test


def fit_into_time(
    seconds: float,
    recipe: FinetuningPlan,
    records: RecordSet,
    costs: EncoderCosts,
    *,
    rows_read: int,
    has_new_outputs: bool = True,
) -> TimePlan:
    """Divides the seconds among the linear probe, the evaluations and the steps.

    `recipe` is the plan without a time limit, and a flag that was given stays as it is. The trial
    has embedded `rows_read` rows of each task already. Without new outputs, the heads carry over
    from an earlier run, and no probe is fitted.
    """
    flags = recipe.settings
    estimator = _Estimator(recipe, costs, rows_read)

    # Every run scores dev and test at its end.
    dev_seconds = estimator.estimate_scoring("dev")
    test_seconds = estimator.estimate_scoring("test")
    seconds -= dev_seconds + test_seconds + costs.scoring_compile_seconds

    # The probe and the evaluations each get a share, and the steps get the rest.
    probe_rows = flags.head_fit_rows
    if probe_rows is None:
        probe_rows = estimator.count_probe_rows(_PROBE_TIME_SHARE * seconds, recipe.head_fit_rows)
    has_probe = has_new_outputs and probe_rows > 0
    probing_seconds = estimator.estimate_probing(probe_rows) if has_probe else 0
    affordable_evaluations = _DEV_TIME_SHARE * seconds / max(dev_seconds, 1e-3)
    evaluations = int(np.clip(affordable_evaluations, 1, MAX_EVALUATIONS))
    training_seconds = (
        seconds - probing_seconds - evaluations * dev_seconds - costs.training_compile_seconds
    )

    frozen_layers = flags.frozen_layers
    if frozen_layers is None:
        frozen_layers = _choose_frozen_layers(estimator, training_seconds, records)
    affordable_steps = estimator.count_steps(training_seconds, frozen_layers)
    length = _choose_steps(recipe, records, affordable_steps, has_probe=has_probe)

    if length.leaves_time_to_probe and not flags.head_fit_rows:
        probing_seconds = seconds - estimator.estimate_summaries(steps=0)
        probe_rows = estimator.count_probe_rows(probing_seconds, _MAX_PROBE_GROWTH * probe_rows)

    preset = {
        "pooling": recipe.pooling,
        "head_fit_rows": probe_rows,
        "frozen_layers": frozen_layers,
        "num_train_steps": length.steps,
        "eval_steps": math.ceil(length.steps / evaluations),
        "patience": recipe.patience,
    }
    actions = _describe(preset, estimator, records, has_probe=has_probe)
    return TimePlan(
        preset=preset,
        reason=f"{actions} {length.reason}",
        max_steps=_count_max_steps(recipe),
        dev_seconds=dev_seconds,
        closing_seconds=test_seconds + estimator.estimate_summaries(length.steps),
        overruns=seconds < 0,
    )


@dataclass(frozen=True)
class _Estimator:
    """Converts between seconds and the rows or steps of one run."""

    recipe: FinetuningPlan
    costs: EncoderCosts
    rows_read: int

    def estimate_scoring(self, split: str) -> float:
        return self.costs.token_seconds * self.recipe.workload.count_tokens(split)

    def estimate_probing(self, rows: int) -> float:
        """Estimates the seconds to embed those of the probe's rows that the trial has not."""
        workload = self.recipe.workload
        tokens_read = workload.count_tokens("train", self.rows_read)
        new_tokens = max(workload.count_tokens("train", rows) - tokens_read, 0)
        return self.costs.token_seconds * new_tokens

    def estimate_summaries(self, steps: float) -> float:
        """Estimates the seconds to read some train rows again, after so many steps."""
        rows = count_checked_rows(steps * max(self.recipe.batching.step_rows.values()))
        return self.costs.token_seconds * self.recipe.workload.count_tokens("train", rows)

    def count_probe_rows(self, seconds: float, max_rows: int) -> int:
        """Returns how many rows of each task the probe can have in this time."""
        for rows in range(max_rows, self.rows_read, -PROBE_BATCH):
            if self.estimate_probing(rows) <= seconds:
                return rows
        return min(self.rows_read, max_rows)

    def count_steps(self, seconds: float, frozen_layers: int) -> int:
        """Returns how many steps fit into this time, with the summaries that follow them."""
        step_seconds = self.costs.estimate_step_seconds(
            self.recipe.tokens_per_step, frozen_layers, self.recipe.settings.precision
        )
        steps_without_summaries = max(seconds, 0) / step_seconds
        seconds -= self.estimate_summaries(steps_without_summaries)
        return int(max(seconds, 0) / step_seconds)


def _choose_frozen_layers(estimator: _Estimator, seconds: float, records: RecordSet) -> int:
    """Freezes as few layers as leave time for the recipe's steps, and at most the lower half."""
    lower_half = estimator.costs.config.num_hidden_layers // 2
    if are_all_few_shot(records):
        return lower_half
    for frozen_layers in range(lower_half):
        if estimator.count_steps(seconds, frozen_layers) >= estimator.recipe.num_train_steps:
            return frozen_layers
    return lower_half


@dataclass(frozen=True)
class _RunLength:
    steps: int
    reason: str
    leaves_time_to_probe: bool = False  # as it was too short for enough steps


def _choose_steps(
    recipe: FinetuningPlan, records: RecordSet, affordable_steps: int, *, has_probe: bool
) -> _RunLength:
    if recipe.settings.has_length:
        return _RunLength(recipe.num_train_steps, "That is the length that you gave.")

    steps = min(_count_max_steps(recipe), affordable_steps)
    reason = "The time allows no more." if steps == affordable_steps else "More would not help."
    min_steps = min(recipe.num_train_steps, _MIN_USEFUL_STEPS)
    if not has_probe or not all(can_probe(task) for task in records.tasks):
        return _RunLength(max(steps, min_steps), reason)  # without steps, a head learns nothing
    if are_all_few_shot(records) and not records.has("dev"):
        return _RunLength(0, "So few rows would be learned by heart, with no dev split to show it.")
    if steps < min_steps:
        return _RunLength(0, reason, leaves_time_to_probe=True)
    return _RunLength(steps, reason)


def _count_max_steps(recipe: FinetuningPlan) -> int:
    return int(_MAX_STEPS_FACTOR * recipe.num_train_steps)


def _describe(preset: Preset, estimator: _Estimator, records: RecordSet, *, has_probe: bool) -> str:
    """Says in a sentence what the run will do."""
    steps = preset["num_train_steps"]
    if not steps:
        actions = "leave the encoder frozen"
    elif preset["frozen_layers"]:
        layers = estimator.costs.config.num_hidden_layers - preset["frozen_layers"]
        actions = f"train its top {counted(layers, 'layer')} for about {counted(steps, 'step')}"
    else:
        actions = f"train all of it for about {counted(steps, 'step')}"

    if has_probe:
        task_rows = estimator.recipe.batching.rows.values()
        rows = sum(min(preset["head_fit_rows"], count) for count in task_rows)
        actions = f"fit a linear probe to {counted(rows, 'row')}, and {actions}"

    opening = f"With {preset['pooling']} pooling," if records.has_pooled_task else "The plan is to"
    return f"{opening} {actions}."
