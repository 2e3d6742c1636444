"""Fits a head's last layer to frozen vectors, with the linear model that suits the task type."""

from typing import NamedTuple

import numpy as np

from tfbert.heads.linear_models import Linear, fit_ridge, fit_sigmoids, fit_softmax
from tfbert.kinds.multilabel import UNKNOWN
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task


class ProbeRows(NamedTuple):
    """What a linear probe is fitted to: a vector and a target in each row."""

    vectors: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None  # None counts all rows alike

    def select(self, rows: np.ndarray | slice) -> "ProbeRows":
        """Returns the rows that a mask, some indices or a slice picks."""
        weights = None if self.weights is None else self.weights[rows]
        return ProbeRows(self.vectors[rows], self.targets[rows], weights)


def can_probe(task: Task) -> bool:
    """Returns whether a linear probe can learn the task.

    It cannot answer questions: an encoder that is only pretrained does not match a passage to its
    question.
    """
    return task.kind != "span"


def select_probe_rows(task: Task, vectors: np.ndarray, targets: np.ndarray) -> ProbeRows:
    """Returns the rows to fit, from records' vectors and targets. In tagging, a row is a word."""
    if task.kind == "tagging":
        starts_word = targets > 0  # [records, positions]
        return ProbeRows(vectors[starts_word], targets[starts_word][:, None])
    if not can_probe(task):  # its records are read only to time the encoder
        return ProbeRows(vectors[:0, 0], targets[:0])
    return ProbeRows(vectors, targets)


def fit_last_layer(
    task: Task, head: HeadConfig, rows: ProbeRows, start: Linear, free: np.ndarray
) -> Linear:
    """Returns the head's last layer, fitted to the rows.

    A task with classes changes only the outputs whose indices are in `free`, and keeps the others
    from `start`. Any other task gets a new ridge regression.
    """
    vectors = rows.vectors
    targets = rows.targets
    weights = 1 if rows.weights is None else rows.weights
    if task.kind == "classification":
        return fit_softmax(vectors, targets, offsets=start, free=free, weights=weights)
    if task.kind == "tagging":
        tag_ids = targets[:, 0] - 1
        return fit_softmax(vectors, tag_ids, offsets=start, free=free, weights=weights)
    if task.kind == "multilabel":
        is_known = targets != UNKNOWN
        return fit_sigmoids(
            vectors,
            targets,
            offsets=start,
            free=free,
            center=head.center,
            is_known=is_known,
            weights=weights,
        )
    return fit_ridge(vectors, (targets - head.center) / head.scale, weights)
