"""The grid's folder, and its note of what each run in it was made from."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tfbert.errors import TfbertError, listing
from tfbert.files import sha256
from tfbert.folders import check_output_folder, whole_folder
from tfbert.grids.cells import Values
from tfbert.grids.plan import GridPlan, Job
from tfbert.outputs import locked
from tfbert.runs.folder import RUN_FILE, RUN_FOLDER
from tfbert.stored import read_versioned, write_versioned

GRID_FILE = "grid.json"
BEST_FOLDER = "best"
_FORMAT, _VERSION = "grid", 1
_CONTENTS = ("data", "tasks", "vocabulary", "model files")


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
def claimed(root: Path, plan: GridPlan, overwrite: bool) -> Iterator[list[Job]]:
    """Holds the folder, and yields the outdated runs. Each stays until it has been redone."""
    root.mkdir(parents=True, exist_ok=True)
    with locked(root):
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
    with whole_folder(root / BEST_FOLDER, RUN_FOLDER, overwrite=True) as partial:
        for path in RUN_FOLDER.own_files(run):
            (copy := partial / path.relative_to(run)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)


def _noted(root: Path) -> dict[str, Values]:
    path = root / GRID_FILE
    return read_versioned(path, _FORMAT, _VERSION, _GridFile).runs if path.exists() else {}


def _note(root: Path, runs: dict[Path, Values]) -> None:
    noted = _noted(root) | {folder.as_posix(): values for folder, values in runs.items()}
    write_versioned(root / GRID_FILE, _FORMAT, _VERSION, {"runs": noted})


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
