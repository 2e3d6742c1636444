"""Checks the `sample_weight` of an estimator's `fit`, and leaves out the rows of weight 0."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_consistent_length

from tfbert.io.console import say
from tfbert.runtime.errors import counted

WEIGHT_COLUMN = "sample_weight"  # in the table that an estimator makes for finetune


class FitRows(NamedTuple):
    """The rows that an estimator learns from."""

    texts: pd.DataFrame
    y: Any  # of the type that the caller gave
    weights: np.ndarray | None  # all positive


def select_weighted_rows(texts: pd.DataFrame, y: Any, sample_weight: Any) -> FitRows:
    """Returns the rows whose weight is not 0, so that the others add nothing to `classes_`."""
    if sample_weight is None or y is None:  # scikit-learn's own checks refuse a missing `y`
        return FitRows(texts, y, weights=None)
    check_consistent_length(texts, y)
    weights = _check_weights(sample_weight, row_count=len(texts))
    kept = np.flatnonzero(weights)
    if len(kept) == len(weights):
        return FitRows(texts, y, weights)
    if len(kept) == 0:
        raise ValueError("sample_weight is zero for every row. Give some a positive weight.")
    say(f"Left out {counted(len(weights) - len(kept), 'row')} with the weight 0.")
    kept_texts = texts.iloc[kept].reset_index(drop=True)
    return FitRows(kept_texts, _safe_indexing(y, kept), weights[kept])


def _check_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    """Returns a float for each row. As in scikit-learn, a single number serves all rows."""
    cells = np.asarray(sample_weight, object)
    if cells.ndim == 0:
        cells = np.full(row_count, cells)
    if cells.shape != (row_count,):
        raise ValueError(f"sample_weight has the shape {cells.shape}, but X has {row_count} rows.")
    weights = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float)
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        index = int(np.argmin(is_valid))
        raise ValueError(
            f"sample_weight[{index}] is {cells[index]!s:.40}. Give a positive, finite number, or 0 "
            "to leave the row out."
        )
    return weights
