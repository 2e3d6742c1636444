"""From settings to what the loop needs: the batches, the schedule and the loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import EMBEDDINGS, HEADS, LINEAR_MLM, MLM, POOLER, block_scope
from tfbert.console import counted
from tfbert.errors import TfbertError, listing
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.settings.common import from_scratch
from tfbert.settings.training import FinetuneSettings, PretrainSettings, TrainingSettings
from tfbert.tasks import Task
from tfbert.training.compiling import repays_steps
from tfbert.training.losses.objective import MultitaskObjective, Objective, Term
from tfbert.training.losses.pretraining import PretrainingObjective
from tfbert.training.losses.smart import Smart
from tfbert.training.losses.tasks import TaskLoss
from tfbert.training.optimizer import Schedule
from tfbert.training.workload import workload

# Up to this many layers times width: the peak rate of pretraining.
_PRETRAINING_RATES = ((2 * 128, 3e-4), (4 * 256, 1e-4), (8 * 512, 5e-5), (math.inf, 2e-5))
_RATE_FROM_SCRATCH = 1e-4  # Google's, for base
_BATCH_SIZE = 32
# One pass over a small corpus is too few steps to learn anything.
_ENOUGH_STEPS, _MOST_EPOCHS = 300, 30
# Among many close dev scores the best is a lucky one, so there is about one an epoch.
_MOST_EVALUATIONS, _MOST_STEPS_UNSCORED = 12, 1000
# The authors' noise only starts an ascent. By itself it is far too small to have an effect.
_SMART_NOISE = {"adversarial": 1e-5, "random": 0.1}

S = TypeVar("S", bound=TrainingSettings)


@dataclass(frozen=True)
class TrainingPlan:
    settings: TrainingSettings
    schedule: Schedule
    batch_sizes: dict[str, int]  # by task
    task_chances: dict[str, float] | None  # of being a step's one task; None: every task, always
    epochs: float
    eval_steps: int
    objective: Objective = field(default_factory=PretrainingObjective)
    average_weights: bool = False
    head_rate_multiplier: float = 1.0
    trained: tuple[str, ...] = ("",)  # how the names of the weights that are not frozen start
    patience: int = 0  # dev scores without a better one that end the run; 0 is any number
    scores_start: bool = False  # whether the first weights may be the ones to keep
    deadline: float = math.inf  # by `time.monotonic`, and so only for a single worker
    xla: bool = True

    def __str__(self) -> str:
        if not self.schedule.steps:
            return "No steps, so the encoder stays as it is"
        sizes = [f"{size} {task}" for task, size in self.batch_sizes.items()]
        batch = (" or " if self.task_chances else " + ").join(sizes)
        return (
            f"{counted(self.schedule.steps, 'step')} of {batch} examples "
            f"({self.epochs:.3g} epochs), at a peak rate of {self.schedule.peak:g}"
        )


@dataclass(frozen=True)
class Pace:
    """How steps go through the train rows."""

    rows: dict[str, int]  # by task, like the next two
    batch_sizes: dict[str, int]
    task_chances: dict[str, float] | None

    @property
    def epoch_steps(self) -> float:
        passes = [self.rows[task] / size for task, size in self.batch_sizes.items()]
        return sum(passes) if self.task_chances else max(passes)

    @property
    def step_rows(self) -> dict[str, float]:
        chances = self.task_chances or dict.fromkeys(self.rows, 1.0)
        return {task: size * chances[task] for task, size in self.batch_sizes.items()}


def pace_of(settings: TrainingSettings, records: RecordSet) -> Pace:
    sizes = {
        t.name: settings.train_batch_size or t.batch_size or _BATCH_SIZE for t in records.tasks
    }
    skips = isinstance(settings, FinetuneSettings) and bool(settings.skip_copies)
    rows = {task.name: len(records.train_rows(task, skips)) for task in records.tasks}
    if not isinstance(settings, FinetuneSettings) or settings.task_sampling == "all":
        return Pace(rows, sizes, None)
    power, largest = 1 / settings.sampling_temperature, max(rows.values())
    odds = {task: (count / largest) ** power for task, count in rows.items()}
    return Pace(rows, sizes, {task: odd / sum(odds.values()) for task, odd in odds.items()})


def finetuning_plan(
    settings: FinetuneSettings, model: ModelConfig, records: RecordSet
) -> TrainingPlan:
    """`settings` have been through a recipe."""
    if settings.correct_priors and not any(
        kind_of(task).prior_shift and len(records.splits["dev"][task.name])
        for task in records.tasks
    ):
        raise TfbertError("--correct_priors needs a task with classes and a dev split. Drop it.")
    plan = _plan(settings, records)
    tokens = workload(records).step_tokens(pace_of(settings, records).step_rows)
    repays = repays_steps(model.encoder, plan.schedule.steps, tokens)
    return replace(
        plan,
        xla=repays if settings.xla is None else settings.xla,
        head_rate_multiplier=(settings.head_learning_rate or plan.schedule.peak)
        / plan.schedule.peak,
        objective=MultitaskObjective(_terms(settings, records), _task_weights(settings, records)),
        average_weights=bool(settings.average_weights),
        trained=_trained(settings.frozen_layers, model.encoder.num_hidden_layers),
        patience=settings.patience or 0,
        scores_start=bool(settings.head_fit_rows and plan.eval_steps),
    )


def pretraining_plan(
    settings: PretrainSettings, model: ModelConfig, records: RecordSet
) -> TrainingPlan:
    size = model.encoder.num_hidden_layers * model.encoder.hidden_size
    rate = next(rate for most, rate in _PRETRAINING_RATES if size <= most)
    if from_scratch(settings):
        rate = max(rate, _RATE_FROM_SCRATCH)
    # The records hold `dupe_factor` passes already.
    epochs = max(1, min(_MOST_EPOCHS, _ENOUGH_STEPS / pace_of(settings, records).epoch_steps))
    plan = _plan(with_length(settings, rate, epochs), records)
    head = MLM if model.mlm == "tied" else LINEAR_MLM
    return replace(plan, trained=(EMBEDDINGS, head)) if settings.task_adaptation else plan


def with_length(settings: S, rate: float, epochs: float) -> S:
    """The settings with this rate and these epochs, where they give none."""
    own = settings.num_train_epochs or (epochs if settings.num_train_steps is None else None)
    return replace(settings, learning_rate=settings.learning_rate or rate, num_train_epochs=own)


def total_steps(settings: TrainingSettings, pace: Pace) -> int:
    if settings.num_train_steps is not None:
        return settings.num_train_steps
    return max(1, int(pace.epoch_steps * (settings.num_train_epochs or 1) + 1e-9))


def _plan(settings: TrainingSettings, records: RecordSet) -> TrainingPlan:
    pace = pace_of(settings, records)
    steps, eval_steps = total_steps(settings, pace), settings.eval_steps
    if eval_steps is None:
        # Train on at least twice the dev set's size between scores, so that scoring stays cheap.
        dev_steps = sum(map(len, records.splits["dev"].values())) / sum(pace.step_rows.values())
        wanted = min(pace.epoch_steps, _MOST_STEPS_UNSCORED)
        eval_steps = math.ceil(max(wanted, steps / _MOST_EVALUATIONS, 2 * dev_steps))

    warmup_steps = settings.num_warmup_steps
    if warmup_steps is None:
        warmup_steps = int(steps * settings.warmup_proportion)
    schedule = Schedule(settings.learning_rate or 0, steps, warmup_steps)
    epochs = steps / pace.epoch_steps
    sizes, chances, xla = pace.batch_sizes, pace.task_chances, settings.xla is not False
    return TrainingPlan(settings, schedule, sizes, chances, epochs, eval_steps, xla=xla)


def _trained(frozen_layers: int | None, layers: int) -> tuple[str, ...]:
    if (frozen_layers or 0) > layers:
        raise TfbertError(f"--frozen_layers is {frozen_layers}, but the model has {layers}.")
    if not frozen_layers:
        return ("",)
    return HEADS, POOLER, *(f"{block_scope(index)}/" for index in range(frozen_layers, layers))


def _task_weights(settings: FinetuneSettings, records: RecordSet) -> Mapping[str, float | None]:
    if settings.loss_weighting == "uncertainty":
        return {task.name: None for task in records.tasks}
    fixed = settings.loss_weighting == "fixed"
    weights = {task.name: task.weight if fixed else 1.0 for task in records.tasks}
    if unknown := [task for task in settings.task_weights or {} if task not in weights]:
        raise TfbertError(
            f"--task_weights names {unknown[0]!r}, but the tasks are {listing(weights, 50)}."
        )
    return weights | (settings.task_weights or {})


def _terms(settings: FinetuneSettings, records: RecordSet) -> tuple[Term, ...]:
    def loss(task: Task) -> str:
        kind, is_soft = kind_of(task), records.splits["train"][task.name].soft_labels is not None
        return kind.SOFT_LABELS.loss if kind.SOFT_LABELS and is_soft else kind.LOSS

    terms: list[Term] = [TaskLoss({task.name: loss(task) for task in records.tasks})]
    if settings.smart != "none":
        step = settings.smart_step if settings.smart == "adversarial" else None
        divergences = {task.name: kind_of(task).divergence(task) for task in records.tasks}
        terms.append(Smart(settings.smart_weight, smart_noise(settings), step, divergences))
    return tuple(terms)


def smart_noise(settings: FinetuneSettings) -> float:
    return settings.smart_noise or _SMART_NOISE[settings.smart]
