"""Taking a folder for a run: a new one, or the same run's unfinished one."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError, listing
from tfbert.outputs import check_output_folder, empty, is_ours, locked
from tfbert.runs.folder import RUN_FILE, Run, described, is_finished, read_description, save_run
from tfbert.settings.common import NO_EFFECT_ON_RESULT, ModelSettings

# The model and the records are compared by their contents.
_FREE_SETTINGS = {
    *NO_EFFECT_ON_RESULT,
    *(each.name for each in fields(ModelSettings)),
    *("records", "max_seq_length"),
}


@contextmanager
def claimed(run: Run, overwrite: bool, inputs: Iterable[Path]) -> Iterator[None]:
    """Holds the folder, ready to train in. A checkpoint that stays there belongs to this run."""
    folder = run.folder
    for path in inputs:
        if overwrite and path.exists() and path.resolve().is_relative_to(folder.resolve()):
            raise TfbertError(
                f"--overwrite would delete {path}, which this run reads. "
                "Choose another --output_dir."
            )
    check_output_folder(folder, RUN_FILE, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if overwrite or is_finished(folder) or not is_ours(folder / RUN_FILE):
            check_output_folder(folder, RUN_FILE, overwrite)
            # run.json stays until it is replaced, so the folder is known as a run's throughout.
            empty(folder, keep=RUN_FILE)
        elif found := differences(read_description(folder), described(run)):
            raise TfbertError(
                f"{folder} holds an unfinished run with {listing(found)}. To resume it, "
                "repeat its command. Otherwise choose another --output_dir, or add --overwrite."
            )
        save_run(run)
        yield


def differences(theirs: Mapping[str, Any], own: Mapping[str, Any]) -> list[str]:
    """What would make two described runs train different weights, in words."""
    settings = [
        f"--{name} {before} (not {now})"
        for name, before, now in _changed(theirs["settings"], own["settings"])
        if name not in _FREE_SETTINGS
    ]
    contents = [
        f"other {name.replace('_', ' ')}"
        for name, _, _ in _changed(theirs["fingerprints"], own["fingerprints"])
    ]
    config = [
        f"{name} {before} (not {now})"
        for name, before, now in _changed(theirs["model"]["encoder"], own["model"]["encoder"])
    ]
    # Other records change the defaults, and other flags the first weights. The cause is named.
    return ["other records"] if "other records" in contents else settings or contents + config


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(k, before[k], now[k]) for k in now if k in before and before[k] != now[k]]
