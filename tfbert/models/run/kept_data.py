"""What a run has kept beside its model: its scores, its dev rows and its record set.

A model in memory can outlive all of these. It may have been unpickled, or trained in a temporary
folder. So each function here returns None for what is no longer there.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfbert.data.records.finding import find_records_of_run
from tfbert.data.records.row_files import get_texts, is_scored
from tfbert.io.json_and_toml import read_json
from tfbert.models.model import Model
from tfbert.models.run.description import is_stored_in
from tfbert.models.run.files import METRICS_FILE
from tfbert.models.run.results import has_outputs, read_outputs
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts

if TYPE_CHECKING:
    import pandas as pd

    from tfbert.data.records.record_set import RecordSet

_MAX_DEV_SAMPLE_ROWS = 2048


class DevSample(NamedTuple):
    """Some of a task's dev rows."""

    texts: Texts
    labels: np.ndarray


def has_lost_run_folder(model: Model) -> bool:
    """Returns whether the model is a run's, and that run's folder is gone or holds another run."""
    return model.run is not None and not is_stored_in(model.run, model.run.folder)


def read_run_metrics(model: Model) -> dict[str, Any] | None:
    """Reads the run's metrics.json, which has the scores by split, by task and by metric."""
    path = model.folder / METRICS_FILE
    if not _has_run_folder(model) or not path.is_file():
        return None
    return read_json(path)


def read_dev_outputs(model: Model, task: Task) -> "pd.DataFrame | None":
    """Reads the run's copy of a task's dev rows, with their labels and the model's outputs."""
    return _read_split_outputs(model, task, "dev")


def read_scored_rows(model: Model, task: Task, split: str) -> "pd.DataFrame | None":
    """Reads all rows of dev or test that the run's scores are of, with their texts and labels.

    Only the run's copy will do. Its record set still has the leaked rows that the run left out.
    """
    rows = _read_split_outputs(model, task, split)
    if rows is None:
        return None
    rows = rows[is_scored(rows)]
    return rows if len(rows) else None


def open_run_records(model: Model) -> "RecordSet | None":
    """Opens the record set that the run trained on, if it is still where it was."""
    if model.run is None:
        return None
    path = find_records_of_run(model.run.settings, model.run.fingerprints)
    if path is None:
        return None
    from tfbert.data.records.opening import open_record_set  # loads pandas

    return open_record_set(path, model.vocabulary)


def sample_dev_rows(model: Model, task: Task) -> DevSample | None:
    """Draws a fixed sample of a task's dev rows, from the run's copy or else from its records."""
    rows = read_dev_outputs(model, task)
    if rows is not None:
        labels = column_to_array(rows["label"])
    else:
        records = open_run_records(model)
        if records is None:
            return None
        labels = records.labels("dev", task)
        if not len(labels):
            return None
        rows = records.rows("dev", task)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    sample = np.sort(shuffled[:_MAX_DEV_SAMPLE_ROWS])
    return DevSample(get_texts(rows.iloc[sample]), labels[sample])


def _read_split_outputs(model: Model, task: Task, split: str) -> "pd.DataFrame | None":
    if not _has_run_folder(model) or not has_outputs(model.folder, task.name, split):
        return None
    return read_outputs(model.folder, task.name, split)


def _has_run_folder(model: Model) -> bool:
    return model.run is not None and not has_lost_run_folder(model)
