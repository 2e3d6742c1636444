"""Writes CSV, in which no text can be run as a spreadsheet's formula."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import IO, Any

from tfbert.data.tables.table import Cells, Rows, Table
from tfbert.runtime.cells import as_text

# How a formula starts. A sign starts one too, unless the whole cell is a number.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$)")


def write_csv(
    file: IO[bytes], header: Sequence[str], rows: Cells, *, separator: str, encoding: str
) -> Counter[str]:
    """Writes the rows, and counts the texts that it guards against being run as formulas."""
    changes = Counter[str]()

    def guard(cell: object) -> object:
        if type(cell) is float and not math.isnan(cell):  # most cells are probabilities
            return cell
        text = as_text(cell)
        if isinstance(cell, str | bytes) and _FORMULA.match(text):
            changes["got a leading ', so that no spreadsheet runs a formula"] += 1
            return f"'{text}"
        return text

    text_file = io.TextIOWrapper(file, encoding, newline="")
    writer = csv.writer(text_file, delimiter=separator)
    writer.writerows(map(guard, row) for row in chain([header], rows))
    text_file.detach()  # or it would close the caller's file
    return changes


def remove_formula_guards(table: Table) -> Table:
    """Removes the ' that `write_csv` has put before each text that looks like a formula."""

    def unguard(cell: Any) -> str:
        is_guarded = cell and cell[0] == "'" and _FORMULA.match(cell, 1)
        return cell[1:] if is_guarded else cell

    def rows() -> Rows:
        for place, row in table.all_rows():
            yield place, [unguard(cell) for cell in row]

    return replace(table, header=[unguard(name) for name in table.header], all_rows=rows)
