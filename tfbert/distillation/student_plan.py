"""The student's plan: its default hyperparameters, its batch sizes and its number of steps."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.heads.linear_probe.train_vectors import PROBE_BATCH, TrainVectors
from tfbert.io.console import warn
from tfbert.models.engines import EngineUse
from tfbert.models.model import Model
from tfbert.models.tensorflow_backend import has_gpu
from tfbert.models.vocabulary_pruning import prune_vocabulary
from tfbert.pretrained.names import BLOCKS_PREFIX, HEADS_PREFIX, POOLER_SCOPE, WORD_EMBEDDINGS
from tfbert.runtime.model_config import ModelConfig
from tfbert.settings.distill import DEFAULT_DISTILL_MINUTES, DistillSettings
from tfbert.training.budget import Budget, compute_grace_seconds
from tfbert.training.cluster import Cluster
from tfbert.training.finetuning import list_used_token_ids
from tfbert.training.plan import FinetuningPlan
from tfbert.training.recipe.draft import Preset, count_train_steps
from tfbert.training.recipe.fitted import get_size_defaults, has_many_classes, round_learning_rate
from tfbert.training.time_estimates.measured import EncoderCosts, measure_flops_per_second
from tfbert.training.workload import measure_workload, plan_batching

# Each of these three gained accuracy with many classes, and lost some with few.
_MANY_CLASSES_LEARNING_RATE_FACTOR = 3
_MANY_CLASSES_TOKEN_DROPOUT = 0.1
_MANY_CLASSES_TEMPERATURE = 2.0

# A pruned student has much to relearn, so it bears several times the learning rate of its teacher.
_PRUNED_LEARNING_RATE = 2.5e-4
_PRUNED_HEAD_LEARNING_RATE = 1e-3
_PRUNED_TEMPERATURE = 2.0
# Its embeddings are frozen. Training them gains nothing, and takes most of each update's time.
_PRUNED_TRAINABLE_PREFIXES = (HEADS_PREFIX, POOLER_SCOPE, BLOCKS_PREFIX)

_TARGET_STEP_TOKENS = 2560  # with fewer, a step's time goes mostly to the update
_TARGET_PRUNED_STEP_TOKENS = 800  # without the embeddings, the update is that much shorter
_MAX_BATCH_FACTOR = 4

_MAX_EPOCHS = 8
_STEPS_ALWAYS_ALLOWED = 300  # even if they are more epochs than that
_MIN_STEPS = 30
_DEV_EVALUATIONS = 4

_TIMED_ROWS = 10 * PROBE_BATCH


class _Affordable(NamedTuple):
    steps: int
    token_seconds: float  # of a forward pass


def choose_student_defaults(
    settings: DistillSettings, student: Model, records: RecordSet
) -> Preset:
    """Returns the defaults that differ from the recipe's. `records` have the labelled rows."""
    defaults: Preset = {"head_fit_rows": 0, "patience": 0}
    if settings.speedup:
        defaults["learning_rate"] = _PRUNED_LEARNING_RATE
        defaults["head_learning_rate"] = _PRUNED_HEAD_LEARNING_RATE
        defaults["teacher_temperature"] = _PRUNED_TEMPERATURE
        # The speedup is relative to the teacher, so the student has no part that it lacks.
        defaults["ngrams"] = any(trained.ngram_model for trained in student.trained_tasks)
        if settings.frozen_layers is None:
            defaults["trainable_prefixes"] = _PRUNED_TRAINABLE_PREFIXES
        return defaults

    size_defaults = get_size_defaults(student.encoder)
    defaults["learning_rate"] = size_defaults.learning_rate
    defaults["head_learning_rate"] = size_defaults.head_learning_rate
    if has_many_classes(records):
        raised = _MANY_CLASSES_LEARNING_RATE_FACTOR * size_defaults.learning_rate
        defaults["learning_rate"] = round_learning_rate(raised)
        defaults["token_dropout"] = _MANY_CLASSES_TOKEN_DROPOUT
        defaults["teacher_temperature"] = _MANY_CLASSES_TEMPERATURE
    return defaults


def choose_batch_sizes(
    plan: FinetuningPlan, transfer_set: RecordSet, *, is_pruned: bool
) -> FinetuningPlan:
    """Returns the plan for the teachers' texts, with larger batches if those are short.

    The tasks keep their shares of a step.
    """
    workload = measure_workload(transfer_set)
    batching = plan_batching(plan.settings, transfer_set, skip_copies=False)
    if plan.settings.train_batch_size is None:
        target_tokens = _TARGET_PRUNED_STEP_TOKENS if is_pruned else _TARGET_STEP_TOKENS
        step_tokens = workload.count_step_tokens(batching.step_rows)
        doublings = round(math.log2(target_tokens / step_tokens))
        factor = int(np.clip(2**doublings, 1, _MAX_BATCH_FACTOR))
        batch_sizes = {task: factor * size for task, size in batching.batch_sizes.items()}
        batching = replace(batching, batch_sizes=batch_sizes)
    return replace(plan, workload=workload, batching=batching)


