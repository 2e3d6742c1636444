"""Writing a table that is safe to open in a spreadsheet. A writer counts the cells it changes."""

import csv
import datetime
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import IO, Any

from tfbert.errors import TfbertError
from tfbert.tables.cells import as_text, plain

_FORMULA = re.compile(r"[=@\t\r]|[+-](?!(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$)")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_NUMBERS = 1_048_576, 16_384, 32_767, 10**15

Cells = Iterable[Sequence[object]]


def write_csv(file: IO[bytes], header: Sequence[str], rows: Cells, separator: str) -> Counter[str]:
    changes = Counter[str]()

    def safe(cell: object) -> str:
        text = as_text(cell)
        if isinstance(cell, str | bytes) and _FORMULA.match(text):
            changes["got a leading ', so that no spreadsheet runs a formula"] += 1
            return f"'{text}"
        return text

    lines = io.TextIOWrapper(file, "utf-8", newline="")
    csv.writer(lines, delimiter=separator).writerows(
        map(safe, row) for row in chain([header], rows)
    )
    lines.detach()
    return changes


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
        changes[f"got cut to Excel's {_CELL_CHARACTERS:,} characters"] += (
            len(text) > _CELL_CHARACTERS
        )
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
