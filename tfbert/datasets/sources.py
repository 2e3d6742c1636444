"""A data set: its tasks, and where their rows are."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfbert.settings.checks import DataFrame
from tfbert.tables.options import TableOptions
from tfbert.tasks import Task


@dataclass(frozen=True)
class TaskSource:
    """A split without a file takes its share of the train file."""

    task: Task
    files: dict[str, Path | DataFrame]
    shares: dict[str, float]
    options: TableOptions
    place: str | None = None  # in a user's task file, for messages
    has_default_splits: bool = False
    keys: dict[str, Any] = field(default_factory=dict)  # that the user gave, or that those imply


@dataclass(frozen=True)
class Dataset:
    name: str
    description: str
    sources: tuple[TaskSource, ...]
