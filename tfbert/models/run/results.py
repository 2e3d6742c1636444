"""What training leaves in a run for its report: the curves, the outputs and a summary of train.

Parquet's metadata holds what belongs to a whole table. pandas reads and writes it as `attrs`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pyarrow import ArrowException

from tfbert.io.output_file import atomic_file
from tfbert.io.stored import read_versioned, write_versioned
from tfbert.models.run.description import Run, check_trained
from tfbert.models.run.files import (
    BASELINES_TABLE,
    HISTORY_FILE,
    LABEL_ERRORS_TABLE,
    METRICS_FILE,
    OUTPUTS_FOLDER,
)
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task

if TYPE_CHECKING:
    import pandas as pd

# By task, and then by split. A row is an example, and a cell may hold an array.
Outputs = Mapping[str, Mapping[str, "pd.DataFrame"]]


class Point(NamedTuple):
    """The values of all curves at one step, on one split."""

    split: str
    step: int
    time: float
    values: dict[str, float]


class Kept(NamedTuple):
    """Which weights the run kept."""

    step: int
    averaged: bool
    chosen_on_dev: bool


class ClassWord(NamedTuple):
    """A word that goes with a class, and how often train has it."""

    word: str
    class_share: float  # of the class's rows
    other_share: float  # of all other rows


class ClassOverview(NamedTuple):
    """The unlabelled texts that a zero-shot classifier gives to one class."""

    size: int
    surest: list[str]
    least_sure: list[str]


@dataclass(frozen=True)
class LabelErrors:
    """The train rows whose labels the model contradicts the most, with their outputs."""

    rows: "pd.DataFrame"
    checked_rows: int  # that they were found among


@dataclass(frozen=True)
class TrainSummary:
    """What a run keeps of one task's train rows. None means that a part does not apply."""

    class_words: dict[str, list[ClassWord]] | None = None
    label_errors: LabelErrors | None = None
    withheld_rows: int | None = None  # that the task's n-gram model had no room for
    overview: dict[str, ClassOverview] | None = None  # of a task without any labels


@dataclass(frozen=True)
class Baselines:
    """The predictions of the baselines, for a task that has no n-gram model of its own."""

    predictions: "pd.DataFrame"  # a column for each baseline, with the rows of dev and then test
    train_rows: int  # that they were fitted to


@dataclass(frozen=True)
class Results:
    """All that a report is made from, beside the run's description and its scores."""

    description: str  # of the records
    devices: str
    kept: Kept
    history: list[Point]
    outputs: Outputs
    warnings: Sequence[str] = ()  # about the data
    flags: Sequence[str] = ()  # that the user gave, for the commands that the report suggests
    summaries: Mapping[str, TrainSummary] = field(default_factory=dict)  # by task


@dataclass(frozen=True)
class _HistoryFile:
    """The fields of history.json."""

    description: str
    devices: str
    kept: Kept
    outputs: dict[str, list[str]]  # the names of each task's tables
    history: list[Point]
    warnings: tuple[str, ...]
    flags: tuple[str, ...]


def save_results(run: Run, results: Results) -> None:
    """Writes each task's tables, and then history.json, which lists them."""
    table_names = {}
    for task, tables in results.outputs.items():
        if task in results.summaries:
            tables = _pack_summary(tables, results.summaries[task])
        for name, table in tables.items():
            _save_table(run.folder, task, name, table)
        table_names[task] = list(tables)
    fields = {
        "description": results.description,
        "devices": results.devices,
        "kept": results.kept._asdict(),
        "history": [point._asdict() for point in results.history],
        "outputs": table_names,
        "warnings": results.warnings,
        "flags": results.flags,
    }
    write_versioned(run.folder / HISTORY_FILE, "history", fields)


