"""The Parquet files that hold a record set's rows beside its TFRecords, and their columns.

Each split has one file. Its columns are `row` (the place in the user's file), the texts, `label`
and `group` (a number that duplicates share). Some also have `block` and `chosen`. With
--weight_column there is `weight` and, where a row may be several records, their number `windows`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfbert.io.migrations import UNKNOWN_UNIT
from tfbert.runtime.decoder import Columns
from tfbert.runtime.texts import Texts, name_text_columns

if TYPE_CHECKING:
    import pandas as pd

_UNIT_KEY = "unit"  # pandas reads and writes a Parquet file's metadata as `attrs`


def name_row_file(split: str) -> str:
    """Returns the name of a split's file, within the folder of its task."""
    return f"{split}.parquet"


def get_texts(rows: "pd.DataFrame") -> list[list[str]]:
    """Returns a list of strings for each text column of stored rows."""
    possible_names = name_text_columns(len(rows.columns))
    return [rows[name].tolist() for name in possible_names if name in rows]


def key_by_column(texts: Texts) -> dict[str, Sequence[str]]:
    """Returns columns of texts under the names that stored rows have for them."""
    return dict(zip(name_text_columns(len(texts)), texts, strict=True))


def get_blocks(rows: "pd.DataFrame") -> np.ndarray:
    """Returns a number for each row, which it shares with those that it is not independent of.

    Those are its duplicates or, with --group_column, the rest of its group.
    """
    return rows["block" if "block" in rows else "group"].to_numpy()


def is_scored(rows: "pd.DataFrame") -> np.ndarray:
    """Marks all stored rows but those that `review` chose, which are harder than the rest."""
    if "chosen" in rows:
        return ~rows["chosen"].to_numpy()
    return np.ones(len(rows), bool)


def drop_duplicates(rows: "pd.DataFrame") -> "pd.DataFrame":
    """Keeps the first row of each text's duplicates or, with --group_column, of each group."""
    import pandas as pd  # slow to import, and `predict` does without

    is_repeat = pd.Index(get_blocks(rows)).duplicated()
    return rows[~is_repeat]


def with_stored_unit(rows: "pd.DataFrame", unit: str) -> "pd.DataFrame":
    """Returns the rows as a table for a run to store, with their unit in its Parquet metadata.

    The unit is what the numbers in the column `row` count, such as "line".
    """
    table = rows.copy(deep=False)
    table.attrs = rows.attrs | {_UNIT_KEY: unit}
    return table


def get_stored_unit(table: "pd.DataFrame") -> str:
    """Returns the unit from the metadata of a run's table. Early releases stored none."""
    return table.attrs.get(_UNIT_KEY, UNKNOWN_UNIT)


def build_place_column(rows: "pd.DataFrame", unit: str) -> Columns:
    """Returns the rows' places in the user's file, as a column for a report's table.

    Its heading says what the numbers count, such as lines, since a text may take several of those.
    """
    heading = unit.rpartition(" at ")[2]  # "the sentence at line" is too long for one
    return {heading: [str(place) for place in rows["row"]]}
