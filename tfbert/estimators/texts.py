"""`X`, as scikit-learn hands it over."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from tfbert.tables.given import framed
from tfbert.tasks import TEXT_COLUMNS


class TextEstimator(BaseEstimator):
    """It reads a text for each row, or two."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False  # of numbers, as scikit-learn means it
        return tags

    def _texts(self, X: Any, reset: bool) -> pd.DataFrame:
        """Under the names that a task's columns have by default."""
        if isinstance(X, str | bytes):
            raise ValueError("X is one string. Give a list of them.")
        frame = framed(X, ())[0]
        names = list(frame.columns) if isinstance(X, pd.DataFrame) else None
        if reset:
            self._columns, self._width = names, frame.shape[1]
        elif names and self._columns and names != self._columns:
            raise ValueError(f"X has the columns {names}, but fit had {self._columns}.")
        if frame.shape[1] not in (1, 2):
            raise ValueError(
                f"X has {frame.shape[1]} columns. Give one of texts, or two for pairs."
            )
        cells = frame.to_numpy(object)
        if others := [cell for cell in cells[~pd.isna(cells)] if not isinstance(cell, str)]:
            raise ValueError(f"X holds {others[0]!r:.40}, which is no string. Give the raw texts.")
        if len(frame) and frame.shape[1] != self._width:
            raise ValueError(f"X has {frame.shape[1]} texts a row, but fit had {self._width}.")
        return pd.DataFrame(
            np.where(pd.isna(cells), "", cells), None, TEXT_COLUMNS[: frame.shape[1]]
        )