def read_results(run: Run) -> Results:
    """Reads all that `save_results` wrote."""
    check_trained(run, METRICS_FILE)
    if not (run.folder / HISTORY_FILE).is_file():
        raise TfbertError(
            f"{run.folder} has no {HISTORY_FILE}, so its report cannot be made again. "
            "To score its model on a table, use `evaluate`."
        )
    stored = read_versioned(run.folder / HISTORY_FILE, "history", _HistoryFile)
    outputs = {}
    summaries = {}
    for task, names in stored.outputs.items():
        tables = {name: read_outputs(run.folder, task, name) for name in names}
        label_errors = tables.pop(LABEL_ERRORS_TABLE, None)
        outputs[task] = tables
        if "train" in tables:
            summaries[task] = unpack_summary(tables["train"], label_errors)
    return Results(
        description=stored.description,
        devices=stored.devices,
        kept=stored.kept,
        history=stored.history,
        outputs=outputs,
        warnings=stored.warnings,
        flags=stored.flags,
        summaries=summaries,
    )


def _pack_summary(
    tables: "Mapping[str, pd.DataFrame]", summary: TrainSummary
) -> "dict[str, pd.DataFrame]":
    """Returns the tables with the summary in train's metadata, and in a table of label errors."""
    metadata: dict[str, Any] = {
        "withheld": summary.withheld_rows,
        "words": summary.class_words,
        "overview": summary.overview,
    }
    packed = dict(tables)
    packed["train"] = _with_metadata(tables["train"], metadata)
    errors = summary.label_errors
    if errors:
        packed[LABEL_ERRORS_TABLE] = _with_metadata(errors.rows, {"checked": errors.checked_rows})
    return packed


def unpack_summary(
    train: "pd.DataFrame", label_errors: "pd.DataFrame | None" = None
) -> TrainSummary:
    """Returns the summary that a run's stored tables hold."""
    class_words = None
    if "words" in train.attrs:
        class_words = {
            name: [ClassWord(*fields) for fields in words]
            for name, words in train.attrs["words"].items()
        }
    overview = None
    if "overview" in train.attrs:
        overview = {name: ClassOverview(*row) for name, row in train.attrs["overview"].items()}
    errors = None
    if label_errors is not None:
        errors = LabelErrors(label_errors, checked_rows=label_errors.attrs["checked"])
    return TrainSummary(class_words, errors, train.attrs.get("withheld"), overview)


def wants_baselines(run: Run) -> bool:
    """Returns whether the run's report is to have learned baselines, as --baselines says."""
    return bool(run.settings.get("baselines", True))


def save_baselines(run: Run, task: Task, baselines: Baselines) -> None:
    """Stores the baselines' predictions, so that a later report needs no train texts."""
    table = _with_metadata(baselines.predictions, {"train_rows": baselines.train_rows})
    _save_table(run.folder, task.name, BASELINES_TABLE, table)


def read_baselines(run: Run, task: Task) -> Baselines | None:
    """Returns the task's baselines, if the run has stored any."""
    if not has_outputs(run.folder, task.name, BASELINES_TABLE):
        return None
    table = read_outputs(run.folder, task.name, BASELINES_TABLE)
    return Baselines(table, train_rows=table.attrs["train_rows"])


def has_outputs(folder: Path, task: str, name: str) -> bool:
    """Returns whether the folder is a run that has stored this table of the task."""
    return _locate_table(folder, task, name).is_file()


def read_outputs(folder: Path, task: str, name: str) -> "pd.DataFrame":
    """Reads one of a task's tables, such as the rows of dev with their labels and outputs."""
    import pandas as pd  # slow to import, and `predict` does without

    path = _locate_table(folder, task, name)
    try:
        return pd.read_parquet(path)
    except (ArrowException, FileNotFoundError) as error:
        raise TfbertError(
            f"{path} is missing or damaged, and the report needs it. Copy the run again."
        ) from error


def _save_table(folder: Path, task: str, name: str, table: "pd.DataFrame") -> None:
    with atomic_file(_locate_table(folder, task, name)) as partial:
        table.to_parquet(partial, index=False)


def _locate_table(folder: Path, task: str, name: str) -> Path:
    return folder / OUTPUTS_FOLDER / task / f"{name}.parquet"


def _with_metadata(table: "pd.DataFrame", metadata: Mapping[str, Any]) -> "pd.DataFrame":
    copy = table.copy(deep=False)
    copy.attrs = table.attrs | {key: value for key, value in metadata.items() if value is not None}
    return copy
