"""Reads the scores of a grid's runs, and writes them to runs.csv and for TensorBoard."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfbert.data.tables import write_table
from tfbert.grids.cells import Cell
from tfbert.grids.plan import Trial
from tfbert.io.json_and_toml import read_json
from tfbert.io.output_folder import remove_files
from tfbert.models.run.files import DETAILS_FILE, EVENTS_PATTERN, METRICS_FILE
from tfbert.reports.tensorboard.events import write_trial
from tfbert.runtime.arrays import Arrays

TABLE_FILE = "runs.csv"
HPARAMS_FOLDER = "hparams"


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """What a grid compares of one finished run."""

    cell: Cell
    seed: int
    folder: Path  # relative to the grid's
    scores: dict[str, float]  # by tags such as dev/overall and test/stars/accuracy
    resamples: Arrays  # the bootstrap's dev scores, by such a tag without its split
    training_seconds: float
    dev_fingerprint: str  # the same for runs that were scored on the same rows
    summary: str  # as the run printed it


class GridResults(NamedTuple):
    """The outcome of every trial."""

    finished: list[RunResult]
    failures: dict[Path, str]  # why each job failed, by its folder


def read_grid_results(
    root: Path, trials: Sequence[Trial], job_failures: Mapping[Path, str]
) -> GridResults:
    """Reads every run whose job has not failed. One whose report failed counts as failed too."""
    finished = []
    failures = dict(job_failures)
    for trial in trials:
        folder = trial.job.folder
        if folder in job_failures:
            continue
        if (root / folder / DETAILS_FILE).is_file():
            finished.append(_read_run_result(root, trial))
        else:
            command = f"report --run {shlex.quote(str(root / folder))}"
            failures[folder] = f"Its report failed. To try again: {command}"
    return GridResults(finished, failures)


def _read_run_result(root: Path, trial: Trial) -> RunResult:
    folder = root / trial.job.folder
    details = read_json(folder / DETAILS_FILE)
    scores_by_split = {"train": details["train"]} | read_json(folder / METRICS_FILE)
    return RunResult(
        cell=trial.cell,
        seed=trial.seed,
        folder=trial.job.folder,
        scores=_flatten_scores(scores_by_split),
        resamples={tag: np.array(scores) for tag, scores in details["dev_resamples"].items()},
        training_seconds=details["training_seconds"],
        dev_fingerprint=details["dev_fingerprint"],
        summary=details["summary"],
    )


def _flatten_scores(tree: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    scores = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            scores.update(_flatten_scores(value, f"{prefix}{key}/"))
        else:
            scores[prefix + key] = value
    return scores


def write_runs_table(root: Path, trials: Sequence[Trial], results: GridResults) -> None:
    """Writes runs.csv, with a row for every run. A failed one has its error, and no scores."""
    tags = list(dict.fromkeys(tag for result in results.finished for tag in result.scores))
    number_columns = ["training_seconds", *tags]
    numbers_by_folder = {result.folder: _collect_numbers(result) for result in results.finished}

    rows = []
    for trial in sorted(trials, key=lambda trial: trial.cell.name):
        folder = trial.job.folder
        numbers = numbers_by_folder.get(folder, {})
        row: list[object] = [trial.cell.name, *trial.cell.choices.values()]
        row += [trial.seed, folder.as_posix()]
        row += [numbers.get(column) for column in number_columns]
        row.append(results.failures.get(folder))
        rows.append(row)
    axes = list(trials[0].cell.choices)
    header = ["cell", *axes, "seed", "folder", *number_columns, "error"]
    write_table(root / TABLE_FILE, header, rows)


def write_hparams(root: Path, results: Sequence[RunResult]) -> None:
    """Writes TensorBoard's HParams. A cell's seeds form one trial there, which shows their mean."""
    remove_files(root, (root / HPARAMS_FOLDER).rglob(EVENTS_PATTERN))
    for result in results:
        cell = result.cell
        folder = root / HPARAMS_FOLDER / result.folder.relative_to("runs")
        hparams = cell.choices or {"cell": cell.name}
        write_trial(folder, cell.name, hparams, _collect_numbers(result))


def _collect_numbers(result: RunResult) -> dict[str, float]:
    return result.scores | {"training_seconds": result.training_seconds}
