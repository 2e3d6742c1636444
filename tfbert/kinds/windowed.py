"""The base class of the task types that read a long text in overlapping windows."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbert.kinds.base import Kind
from tfbert.runtime.arrays import Arrays, make_object_array
from tfbert.runtime.decoder import Encoded
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import Tokenizer
from tfbert.runtime.window_decoder import WindowDecoder
from tfbert.runtime.windows import Windows

_FIRST_UNIQUE_ID = 1_000_000_000  # as in run_squad.py


class Windowed(WindowDecoder, Kind):
    """A task type whose example has a record for each window. Its labels are JSON objects."""

    has_windows = True

    @abstractmethod
    def build_window_targets(
        self, task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
    ) -> np.ndarray:
        """Returns a target for each of one example's windows."""

    def parse_labels(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        return make_object_array(map(json.loads, cells))

    def is_constant(self, labels: np.ndarray) -> bool:
        # Equal labels mean different things in different texts, so `check_labels` judges them.
        return False

    def build_targets(
        self, task: Task, tokenizer: Tokenizer, encoded: Encoded, labels: np.ndarray
    ) -> np.ndarray:
        targets = []
        for text, windows, label in zip(encoded.texts[0], encoded.windows, labels, strict=True):
            targets.append(self.build_window_targets(task, tokenizer, text, windows, label))
        return np.concatenate(targets)

    def build_extra_features(self, first: int, count: int) -> Arrays:
        return {"unique_ids": _FIRST_UNIQUE_ID + first + np.arange(count)}

    def compute_errors(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Returns one minus the mean of the metrics, with each example scored by itself."""
        tallies = self.tally(task, labels, predictions).toarray()
        scores = self.compute_metrics(tallies)
        return 1 - np.mean(list(scores.values()), axis=0)
