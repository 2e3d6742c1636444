"""A grid's plan: the jobs that its cells need. What several cells share is made only once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from tfbert.data.records.manifest import MANIFEST_FILE
from tfbert.data.tasks.dataset import choose_dataset
from tfbert.grids.cells import Cell, Values
from tfbert.grids.dependencies import (
    VOCABULARY_FLAGS,
    describe_recipe,
    describe_records,
    describe_settings,
    hash_contents,
    hash_files,
    hash_json,
    hash_vocabulary,
)
from tfbert.grids.values import omit_values, select_values
from tfbert.io.console import warn
from tfbert.models.limits import Limits, check_length
from tfbert.models.load import open_model
from tfbert.models.run.files import is_finished
from tfbert.runtime.errors import TfbertError
from tfbert.settings.base import Settings
from tfbert.settings.dataset import DATA_FLAGS
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.grid import PRETRAINING_RECORD_FLAGS
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH, MakeRecordsSettings
from tfbert.settings.model import VocabularySettings
from tfbert.settings.pretrain import PretrainSettings

SettingsT = TypeVar("SettingsT", bound=Settings)

# The flags that a pretraining step takes from its cell.
_INHERITED_BY_PRETRAINING = (*VOCABULARY_FLAGS, "precision", "random_seed")


@dataclass(frozen=True, kw_only=True)
class Job:
    """One tfbert command, with the folder that it writes."""

    command: Literal["make_records", "pretrain", "finetune"]
    settings: Settings
    folder: Path  # relative to the grid's
    depends_on: Values  # a description of all that its result depends on
    needs: tuple["Job", ...] = ()  # the jobs whose output it reads

    def is_done(self, root: Path) -> bool:
        """Returns whether the grid's folder holds this job's finished output."""
        if self.command == "make_records":
            return (root / self.folder / MANIFEST_FILE).is_file()
        return is_finished(root / self.folder)


@dataclass(frozen=True)
class Trial:
    """The fine-tuning run of one cell with one seed."""

    cell: Cell
    seed: int
    job: Job


@dataclass(frozen=True)
class GridPlan:
    """The runs of a grid, and the cells that cannot run."""

    # Every cell's first seed comes before any second one, so a part of the grid already compares.
    trials: list[Trial]
    unavailable: dict[str, str]  # by cell name, why its model cannot be used

    def list_jobs(self) -> list[Job]:
        """Returns each job once. Record sets come first, so bad data shows before any training."""
        runs = [trial.job for trial in self.trials]
        prerequisites: dict[Path, Job] = {}
        for run in runs:
            for need in run.needs:
                for job in (*need.needs, need):
                    prerequisites.setdefault(job.folder, job)
        ordered = sorted(
            prerequisites.values(), key=lambda job: (job.command != "make_records", job.folder)
        )
        return [*ordered, *runs]


class _ModelFacts(NamedTuple):
    vocabulary_hash: str
    limits: Limits | None


def plan_grid(cells: Iterable[Cell], seeds: int, root: Path) -> GridPlan:
    """Checks every cell's settings and files, and plans its runs in the folder `root`.

    A mistake in any cell stops the grid. A model that cannot be used costs only its own cells.
    """
    hash_path = cache(hash_files)
    inspect_model = cache(_inspect_model)
    trials_by_cell = []
    unavailable = {}
    for cell in cells:
        contents = _check_cell(cell, root, hash_path)
        try:
            # Cells share their records, so one model's fault must show now, and not stop that job.
            model = inspect_model(_build_settings(VocabularySettings, cell.values))
            length = _build_settings(MakeRecordsSettings, cell.values).max_seq_length
            check_length(model.limits, length or DEFAULT_MAX_SEQ_LENGTH)
        except TfbertError as error:
            unavailable[cell.name] = str(error)
            warn(f"The cell {cell.name} cannot run: {error}")
            continue
        contents["vocabulary"] = model.vocabulary_hash
        trials_by_cell.append(_plan_trials(cell, contents, seeds=seeds, root=root))
    if not trials_by_cell:
        raise TfbertError("No cell's model can be used. See --replace and --model.")

    trials: list[Trial] = []
    for trials_of_one_seed in zip(*trials_by_cell, strict=True):
        trials += trials_of_one_seed
    return GridPlan(trials, unavailable)


def _check_cell(cell: Cell, root: Path, hash_path: Callable[[Path], str]) -> Values:
    """Refuses a cell with a mistake, without opening its model. Returns its contents' hashes."""
    try:
        sources = choose_dataset(_build_settings(MakeRecordsSettings, cell.values)).sources
        if not any("dev" in source.files or source.shares["dev"] for source in sources):
            raise TfbertError("A grid compares its cells on dev. Give the data a dev split.")
        task_weights = _build_finetune_settings(cell.values).task_weights or {}
        unknown_tasks = task_weights.keys() - {source.task.name for source in sources}
        if unknown_tasks:
            raise TfbertError(f"`task_weights` names {min(unknown_tasks)!r}, which is no task.")
        contents = hash_contents(sources, cell.values, hash_path)
        _plan_trials(cell, contents, seeds=1, root=root)  # builds, and so checks, all its settings
    except TfbertError as error:
        raise TfbertError(f"The cell {cell.name}: {error}") from error
    return contents