def choose_length(
    plan: FinetuningPlan,
    student: Model,
    transfer_set: RecordSet,
    *,
    seconds: float,
    resumed_settings: Mapping[str, Any] | None,
    cluster: Cluster,
) -> FinetuningPlan:
    """Returns the plan with its steps: from a flag, from the run that is resumed, or by time."""
    if plan.settings.has_length:
        return _with_steps(plan, count_train_steps(vars(plan.settings), plan.batching))
    if resumed_settings:
        plan = replace(plan, num_warmup_steps=resumed_settings["num_warmup_steps"])
        return _with_steps(plan, resumed_settings["num_train_steps"])
    return _fit_into_seconds(plan, student, transfer_set, seconds=seconds, cluster=cluster)


def _with_steps(plan: FinetuningPlan, steps: int) -> FinetuningPlan:
    eval_steps = plan.settings.eval_steps
    if eval_steps is None:
        eval_steps = math.ceil(steps / _DEV_EVALUATIONS)
    return replace(plan, num_train_steps=steps, eval_steps=eval_steps)


def _fit_into_seconds(
    plan: FinetuningPlan,
    student: Model,
    transfer_set: RecordSet,
    *,
    seconds: float,
    cluster: Cluster,
) -> FinetuningPlan:
    """Returns the plan with the steps that the chief expects to fit into the time."""
    end = time.monotonic() + seconds
    max_steps = int(max(_MAX_EPOCHS * plan.batching.epoch_steps, _STEPS_ALWAYS_ALLOWED))
    affordable = _Affordable(steps=0, token_seconds=0.0)
    if cluster.is_chief:
        affordable = _count_affordable_steps(plan, student, transfer_set, seconds)
    steps = cluster.broadcast_json(min(affordable.steps, max_steps))

    if steps < _MIN_STEPS:
        warn(f"--minutes is too short for this student. It takes {_MIN_STEPS} steps anyway.")
        return _with_steps(plan, _MIN_STEPS)
    plan = _with_steps(plan, steps)
    if cluster.size > 1:  # the workers' clocks differ, so the length cannot follow one
        return plan

    workload = plan.workload
    dev_seconds = affordable.token_seconds * workload.count_tokens("dev")
    test_seconds = affordable.token_seconds * workload.count_tokens("test")
    budget = Budget(
        end=end - dev_seconds - test_seconds,  # both are scored once more after the last step
        grace=compute_grace_seconds(plan.settings.minutes or DEFAULT_DISTILL_MINUTES),
        max_steps=max_steps,
        dev_seconds=dev_seconds,
    )
    return plan.with_budget(budget)


def _count_affordable_steps(
    plan: FinetuningPlan, student: Model, transfer_set: RecordSet, seconds: float
) -> _Affordable:
    """Estimates how many steps this machine takes in the time, beside scoring and compiling."""
    costs = _measure_costs(plan, student, transfer_set)
    workload = plan.workload
    scored_tokens = _DEV_EVALUATIONS * workload.count_tokens("dev") + workload.count_tokens("test")
    compile_seconds = costs.scoring_compile_seconds + costs.training_compile_seconds
    other_seconds = costs.token_seconds * scored_tokens + compile_seconds
    step_tokens = plan.tokens_per_step * (1 - plan.token_dropout)
    step_seconds = costs.estimate_step_seconds(
        step_tokens, plan.frozen_layers or 0, plan.settings.precision
    )
    return _Affordable(int((seconds - other_seconds) / step_seconds), costs.token_seconds)


def _measure_costs(plan: FinetuningPlan, student: Model, transfer_set: RecordSet) -> EncoderCosts:
    """Times the student's encoder on a few batches, with the vocabulary that training will keep."""
    config = ModelConfig(student.encoder, (), "mean" if plan.pooling == "mean" else "cls")
    encoder = replace(student, config=config, layout=transfer_set.layout)
    weights = prune_vocabulary(student.weights, list_used_token_ids(encoder, transfer_set))
    # A pruned student is deep, so on a CPU, compiling it for this estimate would take too long.
    xla = plan.settings.allows_xla and (has_gpu() or not student.encoder.pruned_sizes)
    train_vectors = TrainVectors(
        encoder.with_weights(weights),
        transfer_set,
        seed=plan.settings.random_seed,
        use=EngineUse.PROBING,
        xla=xla,
    )
    for task in transfer_set.tasks:
        train_vectors.read(task, _TIMED_ROWS)
    trains_embeddings = WORD_EMBEDDINGS.startswith(plan.trainable_prefixes)
    updated_rows = len(weights[WORD_EMBEDDINGS]) if trains_embeddings else 0
    updated_config = replace(student.encoder, vocab_size=updated_rows)
    return EncoderCosts.from_timings(
        train_vectors.timings, updated_config, measure_flops_per_second(xla)
    )
