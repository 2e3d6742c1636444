"""The jobs that a grid needs, each once, and its folder's note of what each run was made from."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from tfbert.data.records.manifest import MANIFEST_FILE
from tfbert.data.tasks.dataset import choose_dataset
from tfbert.data.tasks.source import TaskSource, choose_default_length
from tfbert.grids import Cell, Values
from tfbert.io.console import restore_urls, warn
from tfbert.io.files import sha256
from tfbert.io.locks import lock_output
from tfbert.io.output_folder import atomic_folder, check_output_folder, list_files
from tfbert.io.stored import read_versioned, write_versioned
from tfbert.models.limits import Limits, check_length
from tfbert.models.load import open_model
from tfbert.models.run.description import find_run
from tfbert.models.run.files import RUN_FILE, RUN_FOLDER, is_finished
from tfbert.pretrained.named_models import is_size
from tfbert.runtime.errors import TfbertError, listing, redact_urls
from tfbert.settings.base import NO_EFFECT_ON_RESULT, Settings
from tfbert.settings.dataset import DATA_FLAGS, SPLIT_COLUMNS
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.grid import PRETRAINING_RECORD_FLAGS
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH, MakeRecordsSettings
from tfbert.settings.model import VocabularySettings
from tfbert.settings.pretrain import PretrainSettings
from tfbert.settings.table import TABLE_FLAGS, build_table_options
from tfbert.settings.task_file import KIND_KEYS

_VOCABULARY = ("model", "hub", "vocab_file", "do_lower_case")
_PRETRAINING_INHERITS = (*_VOCABULARY, "precision", "random_seed")
# Contents stand in for the names of files.
_NOT_COMPARED = {*NO_EFFECT_ON_RESULT, *TABLE_FLAGS, "dataset", "vocab_file", "records"}
BEST_FOLDER = "best"
_CONTENTS = ("data", "tasks", "vocabulary", "model files")


@dataclass(frozen=True)
class Job:
    verb: str
    settings: Settings
    folder: Path  # inside the grid's
    depends_on: Values  # all that its result depends on
    needs: tuple["Job", ...] = ()

    def is_done(self, root: Path) -> bool:
        if self.verb == "make_records":
            return (root / self.folder / MANIFEST_FILE).is_file()
        return is_finished(root / self.folder)


@dataclass(frozen=True)
class Trial:
    cell: Cell
    seed: int
    job: Job


@dataclass(frozen=True)
class GridPlan:
    trials: list[Trial]  # every cell's first seed, then every second, so a part already tells
    unavailable: dict[str, str]  # by cell, why its model cannot be had

    def jobs(self) -> list[Job]:
        """Record sets come first, so that a fault in the data shows before any training."""
        runs = [trial.job for trial in self.trials]
        shared = [job for run in runs for need in run.needs for job in (*need.needs, need)]
        once = {job.folder: job for job in reversed(shared)}.values()
        return [*sorted(once, key=lambda job: (job.verb, job.folder)), *runs]


def plan_grid(cells: Iterable[Cell], seeds: int, root: Path) -> GridPlan:
    """Checks every cell's settings and files. A model out of reach costs only its own cells."""
    digest, model_of = cache(_digest), cache(_model)
    by_cell, unavailable = [], {}
    for cell in cells:
        try:
            contents = _contents(cell, digest)
            _trials(cell, seeds, root, contents)  # a fault here matters more than one below
        except TfbertError as error:
            raise TfbertError(f"The cell {cell.name}: {error}") from error
        try:
            # Cells share their records, so one model's fault must not be what stops those.
            contents["vocabulary"], limits = model_of(_settings(VocabularySettings, cell.values))
            length = _settings(MakeRecordsSettings, cell.values).max_seq_length
            check_length(limits, length or DEFAULT_MAX_SEQ_LENGTH)
        except TfbertError as error:
            unavailable[cell.name] = str(error)
            warn(f"The cell {cell.name} cannot run: {error}")
        else:
            by_cell.append(_trials(cell, seeds, root, contents))
    if not by_cell:
        raise TfbertError("No cell's model can be had. See --replace and --model.")
    return GridPlan([trial for same in zip(*by_cell, strict=True) for trial in same], unavailable)


