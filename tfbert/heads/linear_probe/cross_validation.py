"""Cross-validation of a linear probe. It gives held-out outputs where dev is small or absent."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from tfbert.heads.linear_models import Linear, build_zero_layer, fit_softmax
from tfbert.heads.linear_probe.fitting import ProbeRows, fit_last_layer
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import compute_balancing_weights
from tfbert.runtime.arrays import array_to_column
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task

_FOLD_COUNT = 5


class Fitter(Protocol):
    """Fits a head's last layer to vectors, their labels and any weights of the rows."""

    def __call__(
        self, vectors: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
    ) -> Linear: ...


@dataclass(frozen=True)
class CrossValidation:
    """Some train rows, each with the output of a probe that was fitted to the other folds."""

    rows: pd.DataFrame  # as a record set gives them, with their texts
    labels: np.ndarray
    outputs: np.ndarray
    folds: np.ndarray

    def to_table(self) -> pd.DataFrame:
        """Returns the rows as a run stores them."""
        return self.rows.assign(
            leaked=False,
            label=array_to_column(self.labels),
            output=array_to_column(self.outputs),
            fold=self.folds,
        )


def make_fitter(
    task: Task,
    head: HeadConfig,
    *,
    balance: float = 0,
    start: Linear | None = None,
    free: np.ndarray | None = None,
) -> Fitter:
    """Returns the function that fits the head's last layer to labelled vectors.

    By default the layer is new. Given a `start`, only its `free` outputs change. `balance` is how
    far the classes are evened out.
    """
    free_outputs = np.arange(head.outputs) if free is None else free

    def fit(vectors: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Linear:
        first = build_zero_layer(vectors.shape[1], head.outputs) if start is None else start
        if balance:
            class_weights = compute_balancing_weights(labels, balance)
            weights = class_weights if weights is None else weights * class_weights
            return fit_softmax(vectors, labels, offsets=first, free=free_outputs, weights=weights)
        return fit_last_layer(task, head, ProbeRows(vectors, labels, weights), first, free_outputs)

    return fit


def assign_folds(
    task: Task, labels: np.ndarray, groups: np.ndarray, count: int = _FOLD_COUNT
) -> np.ndarray:
    """Returns each row's fold. Each class is dealt round the folds, and a group stays together."""
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    class_of_group = kind_of(task).get_class_ids(labels)[first_rows]
    dealing_order = np.lexsort((first_rows, class_of_group))
    fold_of_group = np.argsort(dealing_order) % count
    return fold_of_group[group_of_row]


def predict_out_of_fold(
    fit: Fitter, head: HeadConfig, rows: ProbeRows, folds: np.ndarray
) -> np.ndarray:
    """Returns each row's outputs from a layer that was fitted to the other folds."""
    outputs = np.zeros((len(rows.targets), head.outputs), np.float32)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        others = rows.select(~is_held_out)
        layer = fit(others.vectors, others.targets, others.weights)
        outputs[is_held_out] = head.center + head.scale * layer(rows.vectors[is_held_out])
    return outputs
