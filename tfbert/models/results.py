"""What training leaves for the report: its curves, its outputs, and a student's comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyarrow import ArrowException

from tfbert.io.files import whole_file
from tfbert.io.stored import read_versioned, write_versioned
from tfbert.kinds.metrics import BoundedScore
from tfbert.models.run import (
    BASELINES_TABLE,
    COMPARISON_FILE,
    HISTORY_FILE,
    METRICS_FILE,
    OUTPUTS_FOLDER,
    Run,
    check_trained,
)
from tfbert.runtime.config import Task
from tfbert.runtime.errors import TfbertError

# By task, and then by split. A row is a record, and a cell may hold an array.
Outputs = Mapping[str, Mapping[str, pd.DataFrame]]


class Point(NamedTuple):
    split: str
    step: int
    time: float
    values: dict[str, float]


class Kept(NamedTuple):
    """Which weights the run kept."""

    step: int
    averaged: bool
    chosen_on_dev: bool


@dataclass(frozen=True)
class Results:
    description: str  # of the records
    devices: str
    kept: Kept
    history: list[Point]
    outputs: Outputs
    warnings: Sequence[str] = ()  # about the data
    flags: Sequence[str] = ()  # that the user gave, for the commands that the report suggests


@dataclass(frozen=True)
class _HistoryFile:
    description: str
    devices: str
    kept: Kept
    outputs: dict[str, list[str]]
    history: list[Point]
    warnings: tuple[str, ...]
    flags: tuple[str, ...]


def save_results(run: Run, results: Results) -> None:
    for task, by_split in results.outputs.items():
        for split, frame in by_split.items():
            save_outputs(run, task, split, frame)
    fields = vars(results) | {"kept": results.kept._asdict()}
    fields["outputs"] = {task: list(by_split) for task, by_split in results.outputs.items()}
    fields["history"] = [point._asdict() for point in results.history]
    write_versioned(run.folder / HISTORY_FILE, "history", fields)


def read_results(run: Run) -> Results:
    check_trained(run, METRICS_FILE)
    if not (run.folder / HISTORY_FILE).is_file():
        raise TfbertError(
            f"{run.folder} has no {HISTORY_FILE}, so its report cannot be made again. "
            "To score its model on a table, use `evaluate`."
        )
    stored = read_versioned(run.folder / HISTORY_FILE, "history", _HistoryFile)
    outputs = {
        task: {split: read_outputs(run, task, split) for split in splits}
        for task, splits in stored.outputs.items()
    }
    fields: dict[str, Any] = vars(stored) | {"outputs": outputs}
    return Results(**fields)


def outputs_file(run: Run, task: str, name: str) -> Path:
    return run.folder / OUTPUTS_FOLDER / task / f"{name}.parquet"


def save_outputs(run: Run, task: str, name: str, frame: pd.DataFrame) -> None:
    with whole_file(outputs_file(run, task, name)) as partial:
        frame.to_parquet(partial, index=False)


def read_outputs(run: Run, task: str, name: str) -> pd.DataFrame:
    try:
        return pd.read_parquet(path := outputs_file(run, task, name))
    except (ArrowException, FileNotFoundError) as error:
        raise TfbertError(
            f"{path} is missing or damaged, and the report needs it. Copy the run again."
        ) from error


def wants_baselines(run: Run) -> bool:
    return bool(run.settings.get("baselines", True))


def has_baselines(run: Run, task: Task) -> bool:
    return outputs_file(run, task.name, BASELINES_TABLE).exists()


def stored_baselines(run: Run, task: Task) -> pd.DataFrame | None:
    """A column for each baseline, with its predictions on dev and then test."""
    return read_outputs(run, task.name, BASELINES_TABLE) if has_baselines(run, task) else None


# --- comparison.json: what a student's report sets beside its own scores


@dataclass(frozen=True)
class TextCounts:
    """What a student learned one task from."""

    labelled: int
    unlabelled: int
    new: int

    def __str__(self) -> str:
        real = f"{self.labelled:,} labelled, {self.unlabelled:,} unlabelled"
        return f"{real} and {self.new:,} new texts"


@dataclass(frozen=True)
class System:
    name: str
    scores: dict[str, BoundedScore]  # by metric, on test or else on dev
    size: int | None  # in bytes
    texts_a_second: float | None


@dataclass(frozen=True)
class StudentComparison:
    texts: dict[str, TextCounts]  # by task, like the next two
    systems: dict[str, list[System]]  # the teachers, the student, and the student in int8
    baseline_costs: dict[str, System]  # without scores, which come with the baselines
    leaks: tuple[str, ...] = ()  # notes on any trained rows that the student was scored on


def save_comparison(run: Run, comparison: StudentComparison) -> None:
    write_versioned(run.folder / COMPARISON_FILE, "comparison", asdict(comparison))


def read_comparison(run: Run) -> StudentComparison | None:
    path = run.folder / COMPARISON_FILE
    return read_versioned(path, "comparison", StudentComparison) if path.is_file() else None
