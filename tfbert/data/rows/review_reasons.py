"""Reads which rows of a table the `review` command has put on top, and why."""

import re
from collections.abc import Sequence

from tfbert.data.tables.reviewed import RANDOM, TYPICAL, UNCERTAIN
from tfbert.data.tables.table import Table
from tfbert.runtime.cells import as_text


def read_review_reasons(
    table: Table, among: Sequence[str] = (TYPICAL, UNCERTAIN, RANDOM)
) -> dict[int, str]:
    """Returns the reason of each row that has one of these reasons, by the row's place.

    A table that `review` did not write has none.
    """
    if table.review_columns is None:
        return {}
    pattern = re.compile("|".join(among))
    reasons = {}
    for place, cell in table.cells(table.review_columns.reason, "review").items():
        match = pattern.search(as_text(cell))
        if match:
            reasons[place] = match[0]
    return reasons
