"""How much there is to read: the rows and tokens of each split, and of each step."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.shared_rows import align_rows, group_by_table
from tfbert.runtime.task import Task
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.studies import StudySettings
from tfbert.settings.train import TrainingSettings

SAMPLE_ROWS = 512  # whose mean length stands for that of all rows
_DEFAULT_BATCH_SIZE = 32

# The trained model reads some train rows again, to summarise them.
MIN_CHECKED_ROWS = 512
_MAX_CHECKED_ROWS = 20_000
_CHECKED_SHARE = 0.15  # of the examples trained on. It takes about a twentieth of training's time


@dataclass(frozen=True)
class Workload:
    """The size of a record set, in rows and in tokens without padding."""

    row_tokens: dict[str, float]  # the mean of a train row, by task
    rows: dict[str, dict[str, int]]  # by split, and then by task

    def count_tokens(self, split: str, max_rows: float = math.inf) -> float:
        """Estimates the tokens of a split, or of up to `max_rows` rows of each of its tasks."""
        return sum(
            min(count, max_rows) * self.row_tokens[task] for task, count in self.rows[split].items()
        )

    def count_step_tokens(self, step_rows: Mapping[str, float]) -> float:
        """Estimates the tokens of a step that reads so many rows of each task."""
        return sum(count * self.row_tokens[task] for task, count in step_rows.items())


def measure_workload(records: RecordSet) -> Workload:
    """Counts the rows of each split, and measures the length of a sample of the train rows."""
    row_tokens = {}
    for task, train in records.splits["train"].items():
        features = train.read(sample_evenly(len(train)))
        row_tokens[task] = float(features.input_mask.sum(axis=1).mean())
    rows = {}
    for split, by_task in records.splits.items():
        rows[split] = {task: len(part) for task, part in by_task.items()}
    # Dev and test are scored in one pass for the tasks that label the same rows. So those rows
    # count only for the first of the tasks.
    for group in group_by_table(records):
        for split in ("dev", "test"):
            shared = align_rows(records, split, group)
            first_task, *other_tasks = group
            rows[split][first_task.name] = len(shared)
            for other_task in other_tasks:
                rows[split][other_task.name] = 0
    return Workload(row_tokens, rows)


def sample_evenly(row_count: int) -> np.ndarray:
    """Returns the indices of up to `SAMPLE_ROWS` evenly spaced rows."""
    return np.unique(np.linspace(0, row_count - 1, SAMPLE_ROWS).astype(int))


def count_checked_rows(examples_trained: float) -> int:
    """Returns how many train rows the trained model reads again, to summarise them."""
    return int(np.clip(_CHECKED_SHARE * examples_trained, MIN_CHECKED_ROWS, _MAX_CHECKED_ROWS))


@dataclass(frozen=True)
class Batching:
    """How the steps go through the train rows. All but `groups` is by task."""

    rows: dict[str, int]
    batch_sizes: dict[str, int]
    # That a step draws this task, and no other. With None, every step has a batch of each task.
    task_probabilities: dict[str, float] | None
    # The tasks of a group label the same rows, and read one batch. Most groups have one task.
    groups: tuple[tuple[str, ...], ...]

    @property
    def total_rows(self) -> int:
        """The train rows of all tasks. A row that several tasks share counts once."""
        return sum(self.rows[group[0]] for group in self.groups)

    @property
    def epoch_steps(self) -> float:
        """The steps that it takes to read all train rows once."""
        steps_by_task = [self.rows[task] / size for task, size in self.batch_sizes.items()]
        return sum(steps_by_task) if self.task_probabilities else max(steps_by_task)

    @property
    def step_rows(self) -> dict[str, float]:
        """The rows that a step reads on average, by the first task of each group."""
        probabilities = self.task_probabilities or dict.fromkeys(self.rows, 1.0)
        return {task: self.batch_sizes[task] * probabilities[task] for task, *_ in self.groups}


def plan_batching(
    settings: TrainingSettings, records: RecordSet, skip_copies: bool, *, shares_rows: bool = True
) -> Batching:
    """Gives each task its batch size. With `skip_copies`, duplicate train rows count once.

    With `shares_rows`, the tasks that label the same rows get one batch, where the flags allow it.
    """
    batch_sizes = {
        task.name: settings.train_batch_size or task.batch_size or _DEFAULT_BATCH_SIZE
        for task in records.tasks
    }
    groups = [[task] for task in records.tasks]
    if shares_rows and _can_share_batches(settings):
        groups = _split_by_batch_size(group_by_table(records), batch_sizes)

    group_rows: dict[str, int] = {}
    for group in groups:
        shared = align_rows(records, "train", group, deduplicate=skip_copies)
        group_rows |= dict.fromkeys(shared.indices, len(shared))
    rows = {task: group_rows[task] for task in batch_sizes}
    task_probabilities = None
    if isinstance(settings, StudySettings):
        task_probabilities = settings.compute_task_probabilities(rows)
    group_names = tuple(tuple(task.name for task in group) for group in groups)
    return Batching(rows, batch_sizes, task_probabilities, group_names)


def _can_share_batches(settings: TrainingSettings) -> bool:
    """Sampling gives each task a step, and a class temperature an order, of its own."""
    if not isinstance(settings, FinetuneSettings):
        return False
    return settings.task_sampling != "size" and settings.class_temperature == 1


def _split_by_batch_size(
    groups: Sequence[Sequence[Task]], batch_sizes: Mapping[str, int]
) -> list[list[Task]]:
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for task in group:
            parts[number, batch_sizes[task.name]].append(task)
    return list(parts.values())
