"""The run folder that a loaded model came from.

The model outlives it. By the time that it is evaluated or exported, the folder may be gone, may
hold another run, or may be out of reach of a relative path.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tfbert.io.console import warn
from tfbert.io.remote import localize_model
from tfbert.models.model import Model
from tfbert.models.run.description import Run, is_stored_in
from tfbert.models.run.kept_data import read_run_metrics
from tfbert.runtime.errors import TfbertError


def read_metrics(model: Model) -> dict[str, Any]:
    """Returns the run's metrics.json. A model that has none gets an empty dict."""
    try:
        return read_run_metrics(model) or {}
    except TfbertError as error:  # the model can predict all the same
        warn(str(error))
        return {}


def relocate_run(model: Model, absolute_folder: Path) -> Model:
    """Returns the model with a folder that holds its own run or, failing that, does not exist.

    `absolute_folder` is where the folder was when the model was loaded. A run at a URL is
    downloaded again, so this must be called within `local_copies`.
    """
    run = model.run
    if run is None:
        return model
    for place in (run.name, absolute_folder):
        folder = _find_same_run(run, place)
        if folder is not None:
            return replace(model, source=replace(run, folder=folder))
    if not run.folder.exists():
        return model
    # The hashes, scores and dev rows there are another model's, so no job may find them.
    former_folder = Path(f"{run.folder} (as it was when loaded)")
    return replace(model, source=replace(run, folder=former_folder))


def _find_same_run(run: Run, place: str | Path) -> Path | None:
    """Returns the local folder of a path or a URL, if it holds this very run."""
    try:
        folder = Path(localize_model(place, may_be_preset=False))
        return folder if is_stored_in(run, folder) else None
    except (TfbertError, OSError):
        return None
