"""A run's plan: its settings, with every open one decided, and what follows from them.

The `recipe` package makes a plan. After that, only a time budget changes it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from tfbert.runtime.choices import HeadKind, Pooling
from tfbert.runtime.errors import counted
from tfbert.runtime.model_config import BertConfig
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.pretrain import PretrainSettings
from tfbert.settings.train import TrainingSettings
from tfbert.training.budget import MIN_TIMED_STEPS, Budget
from tfbert.training.schedule import Schedule
from tfbert.training.time_estimates.rough import estimate_slow_step_seconds
from tfbert.training.time_estimates.xla import should_compile_training
from tfbert.training.workload import Batching, Workload

ALL_WEIGHTS = ("",)  # the prefix that every name has

_EXAMPLES_MADE_TOGETHER = 2048
_MAX_CALL_SECONDS = 1  # a signal waits for the end of a call
_MAX_PLAIN_STEP_FACTOR = 3  # times the median step. A slower step has compiled a shape


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a run trains. A field with the name of a flag has that flag's final value."""

    settings: TrainingSettings  # as given, and so the source of all other flags
    encoder: BertConfig
    workload: Workload
    batching: Batching
    learning_rate: float
    num_train_steps: int
    eval_steps: int
    num_warmup_steps: int | None = None  # None is by --warmup_proportion
    head_learning_rate: float | None = None  # None is the encoder's
    dropout: float | None = None  # None is the model's
    patience: int = 0
    average_weights: bool = False
    trainable_prefixes: tuple[str, ...] = ALL_WEIGHTS  # of the names of the weights not frozen
    budget: Budget | None = None

    @property
    def schedule(self) -> Schedule:
        """The learning rates of the encoder."""
        warmup_steps = self.num_warmup_steps
        if warmup_steps is None:
            warmup_steps = int(self.num_train_steps * self.settings.warmup_proportion)
        return Schedule(self.learning_rate, self.num_train_steps, warmup_steps)

    @property
    def uses_xla(self) -> bool:
        """Whether the training step is compiled."""
        return self.settings.allows_xla

    @property
    def evaluates_first_weights(self) -> bool:
        """Whether dev is scored before the first step, so that those weights may be kept."""
        return False

    @property
    def max_steps(self) -> int:
        """The most steps that the run may take, which a time budget can raise."""
        if self.budget is None:
            return self.num_train_steps
        return max(self.num_train_steps, self.budget.max_steps)

    @property
    def tokens_per_step(self) -> float:
        """The tokens that a step reads on average."""
        return self.workload.count_step_tokens(self.batching.step_rows)

    @property
    def steps_made_together(self) -> int:
        """The count of steps whose batches are made in one go."""
        step_examples = sum(self.batching.step_rows.values())
        return max(int(_EXAMPLES_MADE_TOGETHER // step_examples), 1)

    def count_steps_per_call(self, on_gpu: bool) -> int:
        """Returns how many steps one call of the graph may take, and still heed Ctrl-C soon."""
        step_seconds = estimate_slow_step_seconds(self.encoder, self.tokens_per_step, on_gpu=on_gpu)
        return max(int(_MAX_CALL_SECONDS / step_seconds), 1)

    def with_budget(self, budget: Budget) -> Self:
        """Returns a plan whose length `fill_budget` may change, after a warm-up that is timed.

        The warm-up no longer depends on the length. Unless a flag sets it, it is long enough to
        be timed.
        """
        warmup_steps = self.schedule.warmup_steps
        if not self.settings.has_warmup:
            warmup_steps = max(warmup_steps, min(MIN_TIMED_STEPS, self.num_train_steps // 2))
        return replace(self, budget=budget, num_warmup_steps=warmup_steps)

    def fill_budget(self, warmup_seconds: Sequence[float], now: float) -> Self:
        """Returns the plan whose steps fill the budget, given the time of each warm-up step.

        No learning rate so far has depended on the length. So the run is the same as one that had
        its final length from the start.
        """
        if not self.budget:
            return self
        timings = np.array(warmup_seconds)
        step_seconds = timings[timings <= _MAX_PLAIN_STEP_FACTOR * np.median(timings)].mean()
        evaluations = math.ceil(self.num_train_steps / self.eval_steps) if self.eval_steps else 1
        seconds_left = self.budget.end - now - evaluations * self.budget.dev_seconds

        steps_done = len(warmup_seconds)
        steps = steps_done + seconds_left / step_seconds
        steps = max(steps, 2 * steps_done)  # the decay is at least as long as the warm-up
        steps = min(int(steps), self.max_steps)

        eval_steps = self.eval_steps
        if eval_steps and self.settings.eval_steps is None:  # keep the count of evaluations
            eval_steps = max(math.ceil(steps / evaluations), steps_done + 1)
        return replace(self, num_train_steps=steps, eval_steps=eval_steps)

    def collect_flags(self) -> dict[str, Any]:
        """Returns the flags as they take effect, which repeat the run even if a default changes."""
        flags = dict(vars(self.settings))
        for name, value in vars(self).items():
            if name in flags:
                flags[name] = value
        batch_sizes = set(self.batching.batch_sizes.values())
        if len(batch_sizes) == 1:
            flags["train_batch_size"] = batch_sizes.pop()
        return flags

    def __str__(self) -> str:
        if not self.num_train_steps:
            return "No steps, so the encoder stays as it is"
        sizes = []
        for group in self.batching.groups:
            size = self.batching.batch_sizes[group[0]]
            sizes.append(f"{size} {group[0]}" if len(group) == 1 else f"{size} shared")
        separator = " or " if self.batching.task_probabilities else " + "
        batch = separator.join(sizes).removesuffix(" label")  # the default name of a task
        noun = "example" if batch == "1" else "examples"
        epochs = self.num_train_steps / self.batching.epoch_steps
        return (
            f"{counted(self.num_train_steps, 'step')} of {batch} {noun} "
            f"({epochs:.3g} epochs), at a peak learning rate of {self.learning_rate:g}"
        )


PlanT = TypeVar("PlanT", bound=Plan)


@dataclass(frozen=True, kw_only=True)
class PretrainingPlan(Plan):
    """The plan of `pretrain`."""

    settings: PretrainSettings


@dataclass(frozen=True, kw_only=True)
class FinetuningPlan(Plan):
    """The plan of `finetune` and `distill`. A default here holds where no recipe gives a value."""

    settings: FinetuneSettings
    recipe: str
    pooling: Pooling = "pooler"
    head: HeadKind = "linear"
    head_fit_rows: int = 0
    reset_pooler: bool = False
    token_dropout: float = 0.0
    frozen_layers: int | None = None
    skip_copies: bool = False
    shares_rows: bool = True  # tasks that label the same rows may read one batch
    ngrams: bool = False
    task_prefix: str = "none"
    smart_noise: float | None = None
    teacher_temperature: float = 1.0
    # If one of these is None, it is decided for each task after training.
    calibrate: bool | None = None
    correct_priors: bool | None = None
    null_score_diff_threshold: float | None = None  # the job gives it to the tasks, as a flag

    @property
    def uses_xla(self) -> bool:
        """Whether the training step is compiled: by --xla, or else if that pays off."""
        if self.settings.xla is not None:
            return self.settings.xla
        return should_compile_training(self.encoder, self.num_train_steps, self.tokens_per_step)

    @property
    def evaluates_first_weights(self) -> bool:
        """Whether dev is scored before the first step. A linear probe may be the best model."""
        return bool(self.head_fit_rows and self.eval_steps)