def _trials(cell: Cell, seeds: int, root: Path, contents: Values) -> list[Trial]:
    records = _records(cell.values, contents)
    values, needs = cell.values | {"records": root / records.folder}, [records]
    first = _settings(FinetuneSettings, values)
    # Runs of earlier releases had other defaults, and must not be compared with today's.
    defaults = {"recipe": "fitted"} | ({"ngrams": True} if first.recipe_name == "fitted" else {})
    depends_on = defaults | records.depends_on | _compared(first) | contents

    if cell.pretraining is not None:
        pretrained = _pretrained(cell.values, cell.pretraining, root, contents)
        values = {k: v for k, v in values.items() if k not in _VOCABULARY}
        values["model"] = root / pretrained.folder
        depends_on |= {f"pretraining {k}": v for k, v in pretrained.depends_on.items()}
        needs.append(pretrained)

    trials = []
    for seed in range(first.random_seed, first.random_seed + seeds):
        settings = _settings(FinetuneSettings, values | {"random_seed": seed})
        folder = Path("runs", cell.name, f"seed-{seed}")
        trials.append(Trial(cell, seed, Job("finetune", settings, folder, depends_on, (*needs,))))
    return trials


def _records(values: Values, contents: Values) -> Job:
    settings = _settings(MakeRecordsSettings, values)
    depends_on = _compared(settings) | contents | {"truncation": settings.truncation_mode}
    # Any model of the same vocabulary will do, except a run, which passes on its splits and length.
    for name in (*_VOCABULARY, *(() if find_run(settings.model) else ["model files"])):
        depends_on.pop(name, None)
    is_usual = settings.max_seq_length == DEFAULT_MAX_SEQ_LENGTH and "model files" not in depends_on
    if (
        is_usual
        and choose_default_length(choose_dataset(settings).sources) == DEFAULT_MAX_SEQ_LENGTH
    ):
        depends_on.pop("max_seq_length")  # the default, spelled out
    return Job("make_records", settings, Path("records", _short_hash(depends_on)), depends_on)


def _pretrained(cell: Values, step: Values, root: Path, contents: Values) -> Job:
    """The cell's model, trained further on the train split of the cell's data."""
    data = {k: v for k, v in cell.items() if k not in ("truncation", "head_length")}
    of_records = {k: v for k, v in step.items() if k in PRETRAINING_RECORD_FLAGS}
    records = _records(data | of_records | {"pretraining": True}, contents)
    values = {k: v for k, v in cell.items() if k in _PRETRAINING_INHERITS}
    values |= {k: v for k, v in step.items() if k not in of_records}
    settings = _settings(PretrainSettings, values | {"records": root / records.folder})
    depends_on = records.depends_on | _compared(settings) | contents
    folder = Path("pretrained", _short_hash(depends_on))
    return Job("pretrain", settings, folder, depends_on, (records,))


def _contents(cell: Cell, digest: Any) -> Values:
    """Hashes of what the cell reads."""
    sources = choose_dataset(_settings(MakeRecordsSettings, cell.values)).sources
    if not any("dev" in source.files or source.shares["dev"] for source in sources):
        raise TfbertError("A grid compares its cells on dev. Give the data a dev split.")
    tasks = {source.task.name for source in sources}
    weighted = _settings(FinetuneSettings, cell.values).task_weights or {}
    if unknown := weighted.keys() - tasks:
        raise TfbertError(f"`task_weights` names {min(unknown)!r}, which is no task.")
    model, files = cell.values["model"], [each.files for each in sources]
    files += [{"unlabelled": more}] if (more := cell.values.get("unlabelled_data")) else []
    return {
        "tasks": _short_hash([(repr(s.task), s.shares, *_read_with(s, cell)) for s in sources]),
        "data": _short_hash([{k: digest(v) for k, v in each.items()} for each in files]),
        **({} if is_size(model) or not Path(model).exists() else {"model files": digest(model)}),
    }


def _read_with(source: TaskSource, cell: Cell) -> list[str]:
    """What else decides the rows. It is left out where it can be, so older grids carry on."""
    folders = [path for path in source.files.values() if Path(str(path)).is_dir()]
    names = [str(name) for path in folders for name in list_files(Path(str(path)))]
    keys = *KIND_KEYS, *SPLIT_COLUMNS, "classes"
    names += [f"{key}={source.keys[key]}" for key in keys if key in source.keys]
    return (
        names
        if source.options == build_table_options(cell.values)
        else [repr(source.options), *names]
    )


