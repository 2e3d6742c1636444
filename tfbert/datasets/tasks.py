"""A task: which columns to read, and what to predict from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tfbert.errors import TfbertError
from tfbert.settings.choices import ClassWeights, Clean, Divergence, Kind, Metric
from tfbert.settings.common import DataFrame, columns

SPLITS = ("train", "dev", "test")
# The first metric of each kind is its default.
METRICS: dict[Kind, tuple[Metric, ...]] = {
    "classification": ("accuracy", "macro_f1"),
    "regression": ("pearson",),
}


@dataclass(frozen=True)
class Task:
    """All that a record set or a run must remember about a task."""

    name: str
    text: tuple[str, ...] = ("text",)
    label: str = "label"
    kind: Kind = "classification"
    metric: Metric = "accuracy"
    clean: Clean = "none"
    classes: tuple[str, ...] = ()  # label names in sorted order; a label id is an index here
    symmetric: bool = False
    batch_size: int | None = None
    weight: float = 1.0
    class_weights: ClassWeights = "none"
    smart_divergence: Divergence = "kl"  # regression always has the squared error
    prefix: str | None = None  # None is the task's name

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        task = cls(**fields)
        return replace(task, text=tuple(task.text), classes=tuple(task.classes))

    def reading(self, text: str | Sequence[str] | None) -> Self:
        """The task for a table whose text columns have other names, if any are given."""
        if text and len(columns(text)) != len(self.text):
            takes = (
                "pairs, so give --text two columns" if len(self.text) == 2 else "one text column"
            )
            raise TfbertError(f"The task {self.name} takes {takes}.")
        return replace(self, text=columns(text) or self.text)


@dataclass(frozen=True)
class Source:
    """Where a task's rows are. A split without a file takes its share of the train file."""

    task: Task
    files: dict[str, Path | DataFrame]
    shares: dict[str, float]
    place: str | None = None  # in a user's task file, for messages


@dataclass(frozen=True)
class Dataset:
    name: str
    description: str
    sources: tuple[Source, ...]
