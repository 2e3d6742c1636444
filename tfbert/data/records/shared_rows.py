"""Finds the tasks of a record set that label the same rows, and lines their records up.

Each task has records of its own, for the rows that have its label. Where tasks come from one table,
a row's records are all the same text, which the encoder need read only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow.parquet import ParquetFile

from tfbert.data.records.record_set import RecordSet
from tfbert.kinds import kind_of
from tfbert.runtime.layout import Features
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns

ABSENT = -1  # in place of a record's index, where a row lacks the task's label
_MIN_SHARED_SHARE = 0.5  # of the smaller task's train rows


@dataclass(frozen=True)
class SharedRows:
    """The rows of one split that have a label for any of some tasks."""

    records: RecordSet
    split: str
    indices: dict[str, np.ndarray]  # by task: the index of each row's record, or `ABSENT`

    def __len__(self) -> int:
        return len(next(iter(self.indices.values())))

    def read(self, rows: np.ndarray) -> Features:
        """Reads these rows' features, each from the first task that has the row."""
        parts = []
        positions = []
        is_unread = np.ones(len(rows), bool)
        for task, indices in self.indices.items():
            is_own = is_unread & (indices[rows] != ABSENT)
            if is_own.any():
                parts.append(self.records.splits[self.split][task].read(indices[rows[is_own]]))
                positions.append(np.flatnonzero(is_own))
                is_unread &= ~is_own
        if len(parts) == 1:
            return parts[0]
        joined = Features._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return joined.select(np.argsort(np.concatenate(positions)))

    def find_rows(self, task: str) -> np.ndarray:
        """Returns the row of each of a task's records, in the records' order."""
        indices = self.indices[task]
        rows = np.flatnonzero(indices != ABSENT)
        return rows[np.argsort(indices[rows])]


def group_by_table(records: RecordSet) -> list[list[Task]]:
    """Groups the tasks that label the same rows. Any other task is in a group of its own."""
    groups: list[list[Task]] = []
    for task in records.tasks:
        group = next((group for group in groups if _share_rows(records, group[0], task)), None)
        if group is None:
            groups.append([task])
        else:
            group.append(task)
    return groups


def align_rows(
    records: RecordSet, split: str, tasks: Sequence[Task], *, deduplicate: bool = False
) -> SharedRows:
    """Lines up the records of tasks that are in one group of `group_by_table`.

    With `deduplicate`, a task lacks the train rows that repeat an earlier one's text and label.
    """
    own_indices = {}
    for task in tasks:
        if split == "train":
            own_indices[task.name] = records.train_rows(task, deduplicate)
        else:
            own_indices[task.name] = np.arange(len(records.splits[split][task.name]))
    if len(tasks) == 1:
        return SharedRows(records, split, own_indices)

    keys = {
        task.name: _identify_rows(records, split, task)[own_indices[task.name]] for task in tasks
    }
    all_keys = pd.Index(pd.unique(np.concatenate(list(keys.values()))))
    indices = {}
    for name, own_keys in keys.items():
        indices[name] = np.full(len(all_keys), ABSENT)
        indices[name][all_keys.get_indexer(own_keys)] = own_indices[name]
    return SharedRows(records, split, indices)


def _share_rows(records: RecordSet, first: Task, second: Task) -> bool:
    if not (_can_share(records, first) and _can_share(records, second)):
        return False
    if (first.text, first.clean, first.symmetric) != (second.text, second.clean, second.symmetric):
        return False
    first_keys = _identify_rows(records, "train", first)
    second_keys = _identify_rows(records, "train", second)
    shared_count = np.isin(first_keys, second_keys).sum()
    return bool(shared_count >= _MIN_SHARED_SHARE * min(len(first_keys), len(second_keys)))


def _can_share(records: RecordSet, task: Task) -> bool:
    is_transfer_set = records.train(task).soft_labels is not None  # its texts are its own
    has_table_rows = records.has_manifest and records.has_labels(task) and not is_transfer_set
    return has_table_rows and records.masking is None and kind_of(task).is_sequence_level


def _identify_rows(records: RecordSet, split: str, task: Task) -> np.ndarray:
    """Returns a distinct hash for each record, which the same row has in every task."""
    path = records.locate_row_file(split, task)
    keys = _hash_row_file(path, records.fingerprint, column_count=len(task.text))
    return records.narrow_values(split, task, keys)


@lru_cache(maxsize=64)
def _hash_row_file(path: Path, fingerprint: str, column_count: int) -> np.ndarray:
    """Hashes each row's place and texts. The fingerprint keeps a rewritten file from the cache."""
    columns = ["row", *name_text_columns(column_count)]
    parts = [np.zeros(0, np.uint64)]
    for batch in ParquetFile(path).iter_batches(columns=columns):
        parts.append(pd.util.hash_pandas_object(batch.to_pandas(), index=False).to_numpy())
    hashes = pd.Series(np.concatenate(parts))
    # One line of a nested file can hold several examples of the same text.
    repeat_numbers = hashes.groupby(hashes).cumcount().to_numpy().astype(np.uint64)
    return hashes.to_numpy() + repeat_numbers
