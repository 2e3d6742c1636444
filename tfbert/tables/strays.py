"""Rows that would pass for examples, and are none: a second header, units, or a total."""

import re
from collections.abc import Iterator, Sequence

import pandas as pd

from tfbert.errors import TfbertError
from tfbert.labels import as_number
from tfbert.tables.cells import as_text
from tfbert.tables.table import Table

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?")


def refuse_strays(table: Table, rows: pd.DataFrame, column: str) -> None:
    """`rows` has the `row` and the `label` of each labelled row."""
    if stray := next(_strays(table, rows, column), None):
        row, what = stray
        raise TfbertError(
            f"{table.place(row['row'])}, with the label {row['label'][:60]!r}, looks like {what} "
            "and not like an example. Delete it, or name its label with --missing_label."
        )


def _strays(table: Table, rows: pd.DataFrame, column: str) -> Iterator[tuple[pd.Series, str]]:
    def cells(row: pd.Series) -> list[str]:
        # A pass over the file, so only for a row whose label is already suspect.
        place = int(row["row"])
        return _folded(next(found for at, found in table.rows() if at == place))

    counts = rows["label"].value_counts()
    words = [name for name in counts.index if as_number(name) is None]
    for name in (name for name in words if name.casefold() == column.strip().casefold()):
        if cells(row := rows[rows["label"] == name].iloc[0]) == _folded(table.header):
            yield row, "a second header"
    first, last = rows.iloc[0], rows.iloc[-1]
    is_alone = counts[first["label"]] == 1
    if table.options.columns and is_alone and first["label"].casefold() == column.casefold():
        yield first, "a header"
    if len(counts) > 2 and words == [first["label"]] and is_alone:
        yield first, "units or a note"
    if counts[last["label"]] == 1 and _TOTAL.fullmatch(next(filter(None, cells(last)))):
        yield last, "a total"


def _folded(cells: Sequence[object]) -> list[str]:
    return [as_text(cell).strip().casefold() for cell in cells]
