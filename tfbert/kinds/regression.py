"""Regression: one number for each text or pair."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.base import Kind
from tfbert.kinds.label_spelling import format_missing_label_flag, parse_number
from tfbert.kinds.label_warnings import LocateRows
from tfbert.kinds.labels import LabelError
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.layout import Array
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task

if TYPE_CHECKING:
    import pandas as pd

_MAX_ROUNDING_ERROR = 0.1  # in float32, as a share of the labels' standard deviation
_MIN_ROWS_FOR_OUTLIERS = 20
_MAX_OUTLIER_SHARE = 0.1  # of the rows
_MIN_OUTLIER_GAP = 20  # an outlier is so many times as far from the median as any other label
_MISSING_LABEL_MARKS = (-1, -9, -99, -999, -9999)
_MAX_SCALE_POINTS = 3  # on a scale as short as -1, 0, 1, the negative value is a real label


class Regression(Kind):
    """Regression, trained with the squared error."""

    metrics = {"pearson": "Pearson r", "rmse": "RMSE"}
    objectives = ("pearson",)

    def accepts_label_names(self, task: Task, names: Sequence[str]) -> bool:
        return False

    def parse_labels(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        labels = list(map(parse_number, cells))
        if None in labels:
            raise LabelError(
                labels.index(None),
                "is not a plain number, which regression needs. Write it like 1234.5, or name it "
                "with --missing_label",
            )
        return np.array(labels, np.float64)

    def check_labels(self, task: Task, rows: "pd.DataFrame", where: LocateRows) -> list[str]:
        labels = np.array(rows["label_id"].tolist())
        _check_float32_suffices(task, labels)
        is_outlier = find_outliers(labels)
        if is_outlier.any():
            return [_describe_outliers(rows, labels, is_outlier, where)]
        return _warn_of_missing_label_mark(rows, labels, where)

    def assign_strata(self, labels: np.ndarray) -> np.ndarray:
        return labels > labels.mean()  # the two halves, so that train is never constant

    def group_rows_by_class(self, task: Task, labels: np.ndarray) -> Arrays:
        quarters = np.array_split(np.argsort(labels, kind="stable"), 4)
        return {"the lowest quarter": quarters[0], "the highest quarter": quarters[-1]}

    def build_head_config(self, task: Task, targets: np.ndarray) -> HeadConfig:
        center = float(targets.mean(dtype=np.float64))
        # A power of ten leaves the usual scales, such as 0 to 5, and their losses as they are.
        scale = 10.0 ** round(math.log10(targets.std(dtype=np.float64)))
        return HeadConfig(task.name, outputs=1, center=center, scale=scale)

    def match_outputs(self, earlier: Task, task: Task) -> dict[int, int]:
        return {0: 0}

    def compute_training_loss(
        self, head: HeadConfig, outputs: Array, targets: Array, ops: Any
    ) -> Array:
        return ops.square((outputs[:, 0] - targets) / head.scale)

    def tally(
        self, task: Task, labels: np.ndarray, predictions: np.ndarray
    ) -> "scipy.sparse.csr_array":
        """Returns 1, x, y and their three products, for the label x and the prediction y."""
        # Both are centred, or the squares of large labels would swamp their variance.
        center = labels.mean(dtype=np.float64)
        x = labels - center
        y = predictions - center
        return scipy.sparse.csr_array(
            np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1)
        )

    def compute_metrics(self, sums: np.ndarray) -> Arrays:
        means = sums / sums[:, :1]
        _, x, y, xx, yy, xy = means.T
        variances = np.stack([xx - x * x, yy - y * y])
        covariance = xy - x * y

        # A constant has no correlation. It counts as 0.
        both_vary = (variances > 1e-12 * np.stack([xx, yy])).all(axis=0)
        deviations_product = np.sqrt(np.where(both_vary, variances.prod(axis=0), 1))
        pearson = np.where(both_vary, np.clip(covariance / deviations_product, -1, 1), 0)

        mean_squared_error = np.maximum(xx + yy - 2 * xy, 0)
        return {"pearson": pearson, "rmse": np.sqrt(mean_squared_error)}

    def compute_losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        predictions = self.decide(task, outputs).astype(np.float64)
        return (predictions - labels) ** 2

    def normalize_metric(self, value: Any) -> Any:
        return (value + 1) / 2  # a correlation runs from -1 to 1


KIND = Regression()


def find_outliers(labels: np.ndarray) -> np.ndarray:
    """Marks a few labels that lie far beyond all the others, as a placeholder like 99999 does.

    A long tail, as prices have, is not marked: its values thin out, and leave no such gap.
    """
    distances = abs(labels - np.median(labels))
    max_outliers = max(int(_MAX_OUTLIER_SHARE * len(labels)), 1)
    furthest_first = np.sort(distances)[::-1][: max_outliers + 1]
    candidates = furthest_first[:-1]
    next_nearer = furthest_first[1:]
    is_beyond_gap = (candidates > _MIN_OUTLIER_GAP * next_nearer) & (next_nearer > 0)
    if len(labels) < _MIN_ROWS_FOR_OUTLIERS or not is_beyond_gap.any():
        return np.zeros(len(labels), bool)
    return distances >= candidates[is_beyond_gap].min()


def _check_float32_suffices(task: Task, labels: np.ndarray) -> None:
    with np.errstate(over="ignore"):
        rounding_error = abs(labels.astype(np.float32) - labels).max()
    tolerance = _MAX_ROUNDING_ERROR * labels.std()
    if np.isfinite(tolerance) and rounding_error <= tolerance:
        return
    raise TfbertError(
        f"The labels under {task.label!r} run from {labels.min():.15g} to "
        f"{labels.max():.15g}, and float32, in which a model computes, cannot tell them "
        "apart. Subtract a number near them from each, or give them in another unit."
    )


def _describe_outliers(
    rows: "pd.DataFrame", labels: np.ndarray, is_outlier: np.ndarray, where: LocateRows
) -> str:
    values = [f"{value:.15g}" for value in np.unique(labels[is_outlier])]
    outliers = rows[is_outlier]
    others = labels[~is_outlier]
    return (
        f"The labels run from {others.min():g} to {others.max():g}, except for "
        f"{listing(values, 5)} in {counted(len(outliers), 'row')} ({where(outliers)}). Such "
        "outliers dominate the loss. Correct them or, if they mean no label, add "
        f"{format_missing_label_flag(values[:5])}."
    )


def _warn_of_missing_label_mark(
    rows: "pd.DataFrame", labels: np.ndarray, where: LocateRows
) -> list[str]:
    """Returns a warning if the only negative label is a usual mark for no label, such as -99."""
    negative_values = np.unique(labels[labels < 0])
    if len(negative_values) != 1:
        return []
    value = negative_values[0]
    if value not in _MISSING_LABEL_MARKS or len(set(labels)) <= _MAX_SCALE_POINTS:
        return []
    marked_rows = rows[labels == value]
    mark = f"{value:g}"
    return [
        f"{mark} is the only negative label, in {counted(len(marked_rows), 'row')} "
        f"({where(marked_rows)}). If it means no label, add {format_missing_label_flag([mark])}."
    ]
