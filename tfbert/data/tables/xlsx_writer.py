"""Writes a table as a new Excel workbook, in which no text is ever a formula.

openpyxl makes the empty workbook and its styles. The sheet's XML is written here, since an object
for each cell would take many times as long as predicting the row.
"""

import datetime
import html
import io
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from tempfile import NamedTemporaryFile
from typing import IO

from openpyxl import Workbook
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import to_excel
from openpyxl.xml.constants import SHEET_MAIN_NS

from tfbert.data.tables.column_chunks import (
    ColumnChunks,
    ColumnRun,
    format_floats,
    iter_rows,
    split_into_runs,
)
from tfbert.data.tables.origins import ErrorValue
from tfbert.data.tables.xlsx_limits import escape_text, is_native
from tfbert.runtime.cells import as_text, to_python_value

_SHEET_START = (
    '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
    f'<worksheet xmlns="{SHEET_MAIN_NS}"><sheetData>'
)
_SHEET_END = "</sheetData></worksheet>"
# A value of each type that needs a number format. A datetime is also a date, so it comes first.
_TIME_EXAMPLES = (
    datetime.datetime(2000, 1, 1),
    datetime.date(2000, 1, 1),
    datetime.time(),
    datetime.timedelta(),
)
_FASTEST_COMPRESSION = 1


def write_workbook(file: IO[bytes], header: Sequence[str], chunks: ColumnChunks) -> Counter[str]:
    """Writes one sheet, and counts the cells that Excel cannot hold, by what became of them."""
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.append(_TIME_EXAMPLES)
    formatter = _RowFormatter({type(cell.value): cell.style_id for cell in sheet[1]})
    template = io.BytesIO()
    book.save(template)

    # The archive must know a part's size beforehand, to use ZIP64 only where that is needed.
    with NamedTemporaryFile("w", encoding="utf-8", newline="") as sheet_file:
        sheet_file.write(_SHEET_START)
        sheet_file.writelines(formatter.format_rows(chain([[[name] for name in header]], chunks)))
        sheet_file.write(_SHEET_END)
        sheet_file.flush()
        with (
            zipfile.ZipFile(template) as parts,
            zipfile.ZipFile(
                file, "w", zipfile.ZIP_DEFLATED, compresslevel=_FASTEST_COMPRESSION
            ) as archive,
        ):
            for part in parts.namelist():
                if f"/{part}" == sheet.path:
                    archive.write(sheet_file.name, part)
                else:
                    archive.writestr(part, parts.read(part))
    return formatter.changes


class _RowFormatter:
    """Turns rows into a sheet's XML, and counts the cells that it has to change."""

    def __init__(self, time_styles: dict[type, int]) -> None:
        self._time_styles = time_styles
        self.changes = Counter[str]()

    def format_rows(self, chunks: ColumnChunks) -> Iterator[str]:
        """Yields the element of each row."""
        number = 1
        for columns in chunks:
            parts = [self._format_run(run, first_row=number) for run in split_into_runs(columns)]
            for pieces in zip(*parts, strict=True):
                cells = "".join(pieces)
                yield f'<row r="{number}">{cells}</row>'
                number += 1

    def _format_run(self, run: ColumnRun, first_row: int) -> Iterator[str]:
        """Yields each row's cells in these columns."""
        letters = [get_column_letter(run.start + index + 1) for index in range(len(run.columns))]
        if run.are_floats:
            template = "".join(f'<c r="{letter}#"><v>%s</v></c>' for letter in letters)
            for number, line in enumerate(format_floats(run.columns, separator=","), first_row):
                yield template.replace("#", str(number)) % tuple(line.split(","))
            return
        for number, row in enumerate(iter_rows([run.columns]), first_row):
            cells = zip(letters, row, strict=True)
            yield "".join(self._format_cell(f"{letter}{number}", cell) for letter, cell in cells)

    def _format_cell(self, reference: str, cell: object) -> str:
        value = to_python_value(cell)
        if value is None:
            return ""
        if not is_native(value):
            return self._format_text(reference, cell)
        if isinstance(value, bool):
            return f'<c r="{reference}" t="b"><v>{int(value)}</v></c>'
        for time_type, style in self._time_styles.items():
            if isinstance(value, time_type):
                return f'<c r="{reference}" s="{style}"><v>{to_excel(value)}</v></c>'
        return f'<c r="{reference}"><v>{value}</v></c>'

    def _format_text(self, reference: str, cell: object) -> str:
        text = escape_text(as_text(cell), self.changes)
        if not text:
            return ""
        if isinstance(cell, ErrorValue) and text in ERROR_CODES:
            return f'<c r="{reference}" t="e"><v>{text}</v></c>'
        element = f'<t xml:space="preserve">{html.escape(text, quote=False)}</t>'
        return f'<c r="{reference}" t="inlineStr"><is>{element}</is></c>'
