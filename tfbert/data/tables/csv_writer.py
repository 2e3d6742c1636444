"""Writes CSV, in which no text can be run as a spreadsheet's formula."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from types import SimpleNamespace
from typing import IO, Any

from tfbert.data.tables.column_chunks import ColumnChunks, format_floats, split_into_runs
from tfbert.data.tables.table import Rows, Table
from tfbert.runtime.cells import as_text
from tfbert.runtime.decoder import Column, list_cells

# How a formula starts. A sign starts one too, unless the whole cell is a number.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$)")
_LINE_END = "\r\n"
_EMPTY_CELL = '""'  # as `csv` writes it where it is alone in its row


def write_csv(
    file: IO[bytes], header: Sequence[str], chunks: ColumnChunks, *, separator: str, encoding: str
) -> Counter[str]:
    """Writes the rows, and counts the texts that it guards against being run as formulas."""
    changes = Counter[str]()
    text_file = io.TextIOWrapper(file, encoding, newline="")
    for columns in chain([[[name] for name in header]], chunks):
        parts = []  # for each run of neighbouring columns, its piece of each line
        for run in split_into_runs(columns):
            if run.are_floats:
                parts.append(format_floats(run.columns, separator))
            else:
                parts.append(_format_cells(run.columns, separator, changes))
        for pieces in zip(*parts, strict=True):
            line = separator.join(pieces) or _EMPTY_CELL  # a blank line would be no row
            text_file.write(line + _LINE_END)
    text_file.detach()  # or it would close the caller's file
    return changes


def _format_cells(columns: Sequence[Column], separator: str, changes: Counter[str]) -> list[str]:
    """Returns a line without its ending for each row, and counts the guarded cells in `changes`."""

    def guard(cell: object) -> str:
        text = as_text(cell)
        if isinstance(cell, str | bytes) and _FORMULA.match(text):
            changes["got a leading ', so that no spreadsheet runs a formula"] += 1
            return f"'{text}"
        return text

    lines: list[str] = []
    # The writer quotes a cell that holds a character of its line ending, so it needs the real one.
    sink = SimpleNamespace(write=lines.append)
    writer = csv.writer(sink, delimiter=separator, lineterminator=_LINE_END)
    writer.writerows(zip(*(map(guard, list_cells(column)) for column in columns), strict=True))
    pieces = (line.removesuffix(_LINE_END) for line in lines)
    return ["" if piece == _EMPTY_CELL else piece for piece in pieces]


def remove_formula_guards(table: Table) -> Table:
    """Removes the ' that `write_csv` has put before each text that looks like a formula."""

    def unguard(cell: Any) -> str:
        is_guarded = cell and cell[0] == "'" and _FORMULA.match(cell, 1)
        return cell[1:] if is_guarded else cell

    def rows() -> Rows:
        for place, row in table.all_rows():
            yield place, [unguard(cell) for cell in row]

    return replace(table, header=[unguard(name) for name in table.header], all_rows=rows)
