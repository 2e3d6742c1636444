"""What training leaves for the report: history.json, and the outputs on dev and test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pyarrow import ArrowException

from tfbert.errors import TfbertError
from tfbert.outputs import whole_file
from tfbert.runs.folder import HISTORY_FILE, METRICS_FILE, OUTPUTS_FOLDER, Run, check_trained
from tfbert.runs.history import Point
from tfbert.stored import read_versioned, write_versioned

_FORMAT, _VERSION = "history", 1

# By task, and then by split. A row is a record, and a cell may hold an array.
Outputs = Mapping[str, Mapping[str, pd.DataFrame]]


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
            save_table(run, task, split, frame)
    fields = {
        "description": results.description,
        "devices": results.devices,
        "warnings": results.warnings,
        "flags": results.flags,
        "kept": results.kept._asdict(),
        "outputs": {task: list(by_split) for task, by_split in results.outputs.items()},
        "history": [point._asdict() for point in results.history],
    }
    write_versioned(run.folder / HISTORY_FILE, _FORMAT, _VERSION, fields)


def read_results(run: Run) -> Results:
    check_trained(run, METRICS_FILE)
    if not (run.folder / HISTORY_FILE).is_file():
        raise TfbertError(
            f"{run.folder} has no {HISTORY_FILE}, which the runs of release 1 did not keep, so its "
            "report cannot be made again. To score its model on a table, use `evaluate`."
        )
    stored = read_versioned(run.folder / HISTORY_FILE, _FORMAT, _VERSION, _HistoryFile)
    outputs = {
        task: {split: read_table(run, task, split) for split in splits}
        for task, splits in stored.outputs.items()
    }
    return Results(
        stored.description,
        stored.devices,
        stored.kept,
        stored.history,
        outputs,
        stored.warnings,
        stored.flags,
    )


def table_file(run: Run, task: str, name: str) -> Path:
    return run.folder / OUTPUTS_FOLDER / task / f"{name}.parquet"


def save_table(run: Run, task: str, name: str, frame: pd.DataFrame) -> None:
    with whole_file(table_file(run, task, name)) as partial:
        frame.to_parquet(partial, index=False)


def read_table(run: Run, task: str, name: str) -> pd.DataFrame:
    try:
        return pd.read_parquet(path := table_file(run, task, name))
    except (ArrowException, FileNotFoundError) as error:
        raise TfbertError(
            f"{path} is missing or damaged, and the report needs it. Copy the run again."
        ) from error
