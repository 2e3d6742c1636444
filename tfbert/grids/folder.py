"""A grid's folder: its lock, its best run, and grid.json, which has each run's dependencies."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tfbert.grids.cells import Values
from tfbert.grids.dependencies import CONTENT_NAMES
from tfbert.grids.plan import GridPlan, Job
from tfbert.io.files import sha256
from tfbert.io.locks import lock_output
from tfbert.io.output_folder import atomic_folder, check_output_folder
from tfbert.io.stored import read_versioned, write_versioned
from tfbert.models.run.files import RUN_FILE, RUN_FOLDER
from tfbert.runtime.errors import TfbertError, listing

GRID_FILE = "grid.json"
BEST_FOLDER = "best"


@dataclass(frozen=True)
class _GridFile:
    """The fields of grid.json."""

    runs: dict[str, Values]  # by a run's folder, its job's `depends_on`


def find_outdated_jobs(root: Path, plan: GridPlan, *, overwrite: bool) -> list[Job]:
    """Returns the jobs whose runs in the folder were made from other data or settings.

    Without `overwrite`, the first such run is an error.
    """
    check_output_folder(root, GRID_FILE, overwrite=True)
    descriptions = _read_descriptions(root)
    outdated = []
    for trial in plan.trials:
        job = trial.job
        if not (root / job.folder / RUN_FILE).exists():
            continue
        changes = _list_changes(descriptions.get(job.folder.as_posix(), {}), job.depends_on)
        if not changes:
            continue
        if not overwrite:
            raise TfbertError(
                f"{root / job.folder} was made with {listing(changes)}. Choose another "
                "--output_dir, or add --overwrite to redo the runs that have changed."
            )
        outdated.append(job)
    return outdated


@contextmanager
def lock_grid(root: Path, plan: GridPlan, *, overwrite: bool) -> Iterator[list[Job]]:
    """Locks the folder, and yields the outdated jobs. Their runs stay until they are redone."""
    root.mkdir(parents=True, exist_ok=True)
    with lock_output(root):
        outdated = find_outdated_jobs(root, plan, overwrite=overwrite)
        current = [trial.job for trial in plan.trials if trial.job not in outdated]
        _update_descriptions(root, {job.folder: job.depends_on for job in current})
        yield outdated


def redo_outdated_job(root: Path, job: Job, run_job: Callable[[], str | None]) -> str | None:
    """Keeps grid.json true while `run_job` replaces a run. Both return why that failed, or None."""
    old_description = _read_descriptions(root).get(job.folder.as_posix(), {})
    run_file = root / job.folder / RUN_FILE
    old_checksum = sha256(run_file)
    _update_descriptions(root, {job.folder: {}})  # so that after a kill the run matches no plan
    has_succeeded = False
    try:
        failure = run_job()
        has_succeeded = failure is None
    finally:
        is_replaced = has_succeeded or sha256(run_file) != old_checksum
        description = job.depends_on if is_replaced else old_description
        _update_descriptions(root, {job.folder: description})
    return failure


def copy_best_run(root: Path, run_folder: Path) -> None:
    """Copies a run to best/. Unlike a link, a copy can be moved, and outlives the other runs."""
    with atomic_folder(root / BEST_FOLDER, RUN_FOLDER, overwrite=True) as partial:
        for path in RUN_FOLDER.find_own_files(run_folder):
            target = partial / path.relative_to(run_folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target)


def _read_descriptions(root: Path) -> dict[str, Values]:
    path = root / GRID_FILE
    return read_versioned(path, "grid", _GridFile).runs if path.exists() else {}


def _update_descriptions(root: Path, by_folder: Mapping[Path, Values]) -> None:
    descriptions = _read_descriptions(root)
    for folder, description in by_folder.items():
        descriptions[folder.as_posix()] = description
    write_versioned(root / GRID_FILE, "grid", {"runs": descriptions})


def _list_changes(old: Values, new: Values) -> list[str]:
    """Returns what a run was made with that the plan has otherwise, in words for a message."""
    if not old:
        return ["settings that are not known"]
    changes = []
    for name in old | new:
        if old.get(name) == new.get(name):
            continue
        content = name.removeprefix("pretraining ")
        if content in CONTENT_NAMES:
            change = f"other {content}"
        else:
            change = f"{name} {old.get(name, 'unset')} (not {new.get(name, 'unset')})"
        if change not in changes:
            changes.append(change)
    return changes
