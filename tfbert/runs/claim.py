"""Taking a folder for a run: a new one, or the same run's unfinished one."""

import shutil
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError, listing
from tfbert.files import check_output_folder
from tfbert.runs.folder import METRICS_FILE, RUN_FILE, Run, read_run, save_run
from tfbert.settings.common import ModelSettings

# These do not change what is trained. The model and the records are compared by their contents.
_FREE_SETTINGS = {
    *(each.name for each in fields(ModelSettings)),
    *("records", "max_seq_length", "save_checkpoints_steps", "eval_batch_size"),
}


def claim_folder(run: Run, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Leaves the folder ready to train in. A checkpoint that stays there belongs to this run."""
    folder = run.folder
    for path in inputs:
        if overwrite and path.exists() and path.resolve().is_relative_to(folder.resolve()):
            raise TfbertError(
                f"--overwrite would delete {path}, which this run reads. "
                "Choose another --output_dir."
            )
    if (folder / RUN_FILE).is_file() and not (folder / METRICS_FILE).exists() and not overwrite:
        if differences := _differences(read_run(folder), run):
            raise TfbertError(
                f"{folder} holds an unfinished run with {listing(differences)}. To resume it, "
                "repeat its command. Otherwise choose another --output_dir, or add --overwrite."
            )
        return
    check_output_folder(folder, RUN_FILE, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    # run.json stays until it is replaced, so the folder is known as a run's at every moment.
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name != RUN_FILE:
            entry.unlink()
    save_run(run)


def _differences(stored: Run, wanted: Run) -> list[str]:
    contents = [
        f"other {name.replace('_', ' ')}"
        for name, fingerprint in wanted.fingerprints.items()
        if stored.fingerprints.get(name) != fingerprint
    ]
    settings = [
        f"--{name} {before} (not {now})"
        for name, before, now in _changed(stored.settings, wanted.settings)
        if name not in _FREE_SETTINGS
    ]
    config = [
        f"{name} {before} (not {now})"
        for name, before, now in _changed(
            asdict(stored.model.encoder), asdict(wanted.model.encoder)
        )
    ]
    # Another seed or head gives other first weights, and the flag is the better thing to name.
    return settings or contents + config


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(k, before[k], now[k]) for k in now if k in before and before[k] != now[k]]
