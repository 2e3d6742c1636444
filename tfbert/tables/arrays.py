"""An array of any rank as a DataFrame's column, with a cell for each of its rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def as_column(array: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
    return array if array.ndim == 1 else list(array)


def as_array(column: pd.Series) -> np.ndarray:
    return np.stack(column.tolist()) if column.dtype == object else column.to_numpy()
