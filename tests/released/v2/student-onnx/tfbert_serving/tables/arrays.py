"""An array of any rank as a DataFrame's column, with a cell for each of its rows."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def as_column(array: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
    return array if array.ndim == 1 else list(array)


def as_array(column: "pd.Series") -> np.ndarray:
    cells = column.to_numpy()
    is_numeric = any(isinstance(cell, np.ndarray) and cell.dtype != object for cell in cells[:1])
    return np.stack(cells.tolist()) if is_numeric else cells


def objects(items: Iterable[object]) -> np.ndarray:
    """An array of one dimension, even of lists that happen to have one length."""
    return np.fromiter(items, object)
