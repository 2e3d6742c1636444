"""The train rows whose labels the model disputes, even after it was trained on them."""

import numpy as np
import pandas as pd

from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.tables.arrays import as_column
from tfbert.tasks import Task

_LEAST_ROWS, _MOST_ROWS, _KEPT = 512, 20_000, 20
_SHARE_OF_TRAINED = 0.15  # which takes about a twentieth of the time of training


def checked_rows(examples_trained: float) -> int:
    return int(np.clip(_SHARE_OF_TRAINED * examples_trained, _LEAST_ROWS, _MOST_ROWS))


def suspects(
    records: RecordSet, task: Task, indices: np.ndarray, outputs: np.ndarray
) -> pd.DataFrame:
    """The worst of the train rows at `indices`, which have these outputs."""
    labels = records.splits["train"][task.name].labels[indices]
    doubts = kind_of(task).doubts(labels, outputs)
    worst = np.argsort(-doubts, kind="stable")[:_KEPT]
    rows = records.rows("train", task, indices[worst])
    rows = rows.assign(label=as_column(labels[worst]), output=as_column(outputs[worst]))
    rows.attrs["checked"] = len(indices)
    return rows
