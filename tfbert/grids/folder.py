"""The grid's folder, and its note of what each run in it was made from."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfbert.errors import TfbertError, listing
from tfbert.files import read_versioned, write_versioned
from tfbert.grids.cells import Values
from tfbert.grids.plan import GridPlan, Job
from tfbert.outputs import check_output_folder, locked, whole_folder
from tfbert.runs.folder import RUN_FILE

GRID_FILE = "grid.json"
BEST_FOLDER = "best"
_FORMAT, _VERSION = "grid", 1
_CONTENTS = ("data", "tasks", "vocabulary", "model files")


def outdated(root: Path, plan: GridPlan, overwrite: bool) -> list[Job]:
    """The runs in the folder that were made from other data or settings. Needs `overwrite`."""
    check_output_folder(root, GRID_FILE, overwrite=True)
    noted, jobs = _noted(root), []
    for job in (trial.job for trial in plan.trials if (root / trial.job.folder).exists()):
        if changes := _changes(noted.get(job.folder.as_posix(), {}), job.depends_on):
            if not overwrite:
                raise TfbertError(
                    f"{root / job.folder} was made with {listing(changes)}. Choose another "
                    "--output_dir, or add --overwrite to redo the runs that have changed."
                )
            jobs.append(job)
    return jobs


@contextmanager
def claimed(root: Path, plan: GridPlan, overwrite: bool) -> Iterator[None]:
    """Holds the folder. Whatever run of the plan stays in it is the plan's own."""
    root.mkdir(parents=True, exist_ok=True)
    with locked(root):
        for job in outdated(root, plan, overwrite):
            shutil.rmtree(root / job.folder)
        runs = {trial.job.folder.as_posix(): trial.job.depends_on for trial in plan.trials}
        write_versioned(root / GRID_FILE, _FORMAT, _VERSION, {"runs": _noted(root) | runs})
        yield


def keep_best(root: Path, run: Path) -> None:
    """A copy, so that it can be moved, and outlives the rest."""
    with whole_folder(root / BEST_FOLDER, RUN_FILE, overwrite=True) as partial:
        shutil.copytree(run, partial, dirs_exist_ok=True)


def _noted(root: Path) -> dict[str, Values]:
    path = root / GRID_FILE
    return read_versioned(path, _FORMAT, _VERSION)["runs"] if path.exists() else {}


def _changes(before: Values, now: Values) -> list[str]:
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    words = (
        f"other {content}"
        if (content := name.removeprefix("pretraining ")) in _CONTENTS
        else f"{name} {before.get(name, 'unset')} (not {now.get(name, 'unset')})"
        for name in changed
    )
    return list(dict.fromkeys(words))
