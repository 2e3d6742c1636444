"""How many rows and tokens a record set has."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tfbert.kinds.tfidf import MOST_ROWS
from tfbert.records.record_set import RecordSet

_SAMPLE_ROWS, _LEAST_FIT_ROWS = 512, 1024
_OTHER_SECONDS, _BASELINE_TOKENS_A_SECOND = 22, 150_000


@dataclass(frozen=True)
class Workload:
    row_tokens: dict[str, float]  # the mean, by task
    rows: dict[str, dict[str, int]]  # by split, and then by task

    def tokens(self, split: str, most_rows: float = math.inf) -> float:
        return sum(min(n, most_rows) * self.row_tokens[t] for t, n in self.rows[split].items())

    def step_tokens(self, step_rows: Mapping[str, float]) -> float:
        return sum(count * self.row_tokens[task] for task, count in step_rows.items())

    @property
    def least_tokens(self) -> float:
        """What even a frozen encoder must read."""
        return self.tokens("train", _LEAST_FIT_ROWS) + self.tokens("dev") + self.tokens("test")

    @property
    def other_seconds(self) -> float:
        """Starting up, the baselines and the report."""
        return _OTHER_SECONDS + self.tokens("train", MOST_ROWS) / _BASELINE_TOKENS_A_SECOND


def workload(records: RecordSet) -> Workload:
    means = {}
    for task, train in records.splits["train"].items():
        sample = np.unique(np.linspace(0, len(train) - 1, _SAMPLE_ROWS).astype(int))
        means[task] = float(train.read(sample).input_mask.sum(axis=1).mean())
    rows = {s: {t: len(own) for t, own in tasks.items()} for s, tasks in records.splits.items()}
    return Workload(means, rows)
