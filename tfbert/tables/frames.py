"""A pandas DataFrame as a table."""

from pathlib import Path

import pandas as pd

from tfbert.errors import TfbertError
from tfbert.tables.cells import CellError, mended
from tfbert.tables.table import Rows, Table, warn_of_mended

FRAME = Path("DataFrame")  # stands for a file's name, in messages and manifests


def frame_table(frame: pd.DataFrame) -> Table:
    """As in a Parquet file, an index that has a name counts as a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    cells = frame.astype(object).to_numpy(copy=True)
    cells[pd.isna(cells)] = None
    changed = {}
    for place, row in enumerate(map(tuple, cells), 1):
        try:
            if (new := mended(row)) is not row:
                changed[place] = new
        except CellError as error:
            raise TfbertError(f"{FRAME}, row {place} {error}. Flatten it.") from None

    def rows() -> Rows:
        return ((n, changed.get(n, row)) for n, row in enumerate(map(tuple, cells), 1))

    table = Table(FRAME, "row", list(map(str, frame.columns.tolist())), rows)
    warn_of_mended(table, list(changed))
    return table
