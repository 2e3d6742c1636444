"""Excel workbooks: reading the one sheet that has the named columns, and writing one safely."""

import datetime
import io
import math
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd

from tfbert.data.tables.source import Source, check_unpacked, not_whole
from tfbert.data.tables.table import (
    HEADER_SEARCH_ROWS,
    Cells,
    MissingColumnsError,
    Table,
    empty_table,
    find_header,
    is_empty,
    print_title,
    refuse_second_header,
)
from tfbert.runtime.cells import as_text, plain
from tfbert.runtime.errors import TfbertError, listing
from tfbert.settings import TableOptions

EXCEL_SUFFIXES = (".xlsx", ".xlsm")
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # how both an old .xls and a locked workbook start

Sheet = list[list[Any]]

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_NUMBERS = 1_048_576, 16_384, 32_767, 10**15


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


def check_fits_a_sheet(rows: int, columns: int) -> None:
    if rows >= _SHEET_ROWS or columns > _SHEET_COLUMNS:
        raise TfbertError(
            f"{rows:,} rows and {columns:,} columns are too many for an Excel sheet. "
            "End --output_file in .csv, .parquet or .jsonl."
        )


def write_workbook(file: IO[bytes], header: Sequence[str], rows: Cells) -> Counter[str]:
    from openpyxl import Workbook  # slow to import
    from openpyxl.cell import WriteOnlyCell

    book, changes = Workbook(write_only=True), Counter[str]()
    sheet = book.create_sheet()

    def stored(cell: object) -> Any:
        if _is_native(value := plain(cell)):
            return value
        text, replaced = _NOT_IN_XML.subn("\ufffd", as_text(cell))
        changes["had control characters, which Excel cannot hold"] += replaced > 0
        is_cut = len(text) > _CELL_CHARACTERS
        changes[f"got cut to Excel's {_CELL_CHARACTERS:,} characters"] += is_cut
        result = WriteOnlyCell(sheet, text[:_CELL_CHARACTERS])
        result.data_type = "s"  # or a text that starts with = would be a formula
        return result

    try:
        for row in chain([header], rows):
            sheet.append(list(map(stored, row)))
    except BaseException:
        sheet.close()
        raise
    book.save(file)
    return +changes


def _is_native(value: object) -> bool:
    if isinstance(value, int | float):
        return math.isfinite(value) if isinstance(value, float) else abs(value) < _EXACT_NUMBERS
    is_date = isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None
    return value is None or is_date
