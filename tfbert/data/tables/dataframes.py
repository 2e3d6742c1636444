"""Reads a pandas DataFrame as a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tfbert.data.tables.table import ColumnType, Rows, Table, warn_of_repaired_surrogates
from tfbert.runtime.cells import CellError, repair_surrogates
from tfbert.runtime.errors import TfbertError
from tfbert.settings.flags import DATAFRAME_NAME

if TYPE_CHECKING:
    import pandas as pd

_PATH = Path(DATAFRAME_NAME)
_NUMPY_KINDS_IN_ARROW = "biufM"  # booleans, integers, floats and datetimes


def read_dataframe(frame: "pd.DataFrame") -> Table:
    """Returns a table of the frame's cells, in which every missing value is None.

    As in a Parquet file, an index that has a name counts as a column.
    """
    import pandas as pd  # slow to import, and `predict` does without

    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    if index_names:
        frame = frame.reset_index(index_names)
    cells = frame.astype(object).to_numpy(copy=True)
    cells[pd.isna(cells)] = None
    repaired_rows = _repair_rows(cells)

    def rows() -> Rows:
        for place, row in enumerate(map(tuple, cells), 1):
            yield place, repaired_rows.get(place, row)

    def column_types() -> list[ColumnType]:
        return [_convert_dtype(dtype) for dtype in frame.dtypes]

    header = [str(name) for name in frame.columns.tolist()]
    table = Table(_PATH, unit="row", header=header, all_rows=rows, column_types=column_types)
    warn_of_repaired_surrogates(table, list(repaired_rows))
    return table


def _repair_rows(cells: np.ndarray) -> dict[int, tuple[object, ...]]:
    """Returns a repaired copy of each row that holds half of a surrogate pair, by its place."""
    repaired_rows = {}
    for place, row in enumerate(map(tuple, cells), 1):
        try:
            repaired = repair_surrogates(row)
        except CellError as error:
            raise TfbertError(f"{_PATH}, row {place} {error}. Flatten it.") from None
        if repaired is not row:
            repaired_rows[place] = repaired
    return repaired_rows


def _convert_dtype(dtype: Any) -> ColumnType:
    """Returns Arrow's type for a column of a DataFrame, or None if only its cells can tell."""
    import pandas as pd  # slow to import, and `predict` does without

    if isinstance(dtype, pd.ArrowDtype):
        return dtype.pyarrow_dtype
    if isinstance(dtype, pd.StringDtype):
        return pa.string()
    dtype = getattr(dtype, "numpy_dtype", dtype)  # a nullable number wraps a NumPy type
    if isinstance(dtype, np.dtype) and dtype.kind in _NUMPY_KINDS_IN_ARROW:
        return pa.from_numpy_dtype(dtype)
    return None
