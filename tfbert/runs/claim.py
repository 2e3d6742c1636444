"""Taking a folder for a run: a new one, or the same run's unfinished one."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError, listing
from tfbert.folders import (
    STAGING,
    check_inputs_stay,
    check_output_folder,
    finish_replacing,
    is_ours,
    is_replacing,
    new_staging,
    put_in_place,
)
from tfbert.outputs import locked
from tfbert.runs.folder import (
    RUN_FILE,
    RUN_FOLDER,
    Run,
    described,
    is_finished,
    read_description,
    save_run,
)
from tfbert.settings.common import NO_EFFECT_ON_RESULT, ModelSettings

# The model, the records and the teachers are compared by their contents.
_FREE_SETTINGS = {
    *NO_EFFECT_ON_RESULT,
    *(each.name for each in fields(ModelSettings)),
    *("records", "max_seq_length", "minutes", "teacher", "unlabelled_data"),
}


@contextmanager
def claimed(run: Run, overwrite: bool, inputs: Iterable[Path]) -> Iterator[Run]:
    """Holds the folder, and yields the run where it trains. A checkpoint there is its own."""
    folder = run.folder
    check_output_folder(folder, RUN_FILE, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        finish_replacing(folder, RUN_FOLDER)
        if overwrite and is_ours(folder / RUN_FILE):
            check_inputs_stay(folder, RUN_FOLDER, inputs)
            run = replace(run, folder=new_staging(folder))
        elif is_ours(folder / STAGING / RUN_FILE) and not _against(folder / STAGING, run):
            run = replace(run, folder=folder / STAGING)
        elif is_finished(folder) or not is_ours(folder / RUN_FILE):
            check_output_folder(folder, RUN_FILE, overwrite=False)
        elif found := _against(folder, run):
            raise TfbertError(
                f"{folder} holds an unfinished run with {listing(found)}. To resume it, "
                "repeat its command. Otherwise choose another --output_dir, or add --overwrite."
            )
        else:  # any weights that it has saved stay usable until it saves them again
            stored = read_description(folder)
            run = replace(run, tasks=stored.tasks, checksums=stored.checksums)
        save_run(run)
        yield run


def to_resume(
    folder: str | Path | None, overwrite: bool, inputs: Iterable[object]
) -> dict[str, Any] | None:
    """The settings of any unfinished run there. A folder in use is refused now, before any work."""
    if folder is None:
        return None
    folder = Path(folder)
    may_go_on = not is_finished(folder) or is_replacing(folder)
    check_output_folder(folder, RUN_FILE, overwrite or may_go_on)
    if overwrite:
        check_inputs_stay(folder, RUN_FOLDER, inputs)
        return None
    places = (each for each in (folder / STAGING, folder) if is_ours(each / RUN_FILE))
    return next((read_description(each).settings for each in places), None)


def in_its_place(run: Run) -> Run:
    """Once a run is whole, it replaces any that it was told to overwrite."""
    if run.folder != run.output_dir:
        put_in_place(run.output_dir, RUN_FOLDER)
    return replace(run, folder=run.output_dir)


def _against(folder: Path, run: Run) -> list[str]:
    return differences(asdict(read_description(folder)), described(run))


def differences(theirs: Mapping[str, Any], own: Mapping[str, Any]) -> list[str]:
    """What would make two described runs train different weights, in words."""
    settings = [
        f"--{name} {before} (not {now})"
        for name, before, now in _changed(theirs["settings"], own["settings"])
        if name not in _FREE_SETTINGS
    ]
    contents = [
        f"other {name.replace('_', ' ')}"
        for name in theirs["fingerprints"] | own["fingerprints"]
        if theirs["fingerprints"].get(name) != own["fingerprints"].get(name)
    ]
    config = [
        f"{name} {before} (not {now})"
        for name, before, now in _changed(theirs["model"]["encoder"], own["model"]["encoder"])
    ]
    # Other records change the defaults, and other flags the first weights. The cause is named.
    causes = [each for each in contents if each in ("other records", "other teachers or texts")]
    return causes[:1] or settings or contents + config


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(k, before[k], now[k]) for k in now if k in before and before[k] != now[k]]
