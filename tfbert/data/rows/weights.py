"""Reads the weights of --weight_column, and leaves out the rows whose weight is 0."""

import numpy as np
import pandas as pd

from tfbert.data.tables.table import Rows, Table
from tfbert.io.console import say
from tfbert.kinds.label_spelling import parse_number
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError, counted


def has_weights(table: Table, column: str) -> bool:
    """Tells whether the table has the column, with anything in it."""
    if not table.with_nested([column]).has(column):
        return False
    return any(_read_cells(table, column).values())


def drop_weightless_rows(table: Table, column: str) -> Table:
    """Returns the table without its rows of weight 0, and counts them. The rest keep their places.

    Nothing that reads the table afterwards meets those rows, so they decide no class and no split.
    """
    cells = _read_cells(table, column)
    places = [place for place, cell in cells.items() if parse_number(cell) == 0]
    if not places:
        return table
    if len(places) == len(cells):
        raise TfbertError(
            f"Every row of {table.path} has the weight 0 under {column!r}. Check --weight_column."
        )
    count = counted(len(places), "row")
    say(f"{table.path}: left out {count} with the weight 0 ({table.places(places)}).")
    dropped = set(places)

    def iterate_kept_rows() -> Rows:
        return ((place, row) for place, row in table.all_rows() if place not in dropped)

    return table.adapt(all_rows=iterate_kept_rows)


def read_weights(table: Table, rows: pd.DataFrame, column: str) -> np.ndarray:
    """Returns the weights of some surveyed rows. An error names the place of the first bad one."""
    cells = _read_cells(table, column)
    weights = []
    for place in rows["row"].tolist():
        weight = parse_number(cells[place])
        if weight is None or weight < 0:
            problem = _describe_bad_weight(cells[place], column)
            raise TfbertError(
                f"{table.place(place)}: {problem}. Give a positive number, or 0 to leave the row "
                "out."
            )
        weights.append(weight)
    return np.array(weights, np.float64)


def _read_cells(table: Table, column: str) -> dict[int, str]:
    cells = table.cells(column, "--weight_column")
    return {place: as_text(cell).strip() for place, cell in cells.items()}


def _describe_bad_weight(cell: str, column: str) -> str:
    if not cell:
        return f"the weight under {column!r} is missing"
    fault = "is not a finite number" if parse_number(cell) is None else "is negative"
    return f"the weight {cell[:40]!r} under {column!r} {fault}"
