"""One number for each text or pair."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfbert.kinds.base import Kind, Remedy
from tfbert.kinds.labels import LabelError, Where, as_number, missing_label_flag
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import HeadConfig, Task
from tfbert.runtime.decoding import Columns
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.features import Array

_MOST_ROUNDING = 0.1  # of the labels' standard deviation
_ROWS_FOR_OUTLIERS = 20
_MOST_OUTLIERS = 0.1  # of the rows
_OUTLIER_GAP = 20  # times as far from the median as any other label
_NO_LABEL_MARKS, _FEW_VALUES = (-1, -9, -99, -999, -9999), 3


class Regression(Kind):
    metrics = {"pearson": "Pearson r", "rmse": "RMSE"}
    objectives = ("pearson",)

    def takes_names(self, task: Task, names: Sequence[str]) -> bool:
        return False

    def parse(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        labels = list(map(as_number, cells))
        if None in labels:
            problem = "is not a plain number, which regression needs. Write it like 1234.5"
            raise LabelError(labels.index(None), f"{problem}, or name it with --missing_label")
        return np.array(labels, np.float64)

    def review(self, task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
        labels = np.array(rows["label_id"].tolist())
        with np.errstate(over="ignore"):
            lost = abs(labels.astype(np.float32) - labels).max()
        if not lost <= _MOST_ROUNDING * labels.std() < np.inf:
            raise TfbertError(
                f"The labels under {task.label!r} run from {labels.min():.15g} to "
                f"{labels.max():.15g}, and float32, in which a model computes, cannot tell them "
                "apart. Subtract a number near them from each, or give them in another unit."
            )
        is_outlier = find_outliers(labels)
        if is_outlier.any():
            return [_describe_outliers(rows, labels, is_outlier, where)]
        marks = np.unique(labels[labels < 0])
        if len(marks) != 1 or marks[0] not in _NO_LABEL_MARKS or len(set(labels)) <= _FEW_VALUES:
            return []
        marked, mark = rows[labels == marks[0]], f"{marks[0]:g}"
        return [
            f"{mark} is the only negative label, in {counted(len(marked), 'row')} "
            f"({where(marked)}). If it means no label, add {missing_label_flag([mark])}."
        ]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels > labels.mean()  # the two halves, so that train is never constant

    def class_rows(self, task: Task, labels: np.ndarray) -> Arrays:
        low, high = np.array_split(np.argsort(labels, kind="stable"), 4)[::3]
        return {"the lowest quarter": low, "the highest quarter": high}

    def head(self, task: Task, targets: np.ndarray) -> HeadConfig:
        # A power of ten leaves the usual scales, such as 0 to 5, and their losses as they are.
        scale = 10.0 ** round(math.log10(targets.std(dtype=np.float64)))
        return HeadConfig(task.name, 1, float(targets.mean(dtype=np.float64)), scale)

    def bounded(self, task: Task, train_labels: np.ndarray) -> Task:
        # Records hold float32. By way of its shortest spelling, 0.1 is 0.1 again.
        lowest = float(str(train_labels.min()))
        highest = float(str(train_labels.max()))
        return replace(task, label_range=(lowest, highest))

    def shared_outputs(self, earlier: Task, task: Task) -> dict[int, int]:
        return {0: 0}

    def training_loss(self, head: HeadConfig, outputs: Array, targets: Array, ops: Any) -> Array:
        return ops.square((outputs[:, 0] - targets) / head.scale)

    def tally(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
        # Centred, or the squares of large labels would swamp their variance.
        center = labels.mean(dtype=np.float64)
        x, y = labels - center, predictions - center
        return sparse.csr_array(np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1))

    def from_sums(self, sums: np.ndarray) -> Arrays:
        _, x, y, xx, yy, xy = (sums / sums[:, :1]).T
        variances = np.stack([xx - x * x, yy - y * y])
        # A constant has no correlation. It counts as 0.
        varies = (variances > 1e-12 * np.stack([xx, yy])).all(axis=0)
        spread = np.sqrt(np.where(varies, variances.prod(axis=0), 1))
        pearson = np.where(varies, np.clip((xy - x * y) / spread, -1, 1), 0)
        return {"pearson": pearson, "rmse": np.sqrt(np.maximum(xx + yy - 2 * xy, 0))}

    def losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return (self.decide(task, outputs).astype(np.float64) - labels) ** 2

    def normalized(self, value: Any) -> Any:
        return (value + 1) / 2

    def constant_baseline(self, labels: np.ndarray, count: int) -> Arrays:
        return {"Mean label": np.full(count, labels.mean(dtype=np.float64))}

    def remedy(self, task: Task, labels: Arrays, outputs: np.ndarray) -> Remedy | None:
        count = int(find_outliers(np.concatenate(list(labels.values()))).sum())
        if not count:
            return None
        reason = (
            f"the loss and the scores are dominated by {counted(count, 'outlier')} among the "
            "labels, which a warning names. Correct or remove those rows, and train again."
        )
        return Remedy(reason, {})

    def show(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        columns = {"true": labels, "predicted": self.decide(task, outputs)}
        return {name: [f"{value:.4g}" for value in values] for name, values in columns.items()}


KIND = Regression()


def find_outliers(labels: np.ndarray) -> np.ndarray:
    """Marks a few labels that lie far beyond all the others, as a placeholder like 99999 does.

    A long tail, as prices have, is not marked: its values thin out, and leave no such gap.
    """
    distances = abs(labels - np.median(labels))
    furthest_first = np.sort(distances)[::-1]
    most = max(int(_MOST_OUTLIERS * len(labels)), 1)
    candidates = furthest_first[: most + 1]
    is_before_gap = (candidates[:-1] > _OUTLIER_GAP * candidates[1:]) & (candidates[1:] > 0)
    if len(labels) < _ROWS_FOR_OUTLIERS or not is_before_gap.any():
        return np.zeros(len(labels), bool)
    return distances >= candidates[:-1][is_before_gap].min()


def _describe_outliers(
    rows: pd.DataFrame, labels: np.ndarray, is_outlier: np.ndarray, where: Where
) -> str:
    values = [f"{value:.15g}" for value in np.unique(labels[is_outlier])]
    outliers = rows[is_outlier]
    others = labels[~is_outlier]
    return (
        f"The labels run from {others.min():g} to {others.max():g}, except for "
        f"{listing(values, 5)} in {counted(len(outliers), 'row')} ({where(outliers)}). Such "
        "outliers dominate the loss. Correct them or, if they mean no label, add "
        f"{missing_label_flag(values[:5])}."
    )
