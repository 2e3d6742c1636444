"""Filling in what the user left open: the batches, the rate, the number of steps and the loss."""

import math
from dataclasses import dataclass, field, replace

from tfbert.console import counted
from tfbert.errors import TfbertError, listing
from tfbert.model.config import Model
from tfbert.model.weights import LINEAR_MLM, MLM
from tfbert.records.record_set import RecordSet
from tfbert.settings.common import from_scratch
from tfbert.settings.training import FinetuneSettings, PretrainSettings, TrainingSettings
from tfbert.training.losses import Objective
from tfbert.training.optimizer import Schedule
from tfbert.training.smart import Smart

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
class Plan:
    settings: TrainingSettings
    schedule: Schedule
    batch_sizes: dict[str, int]  # by task
    task_chances: dict[str, float] | None  # of being a step's one task; None: every task, always
    epochs: float
    eval_steps: int
    objective: Objective = field(default_factory=lambda: Objective({}))
    average_weights: bool = False
    head_rate_share: float = 1.0
    trained: tuple[str, ...] = ("",)  # how the names of the weights that are not frozen start

    def __str__(self) -> str:
        sizes = [f"{size} {task}" for task, size in self.batch_sizes.items()]
        batch = (" or " if self.task_chances else " + ").join(sizes)
        return (
            f"{counted(self.schedule.steps, 'step')} of {batch} examples "
            f"({self.epochs:.3g} epochs), at a peak rate of {self.schedule.peak:g}"
        )


def finetuning_plan(settings: FinetuneSettings, model: Model, records: RecordSet) -> Plan:
    if settings.correct_priors and not any(
        task.classes and len(records.splits["dev"][task.name]) for task in records.tasks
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
        head_rate_share=(settings.head_learning_rate or plan.schedule.peak) / plan.schedule.peak,
        objective=Objective(_task_weights(settings, records), _smart(settings, model, records)),
        average_weights=settings.average_weights,
    )


def pretraining_plan(settings: PretrainSettings, model: Model, records: RecordSet) -> Plan:
    rate, _ = _by_size(model)
    if from_scratch(settings):
        rate = max(rate, _RATE_FROM_SCRATCH)
    # The records hold `dupe_factor` passes already.
    plan = _plan(settings, records, rate, epochs=1, chances=None)
    head = MLM if model.mlm == "tied" else LINEAR_MLM
    return replace(plan, trained=("bert/embeddings/", head)) if settings.task_adaptation else plan


def _by_size(model: Model) -> tuple[float, int]:
    size = model.encoder.num_hidden_layers * model.encoder.hidden_size
    return next((rate, epochs) for most, rate, epochs in _BY_SIZE if size <= most)


def _plan(
    settings: TrainingSettings,
    records: RecordSet,
    rate: float,
    epochs: int,
    chances: dict[str, float] | None,
) -> Plan:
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
    return Plan(settings, schedule, batch_sizes, chances, steps / epoch_steps, eval_steps)


def _task_weights(settings: FinetuneSettings, records: RecordSet) -> dict[str, float] | None:
    if settings.loss_weighting == "uncertainty":
        return None
    fixed = settings.loss_weighting == "fixed"
    weights = {task.name: task.weight if fixed else 1.0 for task in records.tasks}
    if unknown := [task for task in settings.task_weights or {} if task not in weights]:
        raise TfbertError(
            f"--task_weights names {unknown[0]!r}, but the tasks are {listing(weights, 50)}."
        )
    return weights | (settings.task_weights or {})


def _smart(settings: FinetuneSettings, model: Model, records: RecordSet) -> Smart | None:
    if settings.smart == "none":
        return None
    return Smart(
        settings.smart_weight,
        settings.smart_noise or _SMART_NOISE[settings.smart],
        settings.smart_step if settings.smart == "adversarial" else None,
        {task.name: task.smart_divergence if task.classes else "squared" for task in records.tasks},
        {head.task: head.scale for head in model.heads},
    )
