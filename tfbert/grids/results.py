"""What the finished runs scored: read from their folders, and written as a table and HParams."""

import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api as hparams

from tfbert.files import read_json
from tfbert.grids.cells import Cell
from tfbert.grids.plan import Trial
from tfbert.runs.events import remove_events, scalars, write_event
from tfbert.runs.folder import DETAILS_FILE, METRICS_FILE
from tfbert.tables import writing

TABLE_FILE = "runs.csv"
HPARAMS_FOLDER = "hparams"


@dataclass(frozen=True)
class Result:
    cell: Cell
    seed: int
    folder: Path  # inside the grid's
    scores: dict[str, float]  # by tags such as dev/overall and test/stars/accuracy
    resamples: dict[str, np.ndarray]  # of dev, by such a tag without its split
    seconds: float
    details: dict[str, Any]


def without_details(root: Path, trials: Sequence[Trial]) -> dict[Path, str]:
    """The runs whose report failed before it gave what a grid compares, each with what to do."""
    return {
        folder: f"Its report failed. To try again: report --run {shlex.quote(str(root / folder))}"
        for folder in (trial.job.folder for trial in trials)
        if not (root / folder / DETAILS_FILE).is_file()
    }


def read_result(root: Path, trial: Trial) -> Result:
    folder = root / trial.job.folder
    details = read_json(folder / DETAILS_FILE)
    scores = _flat({"train": details["train"]} | read_json(folder / METRICS_FILE))
    resamples = {tag: np.array(each) for tag, each in details.pop("dev_resamples").items()}
    seconds = details["training_seconds"]
    return Result(trial.cell, trial.seed, trial.job.folder, scores, resamples, seconds, details)


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    flat: dict[str, float] = {}
    for key, value in tree.items():
        flat |= (
            _flat(value, f"{prefix}{key}/") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def write_table(
    root: Path, trials: Sequence[Trial], results: Sequence[Result], failures: Mapping[Path, str]
) -> None:
    """A row for every run, failed ones too."""
    axes, by_folder = list(trials[0].cell.choices), {each.folder: each for each in results}
    tags = list(dict.fromkeys(tag for result in results for tag in result.scores))

    def row(trial: Trial) -> list[object]:
        folder, result = trial.job.folder, by_folder.get(trial.job.folder)
        numbers = {"training_seconds": result.seconds} | result.scores if result else {}
        given = [trial.cell.name, *trial.cell.choices.values(), trial.seed, folder.as_posix()]
        return [*given, *map(numbers.get, ["training_seconds", *tags]), failures.get(folder)]

    header = ["cell", *axes, "seed", "folder", "training_seconds", *tags, "error"]
    rows = map(row, sorted(trials, key=lambda trial: trial.cell.name))
    writing.write_table(root / TABLE_FILE, header, rows)


def write_hparams(root: Path, results: Sequence[Result]) -> None:
    """The seeds of a cell form one of TensorBoard's trials, which shows their mean."""
    remove_events(root / HPARAMS_FOLDER)
    for result in results:
        folder, cell = root / HPARAMS_FOLDER / result.folder.relative_to("runs"), result.cell
        start = hparams.hparams_pb(cell.choices or {"cell": cell.name}, trial_id=cell.name)
        values = scalars(result.scores | {"training_seconds": result.seconds})
        for summary in (Summary.FromString(start.SerializeToString()), values):
            write_event(folder, summary, 0, time.time())
