"""The base of all estimators, which checks that `X` is texts."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from tfbert.jobs.load.texts import build_text_frame
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.cells import to_python_value
from tfbert.runtime.texts import name_text_columns


class TextEstimator(BaseEstimator):
    """An estimator whose `X` has one text in each row, or several."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False  # of numbers, as scikit-learn means it
        return tags

    def _validate_texts(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Returns `X` as strings, under the names that a task's columns have by default.

        As in scikit-learn, `reset` remembers the columns, and later calls must have the same.
        """
        if isinstance(X, str | bytes):
            raise ValueError("X is one string. Give a list of them.")
        texts = build_text_frame(X)
        frame = texts.frame
        has_default_names = len(texts.text_columns) > 0
        names = None if has_default_names else list(frame.columns)
        column_count = frame.shape[1]

        if reset:
            self._column_names = names
            self._column_count = column_count
        elif names and self._column_names and names != self._column_names:
            raise ValueError(f"X has the columns {names}, but fit had {self._column_names}.")
        if column_count == 0:
            raise ValueError("X has no columns. Give one of texts, or several.")
        strings = _convert_to_strings(frame)
        if len(frame) > 0 and column_count != self._column_count:
            raise ValueError(f"X has {column_count} texts a row, but fit had {self._column_count}.")
        return pd.DataFrame(strings, columns=name_text_columns(column_count))


def _convert_to_strings(frame: pd.DataFrame) -> np.ndarray:
    """Returns the cells with "" for a missing one, and refuses any other that is no string."""
    values = map(to_python_value, frame.to_numpy(object).flat)
    cells = make_object_array(values).reshape(frame.shape)
    is_missing = pd.isna(cells)
    for cell in cells[~is_missing]:
        if not isinstance(cell, str):
            raise ValueError(f"X holds {cell!r:.40}, which is no string. Give the raw texts.")
    return np.where(is_missing, "", cells)
