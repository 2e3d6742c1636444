"""A run's plan: its settings, with every open one decided, and what follows from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.models.devices import has_gpu
from tfbert.models.packing import round_row_count
from tfbert.runtime.choices import HeadKind, Pooling
from tfbert.runtime.errors import counted
from tfbert.runtime.model_config import BertConfig
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.pretrain import PretrainSettings
from tfbert.settings.studies import StudySettings
from tfbert.settings.train import TrainingSettings

_BATCH_SIZE = 32

_SAMPLE_ROWS = 512
_OTHER_SECONDS, _NGRAM_TOKENS_A_SECOND, _MOST_NGRAM_SECONDS = 12, 500_000, 40
# What fused ops save, for each value of a hidden state and for each weight that is updated.
_SAVED_BY_VALUE, _SAVED_BY_VALUE_FORWARD, _SAVED_BY_WEIGHT = 6e-8, 2e-8, 8e-9
_FLOP, _GPU_FLOP, _LEAST_STEP_SECONDS = 1 / 150e9, 1 / 5e12, 0.01
_EXAMPLES_TOGETHER = 2048
_DEVIATIONS = 3  # of the row count, that a run's one shape has room for
_SHAPES_SPARED = 2
MIN_CHECKED_ROWS = 512
_MAX_CHECKED_ROWS = 20_000
_SHARE_OF_TRAINED = 0.15  # which takes about a twentieth of the time of training
TIMED_STEPS, _COMPILED_IF_SLOWER = 8, 3  # the least that show a pace; times their median


@dataclass(frozen=True)
class Schedule:
    """A linear fall from step 0, which the warm-up overrides at the start."""

    peak: float
    steps: int
    warmup_steps: int

    def rate(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.peak * step / self.warmup_steps
        return self.peak * (1 - step / self.steps)


@dataclass(frozen=True)
class Workload:
    row_tokens: dict[str, float]  # the mean, by task
    rows: dict[str, dict[str, int]]  # by split, and then by task

    def tokens(self, split: str, most_rows: float = math.inf) -> float:
        return sum(min(n, most_rows) * self.row_tokens[t] for t, n in self.rows[split].items())

    def step_tokens(self, step_rows: Mapping[str, float]) -> float:
        return sum(count * self.row_tokens[task] for task, count in step_rows.items())

    @property
    def other_seconds(self) -> float:
        """Starting up, the n-grams and the report, whose evidence takes longer in long texts."""
        ngrams = min(self.tokens("train") / _NGRAM_TOKENS_A_SECOND, _MOST_NGRAM_SECONDS)
        return _OTHER_SECONDS + ngrams + min(max(self.row_tokens.values()) / 20, 5)


def workload(records: RecordSet) -> Workload:
    means = {}
    for task, train in records.splits["train"].items():
        sample = np.unique(np.linspace(0, len(train) - 1, _SAMPLE_ROWS).astype(int))
        means[task] = float(train.read(sample).input_mask.sum(axis=1).mean())
    rows = {s: {t: len(part) for t, part in tasks.items()} for s, tasks in records.splits.items()}
    return Workload(means, rows)


def count_checked_rows(examples_trained: float) -> int:
    """Returns how many train rows the trained model reads again, to summarise them."""
    return int(np.clip(_SHARE_OF_TRAINED * examples_trained, MIN_CHECKED_ROWS, _MAX_CHECKED_ROWS))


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


def pace_of(settings: TrainingSettings, records: RecordSet, skip_copies: bool) -> Pace:
    given = settings.train_batch_size
    sizes = {task.name: given or task.batch_size or _BATCH_SIZE for task in records.tasks}
    rows = {task.name: len(records.train_rows(task, skip_copies)) for task in records.tasks}
    chances = (
        settings.compute_task_probabilities(rows) if isinstance(settings, StudySettings) else None
    )
    return Pace(rows, sizes, chances)


@dataclass(frozen=True)
class Budget:
    """The time for a run's steps. It goes by `time.monotonic`, and so only one worker has one."""

    end: float  # of the steps and the dev scores
    grace: float  # seconds after that, at which a machine that has become slower is stopped
    most_steps: int
    dev_seconds: float  # of one score


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A field with the name of a flag has that flag's value. `settings` has the other flags."""

    settings: TrainingSettings
    encoder: BertConfig
    work: Workload
    pace: Pace
    learning_rate: float
    num_train_steps: int
    eval_steps: int
    num_warmup_steps: int | None = None  # None is by --warmup_proportion
    head_learning_rate: float | None = None  # None is the encoder's
    dropout: float | None = None  # None is the model's
    patience: int = 0
    average_weights: bool = False
    trained: tuple[str, ...] = ("",)  # how the names of the weights that are not frozen start
    budget: Budget | None = None

    @property
    def schedule(self) -> Schedule:
        warmup_steps = self.num_warmup_steps
        if warmup_steps is None:
            warmup_steps = int(self.num_train_steps * self.settings.warmup_proportion)
        return Schedule(self.learning_rate, self.num_train_steps, warmup_steps)

    @property
    def compiles(self) -> bool:
        return self.settings.xla is not False

    @property
    def scores_start(self) -> bool:
        """Whether the first weights may be the ones to keep."""
        return False

    @property
    def most_steps(self) -> int:
        return max(self.num_train_steps, self.budget.most_steps if self.budget else 0)

    @property
    def steps_made_together(self) -> int:
        return max(int(_EXAMPLES_TOGETHER // sum(self.pace.step_rows.values())), 1)

    def steps_at_once(self, on_gpu: bool) -> int:
        """As many as take about a second on a slow device, since a signal waits for their end."""
        weights = 12 * self.encoder.num_hidden_layers * self.encoder.hidden_size**2
        flops = 6 * weights * self.work.step_tokens(self.pace.step_rows)
        seconds = flops * (_GPU_FLOP if on_gpu else _FLOP) + _LEAST_STEP_SECONDS
        return max(int(1 / seconds), 1)

    def within(self, budget: Budget) -> Self:
        """A plan whose length `at_pace` may change. Its warm-up is fixed, and can be timed."""
        warmup = self.schedule.warmup_steps
        if not self.settings.has_warmup:
            warmup = max(warmup, min(TIMED_STEPS, self.num_train_steps // 2))
        return replace(self, budget=budget, num_warmup_steps=warmup)

    def at_pace(self, step_seconds: Sequence[float], now: float) -> Self:
        """The plan that fills the budget, after a warm-up whose steps took so long.

        No rate so far has depended on the length. So the run is one that had it from the start.
        """
        if not self.budget:
            return self
        seconds, done = np.array(step_seconds), len(step_seconds)
        each = seconds[seconds <= _COMPILED_IF_SLOWER * np.median(seconds)].mean()
        scores = math.ceil(self.num_train_steps / self.eval_steps) if self.eval_steps else 1
        left = self.budget.end - now - scores * self.budget.dev_seconds
        steps = min(int(max(done + left / each, 2 * done)), self.most_steps)
        is_open = self.eval_steps and self.settings.eval_steps is None
        every = max(math.ceil(steps / scores), done + 1) if is_open else self.eval_steps
        return replace(self, num_train_steps=steps, eval_steps=every)

    def flags(self) -> dict[str, Any]:
        """The settings as they take effect, so they repeat the run even if a default changes."""
        flags = vars(self.settings)
        flags = flags | {name: value for name, value in vars(self).items() if name in flags}
        if len(sizes := set(self.pace.batch_sizes.values())) == 1:
            flags["train_batch_size"] = sizes.pop()
        return flags

    def __str__(self) -> str:
        if not self.num_train_steps:
            return "No steps, so the encoder stays as it is"
        sizes = [f"{size} {task}" for task, size in self.pace.batch_sizes.items()]
        batch = (" or " if self.pace.task_chances else " + ").join(sizes).removesuffix(" label")
        noun = "example" if batch == "1" else "examples"
        epochs = self.num_train_steps / self.pace.epoch_steps
        return (
            f"{counted(self.num_train_steps, 'step')} of {batch} {noun} "
            f"({epochs:.3g} epochs), at a peak rate of {self.learning_rate:g}"
        )


@dataclass(frozen=True, kw_only=True)
class PretrainingPlan(Plan):
    settings: PretrainSettings


@dataclass(frozen=True, kw_only=True)
class FinetuningPlan(Plan):
    settings: FinetuneSettings
    recipe: str
    pooling: Pooling = "pooler"
    head: HeadKind = "linear"
    head_fit_rows: int = 0
    reset_pooler: bool = False
    token_dropout: float = 0.0
    frozen_layers: int | None = None
    skip_copies: bool = False
    ngrams: bool = False
    calibrate: bool | None = None  # None, here and below, is decided for each task at the end
    correct_priors: bool | None = None
    null_score_diff_threshold: float | None = None
    task_prefix: str = "none"
    smart_noise: float | None = None
    teacher_temperature: float = 1.0

    @property
    def compiles(self) -> bool:
        tokens, given = self.work.step_tokens(self.pace.step_rows), self.settings.xla
        return repays_steps(self.encoder, self.num_train_steps, tokens) if given is None else given

    @property
    def scores_start(self) -> bool:
        return bool(self.head_fit_rows and self.eval_steps)


# --- Whether XLA repays the seconds that it takes to compile, and for how many shapes. The seconds
# are those of one layer on one CPU core, and only their ratios matter. Nothing here reads a clock,
# so a run that resumes decides as it did before. A GPU waits for each op's launch, so it compiles.


_COMPILING_STEP, COMPILING_FORWARD = 3.5, 0.6  # for one shape


def repays_steps(config: BertConfig, steps: int, step_tokens: float) -> bool:
    width = config.hidden_size
    saved = step_tokens * width * _SAVED_BY_VALUE + 12 * width**2 * _SAVED_BY_WEIGHT
    return has_gpu() or steps * saved > _COMPILING_STEP


def compiles_reading(settings: TrainingSettings, config: BertConfig, tokens: float) -> bool:
    repays = tokens * config.hidden_size * _SAVED_BY_VALUE_FORWARD > COMPILING_FORWARD
    return settings.xla is not False and (repays or has_gpu())


def row_rounding(
    config: BertConfig, steps: int, length: int, sample: Sequence[int]
) -> Callable[[int], int]:
    """Gives nearly all steps one shape, if the empty rows cost less than other shapes would.

    `sample` has the rows that some steps need.
    """
    common = int(np.ceil(np.mean(sample) + _DEVIATIONS * np.std(sample)))
    empty = common - np.mean(list(map(round_row_count, sample)))
    wasted = steps * empty * length * 72 * config.hidden_size**2 * _FLOP
    if not has_gpu() and wasted > _SHAPES_SPARED * _COMPILING_STEP:
        return round_row_count
    return lambda rows: common if rows <= common else round_row_count(rows)
