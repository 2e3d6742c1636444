"""Which columns a prediction gets for each task, and under which names.

`predict`, `load_run` and an export's model all follow such a plan, so they give the same columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .decoder import Columns
from .decoder_registry import reads_windows
from .pipeline import Pipeline, PredictedChunk
from .prediction_columns import apply_min_confidence, build_prediction_columns
from .probabilities import compute_confidence, has_class_probabilities
from .task import Task


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """The flags or keywords that add columns."""

    top_k: int | None = None
    min_confidence: float | None = None
    explain: bool = False
    unfamiliar: bool = False
    with_confidence: bool = False  # a classifier has that column even without a threshold


def names_confidence(output_columns: Sequence[str]) -> bool:
    """Returns whether the chosen columns ask for `confidence`, of any task."""
    return any(name.endswith("confidence") for name in output_columns)


@dataclass(frozen=True)
class ColumnPlan:
    """The columns of one task."""

    task: Task  # with the threshold that is in force
    options: ColumnOptions
    prefix: str  # of each column's name

    def make_columns(
        self, pipeline: Pipeline, chunk: PredictedChunk, *, nests: bool = False
    ) -> Columns:
        """Returns the task's columns for a chunk. `nests` puts all probabilities in one column."""
        task = self.task
        options = self.options
        columns = build_prediction_columns(
            task, pipeline.decoders[task.name], chunk.outputs, options.top_k, nests=nests
        )
        if options.with_confidence and task.kind == "classification":
            columns["confidence"] = compute_confidence(task, chunk.outputs).tolist()
        if options.explain or options.unfamiliar:
            columns |= pipeline.make_extra_columns(
                chunk, explain=options.explain, unfamiliar=options.unfamiliar
            )
        if not self.prefix:
            return columns
        return {self.prefix + name: cells for name, cells in columns.items()}


# Whether a task can follow an option.
_SUITS: dict[str, Callable[[Task], bool]] = {
    "top_k": lambda task: has_class_probabilities(task) or task.kind == "span",
    "min_confidence": lambda task: task.kind == "classification",
    "explain": lambda task: not reads_windows(task),
    "unfamiliar": lambda task: not reads_windows(task),
}


def plan_columns(
    tasks: Sequence[Task], options: ColumnOptions, *, names_tasks: bool
) -> dict[str, ColumnPlan]:
    """Returns each task's plan by its name. With `names_tasks`, the columns start with that name.

    An option goes to the tasks that it suits. If it suits none, it stays, and so is refused.
    """
    plans = {}
    for task in tasks:
        dropped: dict[str, Any] = {}
        if len(tasks) > 1:
            for name, suits in _SUITS.items():
                if not suits(task) and any(map(suits, tasks)):
                    dropped[name] = getattr(ColumnOptions, name)
        own_options = replace(options, **dropped) if dropped else options
        plans[task.name] = ColumnPlan(
            task=apply_min_confidence(task, own_options.min_confidence),
            options=own_options,
            prefix=f"{task.name}_" if names_tasks else "",
        )
    return plans