def _model(settings: VocabularySettings) -> tuple[str, Limits | None]:
    """A hash of its vocabulary, and its limits."""
    vocabulary = (model := open_model(settings)).vocabulary
    known_by = vocabulary.spec or [vocabulary.tokens, vocabulary.do_lower_case]
    return _short_hash(known_by), model.limits(vocabulary)


def _settings(kind: type, values: Values) -> Any:
    names = {each.name for each in fields(kind)}
    names -= set(DATA_FLAGS) if kind is FinetuneSettings else set()  # the grid makes the records
    return kind(**{name: value for name, value in values.items() if name in names})


def _compared(settings: Settings) -> Values:
    """Only what is given, so that a later release's new settings change nothing."""
    values = {k: v for k, v in settings.given().items() if k not in _NOT_COMPARED}
    return json.loads(redact_urls(restore_urls(json.dumps(values, default=str))))


def _digest(path: str | Path) -> str:
    files = [Path(path)] if Path(path).is_file() else sorted(Path(path).rglob("*"))
    return _short_hash([sha256(file) for file in files if file.is_file()])


def _short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


# --- The grid's folder


GRID_FILE = "grid.json"


@dataclass(frozen=True)
class _GridFile:
    runs: dict[str, Values]  # by folder


def outdated(root: Path, plan: GridPlan, overwrite: bool) -> list[Job]:
    """The runs in the folder that were made from other data or settings. Needs `overwrite`."""
    check_output_folder(root, GRID_FILE, overwrite=True)
    noted, jobs = _noted(root), []
    begun = [t.job for t in plan.trials if (root / t.job.folder / RUN_FILE).exists()]
    for job in begun:
        if changes := _changes(noted.get(job.folder.as_posix(), {}), job.depends_on):
            if not overwrite:
                raise TfbertError(
                    f"{root / job.folder} was made with {listing(changes)}. Choose another "
                    "--output_dir, or add --overwrite to redo the runs that have changed."
                )
            jobs.append(job)
    return jobs


@contextmanager
def locked_grid(root: Path, plan: GridPlan, overwrite: bool) -> Iterator[list[Job]]:
    """Holds the folder, and yields the outdated runs. Each stays until it has been redone."""
    root.mkdir(parents=True, exist_ok=True)
    with lock_output(root):
        stale = outdated(root, plan, overwrite)
        _note(root, {t.job.folder: t.job.depends_on for t in plan.trials if t.job not in stale})
        yield stale


def redo(root: Path, job: Job, run: Callable[[], str]) -> str:
    """Keeps the note true while `run` replaces an outdated run. Both return why that failed."""
    before, described = _noted(root).get(job.folder.as_posix(), {}), root / job.folder / RUN_FILE
    checksum, failure = sha256(described), "It was stopped."
    _note(root, {job.folder: {}})  # so that after a kill the run matches no plan
    try:
        failure = run()
    finally:
        is_old = failure and sha256(described) == checksum
        _note(root, {job.folder: before if is_old else job.depends_on})
    return failure


def keep_best(root: Path, run: Path) -> None:
    """A copy, so that it can be moved, and outlives the rest."""
    with atomic_folder(root / BEST_FOLDER, RUN_FOLDER, overwrite=True) as partial:
        for path in RUN_FOLDER.find_own_files(run):
            (copy := partial / path.relative_to(run)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)


def _noted(root: Path) -> dict[str, Values]:
    path = root / GRID_FILE
    return read_versioned(path, "grid", _GridFile).runs if path.exists() else {}


def _note(root: Path, runs: dict[Path, Values]) -> None:
    noted = _noted(root) | {folder.as_posix(): values for folder, values in runs.items()}
    write_versioned(root / GRID_FILE, "grid", {"runs": noted})


def _changes(before: Values, now: Values) -> list[str]:
    if not before:
        return ["settings that are not known"]
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    words = (
        f"other {content}"
        if (content := name.removeprefix("pretraining ")) in _CONTENTS
        else f"{name} {before.get(name, 'unset')} (not {now.get(name, 'unset')})"
        for name in changed
    )
    return list(dict.fromkeys(words))
