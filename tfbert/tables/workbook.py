"""Excel workbooks: the one sheet that has the named columns."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tfbert.errors import TfbertError, listing
from tfbert.tables.columns import (
    HEADER_SEARCH_ROWS,
    MissingColumnsError,
    empty_table,
    find_header,
    is_empty,
    print_title,
    refuse_second_header,
)
from tfbert.tables.options import TableOptions
from tfbert.tables.source import Source, check_unpacked, not_whole
from tfbert.tables.table import Table

SUFFIXES = (".xlsx", ".xlsm")
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # how both an old .xls and a locked workbook start

Sheet = list[list[Any]]


def read_workbook(source: Source, names: Sequence[str], options: TableOptions) -> Table:
    path, sheets = source.path, _sheets(source)
    if options.columns:
        header, body, first = list(options.columns), _only(path, sheets, "rows"), 1
        if len(body[0]) != len(header):
            raise TfbertError(
                f"{path} has {len(body[0])} columns, and --columns names {len(header)}. Name each."
            )
        refuse_second_header(path, next(row for row in body if not is_empty(row)), header)
    else:
        tops = {name: rows[:HEADER_SEARCH_ROWS] for name, rows in sheets.items()}
        found = {n: sheets[n] for n, top in tops.items() if find_header(top, names) is not None}
        if not found:
            raise MissingColumnsError(path, [row for top in tops.values() for row in top], names)
        sheet = _only(path, found, "the columns")
        index = find_header(sheet, names) or 0
        print_title(path, "row", index + 1, sheet[:index])
        header, body, first = list(map(str, sheet[index])), sheet[index + 1 :], index + 2
    # In a table of one column, a cell of spaces is a text.
    rows = [() if row == [""] or (row[1:] and is_empty(row)) else row for row in body]
    return Table(path, "row", header, lambda: enumerate(rows, first))


def _only(path: Path, sheets: dict[str, Sheet], what: str) -> Sheet:
    if len(sheets) > 1:
        raise TfbertError(
            f"{path} has {what} on several sheets ({listing(sheets)}). Save one by itself."
        )
    return next(iter(sheets.values()))


def _sheets(source: Source) -> dict[str, Sheet]:
    """Those that hold anything."""
    source.check_fits_in_memory()
    with source.open() as file:
        data = file.read()
    if data.startswith(_COMPOUND_FILE):
        raise TfbertError(
            f"{source.path} is an old .xls workbook, or is locked with a password. "
            "Save it as .xlsx without a password, or as .csv."
        )
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as parts:
            check_unpacked(source.path, sum(each.file_size for each in parts.infolist()))
        frames = pd.read_excel(
            io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (ValueError, KeyError, OSError, SyntaxError, zipfile.BadZipFile) as error:
        raise not_whole(source.path, error) from error
    sheets = {name: frame.to_numpy().tolist() for name, frame in frames.items()}
    filled = {name: rows for name, rows in sheets.items() if not all(map(is_empty, rows))}
    if not filled:
        raise empty_table(source.path)
    return filled
