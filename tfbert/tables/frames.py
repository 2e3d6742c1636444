"""A pandas DataFrame as a table."""

from pathlib import Path

import pandas as pd

from tfbert.tables.cells import mended
from tfbert.tables.table import Rows, Table, warn_of_mended

FRAME = Path("DataFrame")  # stands for a file's name, in messages and manifests


def frame_table(frame: pd.DataFrame) -> Table:
    """As in a Parquet file, an index that has a name counts as a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    cells = (frame.reset_index(named) if named else frame).astype(object)
    cells = cells.where(cells.notna(), None)
    changed = {
        place: new
        for place, row in enumerate(cells.itertuples(False, None), 1)
        if (new := mended(row)) is not row
    }

    def rows() -> Rows:
        return ((n, changed.get(n, row)) for n, row in enumerate(cells.itertuples(False, None), 1))

    warn_of_mended(table := Table(FRAME, "row", list(map(str, cells.columns)), rows), [*changed])
    return table
