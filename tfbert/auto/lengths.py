"""Chooses the sequence length. When time is short, it cuts the texts before it drops examples."""

from dataclasses import replace

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts
from tfbert.kinds import kind_of
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.truncation import compute_full_lengths
from tfbert.training.workload import Workload, measure_workload, sample_evenly

_LENGTHS = (48, 64, 96, 128, 192, 256)
_MIN_TOKEN_RATIO = 1.1  # between two lengths, for new records to be worth writing

# More rows gain more than longer rows do, until there are this many.
_ENOUGH_ROWS = 2048
_ENOUGH_ROWS_PER_CLASS = 128
_PASSES = 3  # over each train and dev row


class LengthOptions:
    """The lengths that may be chosen, and how many tokens the rows have at each."""

    def __init__(self, records: RecordSet, *, is_open: bool) -> None:
        """Unless the length `is_open`, the only option is the records' own."""
        workload = measure_workload(records)
        self._own_length = records.layout.max_seq_length
        self.workloads = {self._own_length: workload}  # by length
        has_windows = any(kind_of(task).has_windows for task in records.tasks)
        if is_open and not has_windows:
            self.workloads |= _estimate_workloads(records, workload)

        classes = max(len(kind_of(task).get_output_names(task)) for task in records.tasks)
        self._enough_rows = max(_ENOUGH_ROWS, _ENOUGH_ROWS_PER_CLASS * classes)

    def choose(self, affordable_tokens: float, max_length: int) -> int:
        """Returns the longest length at which enough rows can be read, or else the shortest.

        The records keep their own length if the other would hardly change their tokens.
        """
        max_length = max(max_length, self._own_length)
        needed_tokens = {
            length: self._count_needed_tokens(workload)
            for length, workload in self.workloads.items()
            if length <= max_length
        }
        affordable = [
            length for length, tokens in needed_tokens.items() if tokens <= affordable_tokens
        ]
        best = max(affordable, default=min(needed_tokens))
        fewer, more = sorted((needed_tokens[best], needed_tokens[self._own_length]))
        return best if more > _MIN_TOKEN_RATIO * fewer else self._own_length

    def _count_needed_tokens(self, workload: Workload) -> float:
        train_tokens = workload.count_tokens("train", self._enough_rows)
        dev_tokens = workload.count_tokens("dev")
        return _PASSES * (train_tokens + dev_tokens) + workload.count_tokens("test")


def _estimate_workloads(records: RecordSet, workload: Workload) -> dict[int, Workload]:
    """Estimates the workload at each length that has room for the tasks' columns."""
    full_lengths = {task.name: _sample_full_lengths(records, task) for task in records.tasks}
    columns = max(len(task.text) for task in records.tasks)
    long_columns = min(columns, 2 + (columns - 2) / 4)  # one after the second is mostly short
    min_length = _LENGTHS[0] * long_columns

    workloads = {}
    for length in _LENGTHS:
        if length >= min_length:
            row_tokens = {
                task: float(np.minimum(sample, length).mean())
                for task, sample in full_lengths.items()
            }
            workloads[length] = replace(workload, row_tokens=row_tokens)
    return workloads


def _sample_full_lengths(records: RecordSet, task: Task) -> np.ndarray:
    """Returns the lengths of some train rows before truncation."""
    rows = records.rows("train", task, sample_evenly(len(records.train(task))))
    tokenizer = build_tokenizer(records.vocabulary, task.clean)
    tokens = [tokenizer(column) for column in get_texts(rows)]
    return compute_full_lengths(tokens, records.layout)
