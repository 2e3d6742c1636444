"""Filling in what the user left open: the batches, the rate, the number of steps and the loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import EMBEDDINGS, LINEAR_MLM, MLM
from tfbert.console import counted
from tfbert.errors import TfbertError, listing
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.settings.common import from_scratch
from tfbert.settings.training import FinetuneSettings, PretrainSettings, TrainingSettings
from tfbert.training.losses.objective import MultitaskObjective, Objective, Term
from tfbert.training.losses.pretraining import PretrainingObjective
from tfbert.training.losses.smart import Smart
from tfbert.training.losses.tasks import TaskLoss
from tfbert.training.optimizer import Schedule

# Up to this many layers times width: the peak rate, and the epochs.
_BY_SIZE = (
    (2 * 128, 3e-4, 4),
    (4 * 256, 1e-4, 3),
    (8 * 512, 5e-5, 3),
    (math.inf, 2e-5, 3),
)
_RATE_FROM_SCRATCH = 1e-4  # Google's, for base
_BATCH_SIZE = 32
_MANY_EXAMPLES, _EPOCHS_OF_MANY = 50_000, 2
# A few epochs of a small table are too few steps to learn anything.
_ENOUGH_STEPS, _MOST_EPOCHS = 300, 30
# Among many close dev scores the best is a lucky one, so there is about one an epoch.
_MOST_EVALUATIONS, _MOST_STEPS_UNSCORED = 12, 1000
# The authors' noise only starts an ascent. By itself it is far too small to have an effect.
_SMART_NOISE = {"adversarial": 1e-5, "random": 0.1}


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

    def __str__(self) -> str:
        sizes = [f"{size} {task}" for task, size in self.batch_sizes.items()]
        batch = (" or " if self.task_chances else " + ").join(sizes)
        return (
            f"{counted(self.schedule.steps, 'step')} of {batch} examples "
            f"({self.epochs:.3g} epochs), at a peak rate of {self.schedule.peak:g}"
        )


def finetuning_plan(
    settings: FinetuneSettings, model: ModelConfig, records: RecordSet
) -> TrainingPlan:
    if settings.correct_priors and not any(
        kind_of(task).prior_shift and len(records.splits["dev"][task.name])
        for task in records.tasks
    ):
        raise TfbertError("--correct_priors needs a task with classes and a dev split. Drop it.")
    rate, epochs = _by_size(model)
    counts = {task: len(train) for task, train in records.splits["train"].items()}
    chances = None
    if settings.task_sampling == "size":
        power, largest = 1 / settings.sampling_temperature, max(counts.values())
        odds = {task: (count / largest) ** power for task, count in counts.items()}
        chances = {task: odd / sum(odds.values()) for task, odd in odds.items()}
    if sum(counts.values()) >= _MANY_EXAMPLES:
        epochs = _EPOCHS_OF_MANY
    plan = _plan(settings, records, rate, epochs, chances)
    return replace(
        plan,
        head_rate_multiplier=(settings.head_learning_rate or plan.schedule.peak)
        / plan.schedule.peak,
        objective=MultitaskObjective(_terms(settings, records), _task_weights(settings, records)),
        average_weights=settings.average_weights,
    )


def pretraining_plan(
    settings: PretrainSettings, model: ModelConfig, records: RecordSet
) -> TrainingPlan:
    rate, _ = _by_size(model)
    if from_scratch(settings):
        rate = max(rate, _RATE_FROM_SCRATCH)
    # The records hold `dupe_factor` passes already.
    plan = _plan(settings, records, rate, epochs=1, chances=None)
    head = MLM if model.mlm == "tied" else LINEAR_MLM
    return replace(plan, trained=(EMBEDDINGS, head)) if settings.task_adaptation else plan


def _by_size(model: ModelConfig) -> tuple[float, int]:
    size = model.encoder.num_hidden_layers * model.encoder.hidden_size
    return next((rate, epochs) for most, rate, epochs in _BY_SIZE if size <= most)


def _plan(
    settings: TrainingSettings,
    records: RecordSet,
    rate: float,
    epochs: int,
    chances: dict[str, float] | None,
) -> TrainingPlan:
    """`rate` and `epochs` are defaults."""
    batch_sizes = {
        task.name: settings.train_batch_size or task.batch_size or _BATCH_SIZE
        for task in records.tasks
    }
    passes = [len(records.splits["train"][task]) / size for task, size in batch_sizes.items()]
    epoch_steps = sum(passes) if chances else max(passes)
    default_epochs = max(epochs, min(_MOST_EPOCHS, _ENOUGH_STEPS / epoch_steps))
    steps = settings.num_train_steps or max(
        1, int(epoch_steps * (settings.num_train_epochs or default_epochs) + 1e-9)
    )
    eval_steps = settings.eval_steps
    if eval_steps is None:
        # Train on at least twice the dev set's size between scores, so that scoring stays cheap.
        examples = sum(n * (chances[task] if chances else 1) for task, n in batch_sizes.items())
        dev_steps = sum(map(len, records.splits["dev"].values())) / examples
        wanted = min(epoch_steps, _MOST_STEPS_UNSCORED)
        eval_steps = math.ceil(max(wanted, steps / _MOST_EVALUATIONS, 2 * dev_steps))

    warmup_steps = settings.num_warmup_steps
    if warmup_steps is None:
        warmup_steps = int(steps * settings.warmup_proportion)
    schedule = Schedule(settings.learning_rate or rate, steps, warmup_steps)
    return TrainingPlan(settings, schedule, batch_sizes, chances, steps / epoch_steps, eval_steps)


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
    terms: list[Term] = [TaskLoss({task.name: kind_of(task).LOSS for task in records.tasks})]
    if settings.smart != "none":
        step = settings.smart_step if settings.smart == "adversarial" else None
        divergences = {task.name: kind_of(task).divergence(task) for task in records.tasks}
        terms.append(Smart(settings.smart_weight, smart_noise(settings), step, divergences))
    return tuple(terms)


def smart_noise(settings: FinetuneSettings) -> float:
    return settings.smart_noise or _SMART_NOISE[settings.smart]
