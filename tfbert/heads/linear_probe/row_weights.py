"""Gives the rows that a linear probe is fitted to the weights of their records."""

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.sampling import shuffle_train_rows
from tfbert.heads.linear_probe.fitting import ProbeRows
from tfbert.runtime.task import Task


def add_train_weights(rows: ProbeRows, records: RecordSet, task: Task, seed: int) -> ProbeRows:
    """Returns the rows with their weights. They must be the first in `shuffle_train_rows`'s order.

    In tagging a row is a word, which has the weight of its record.
    """
    indices = shuffle_train_rows(records, task, seed)
    weights = records.train_weights(task, deduplicate=True)[indices]
    if task.kind == "tagging":
        word_counts = np.count_nonzero(records.train(task).labels > 0, axis=1)
        weights = np.repeat(weights, word_counts[indices])
    return rows._replace(weights=weights[: len(rows.targets)])