def _inspect_model(settings: VocabularySettings) -> _ModelFacts:
    model = open_model(settings)
    return _ModelFacts(hash_vocabulary(model.vocabulary), model.limits(model.vocabulary))


def _plan_trials(cell: Cell, contents: Values, *, seeds: int, root: Path) -> list[Trial]:
    records = _plan_records(cell.values, contents)
    needs = [records]
    values = cell.values | {"records": root / records.folder}
    settings = _build_finetune_settings(values)
    depends_on = describe_recipe(settings) | records.depends_on
    depends_on |= describe_settings(settings) | contents

    if cell.pretraining is not None:
        pretraining = _plan_pretraining(cell.values, cell.pretraining, contents, root)
        needs.append(pretraining)
        values = omit_values(values, VOCABULARY_FLAGS) | {"model": root / pretraining.folder}
        for name, value in pretraining.depends_on.items():
            depends_on[f"pretraining {name}"] = value

    trials = []
    for seed in range(settings.random_seed, settings.random_seed + seeds):
        job = Job(
            command="finetune",
            settings=_build_finetune_settings(values | {"random_seed": seed}),
            folder=Path("runs", cell.name, f"seed-{seed}"),
            depends_on=depends_on,
            needs=tuple(needs),
        )
        trials.append(Trial(cell, seed, job))
    return trials


def _plan_records(values: Values, contents: Values) -> Job:
    settings = _build_settings(MakeRecordsSettings, values)
    depends_on = describe_records(settings, contents)
    return Job(
        command="make_records",
        settings=settings,
        folder=Path("records", hash_json(depends_on)),
        depends_on=depends_on,
    )


def _plan_pretraining(cell_values: Values, step: Values, contents: Values, root: Path) -> Job:
    """Plans to pretrain the cell's model further, on the train split of the cell's data."""
    record_values = omit_values(cell_values, ("truncation", "head_length"))
    record_values |= select_values(step, PRETRAINING_RECORD_FLAGS)
    record_values["pretraining"] = True
    records = _plan_records(record_values, contents)

    values = select_values(cell_values, _INHERITED_BY_PRETRAINING)
    values |= omit_values(step, PRETRAINING_RECORD_FLAGS)
    values["records"] = root / records.folder
    settings = _build_settings(PretrainSettings, values)
    depends_on = records.depends_on | describe_settings(settings) | contents
    return Job(
        command="pretrain",
        settings=settings,
        folder=Path("pretrained", hash_json(depends_on)),
        depends_on=depends_on,
        needs=(records,),
    )


def _build_settings(settings_class: type[SettingsT], values: Values) -> SettingsT:
    """Builds a job's settings from those of a cell's values that the job takes."""
    names = {field.name for field in fields(settings_class)}
    return settings_class(**select_values(values, names))


def _build_finetune_settings(values: Values) -> FinetuneSettings:
    """The grid makes the records itself, so finetune gets none of the data's flags."""
    return _build_settings(FinetuneSettings, omit_values(values, DATA_FLAGS))
