"""What the kinds share in turning outputs into answers.

Each kind has a `decoding.py` with `answers` and `merge`. ONNX exports get a copy of those files and
of all that they import, so they may use no library but NumPy.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tfbert.tasks import Task

Columns = dict[str, Sequence[Any]]  # a table, by its headings
PROBABILITY_OF = "probability_"  # how the heading of a class's column starts


def class_values(task: Task) -> list[Any]:
    """The classes, as pandas would read them from a file."""
    return list(_values(task.classes))


@cache
def _values(classes: tuple[str, ...]) -> tuple[Any, ...]:
    are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes)
    return tuple(map(int if are_whole else str, classes))


def probability_columns(task: Task, chances: np.ndarray) -> Columns:
    columns = zip(task.classes, chances.T.tolist(), strict=True)
    return {PROBABILITY_OF + name: each for name, each in columns}


def chances_of(predictions: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Of each row's own answer, which with thresholds need not be the likeliest."""
    return chances[np.arange(len(predictions)), predictions]


def log_softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    shifted = logits - logits.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
