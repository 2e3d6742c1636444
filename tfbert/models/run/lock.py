"""Taking a folder for a run: a new one, one to overwrite, or the same run's unfinished one."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from tfbert.io.locks import lock_output
from tfbert.io.output_folder import (
    STAGING_FOLDER,
    check_inputs_survive,
    check_output_folder,
    create_staging_folder,
    finish_replacing,
    is_being_replaced,
    is_tfbert_marker,
    replace_with_staged,
)
from tfbert.models.run.description import Run, RunFile, describe_run, read_run_file, save_run
from tfbert.models.run.files import RUN_FILE, RUN_FOLDER, is_finished
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.model_config import BertConfig
from tfbert.settings.base import NO_EFFECT_ON_RESULT
from tfbert.settings.model import ModelSettings

# These may differ when a run resumes. The model, the records and the teachers may have moved, and
# are compared by their fingerprints instead.
_UNCOMPARED_SETTINGS = frozenset(
    {"records", "max_seq_length", "minutes", "reasons", "teacher", "unlabelled_data"}
    | {field.name for field in fields(ModelSettings)}
    | set(NO_EFFECT_ON_RESULT)
)
_INPUT_FINGERPRINTS = ("records", "teachers_or_texts")


def find_unfinished_run(
    folder: str | Path | None, *, overwrite: bool, inputs: Iterable[object]
) -> RunFile | None:
    """Returns the description of any run to resume in the folder.

    A folder that the new run could not take is refused here, before any work is done.
    """
    if folder is None:
        return None
    folder = Path(folder)
    may_resume = not is_finished(folder) or is_being_replaced(folder)
    check_output_folder(folder, RUN_FILE, overwrite or may_resume)
    if overwrite:
        check_inputs_survive(folder, RUN_FOLDER, inputs)
        return None
    for place in (folder / STAGING_FOLDER, folder):
        if is_tfbert_marker(place / RUN_FILE):
            return read_run_file(place)
    return None


@contextmanager
def lock_run(run: Run, *, overwrite: bool, inputs: Iterable[Path]) -> Iterator[Run]:
    """Locks the run's folder, writes its description, and yields the run at the place to train.

    Any checkpoint at that place belongs to this very run. Overwriting never removes the `inputs`.
    """
    check_output_folder(run.folder, RUN_FILE, overwrite=True)
    run.folder.mkdir(parents=True, exist_ok=True)
    with lock_output(run.folder):
        finish_replacing(run.folder, RUN_FOLDER)
        run = _place_run(run, overwrite=overwrite, inputs=inputs)
        save_run(run)
        yield run


def _place_run(run: Run, *, overwrite: bool, inputs: Iterable[Path]) -> Run:
    folder = run.folder
    holds_run = is_tfbert_marker(folder / RUN_FILE)
    if overwrite and holds_run:  # the old run stays whole until the new one is saved
        check_inputs_survive(folder, RUN_FOLDER, inputs)
        return replace(run, folder=create_staging_folder(folder))

    staging = folder / STAGING_FOLDER
    if is_tfbert_marker(staging / RUN_FILE) and not _compare_with_stored(staging, run):
        return replace(run, folder=staging)

    if is_finished(folder) or not holds_run:
        check_output_folder(folder, RUN_FILE, overwrite=False)
        return run

    differences = _compare_with_stored(folder, run)
    if differences:
        raise TfbertError(
            f"{folder} holds an unfinished run with {listing(differences)}. To resume it, "
            "repeat its command. Otherwise choose another --output_dir, or add --overwrite."
        )
    # Any model that the run has saved stays usable until the run saves it again.
    stored = read_run_file(folder)
    run = replace(
        run, tasks=stored.tasks, checksums=stored.checksums, encoder_parts=stored.encoder_parts
    )
    if run.is_saved:  # only the report is missing, so the model is not this process's work
        run = replace(run, tfbert_version=stored.tfbert_version, provenance=stored.provenance)
    return run


def move_to_output_dir(run: Run) -> Run:
    """Lets a saved run replace the one that it overwrites, and returns it at its final place."""
    if run.folder != run.output_dir:
        replace_with_staged(run.output_dir, RUN_FOLDER)
    return replace(run, folder=run.output_dir)


def _compare_with_stored(folder: Path, run: Run) -> list[str]:
    return list_differences(asdict(read_run_file(folder)), describe_run(run))


def list_differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    """Returns phrases for what would make two described runs train different weights.

    Other records change the defaults, and other flags change the first weights. So only the
    differences nearest to the cause are named.
    """
    their_fingerprints = theirs["fingerprints"]
    our_fingerprints = ours["fingerprints"]
    changed_fingerprints = {
        name: f"other {name.replace('_', ' ')}"
        for name in their_fingerprints | our_fingerprints
        if their_fingerprints.get(name) != our_fingerprints.get(name)
    }
    for name in _INPUT_FINGERPRINTS:
        if name in changed_fingerprints:
            return [changed_fingerprints[name]]

    changed_settings = _describe_changes(theirs["settings"], ours["settings"])
    changed_flags = [
        f"--{change}"
        for name, change in changed_settings.items()
        if name not in _UNCOMPARED_SETTINGS
    ]
    if changed_flags:
        return changed_flags

    changed_config = _describe_changes(_get_encoder_fields(theirs), _get_encoder_fields(ours))
    return [*changed_fingerprints.values(), *changed_config.values()]


def _get_encoder_fields(description: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the same values whether or not the description has been through JSON."""
    return vars(BertConfig.from_json(description["model"]["encoder"]))


def _describe_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: f"{name} {before[name]} (not {now[name]})"
        for name in now
        if name in before and before[name] != now[name]
    }
