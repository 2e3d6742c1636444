"""Reads the filled rows of each sheet of a workbook: .xlsx, .xlsm, .xls or .ods."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from xml.etree.ElementTree import Element
from xml.parsers.expat import ExpatError

import python_calamine as calamine

from tfbert.data.tables.ods import MergedRange, read_ods_layouts
from tfbert.data.tables.origins import ErrorValue
from tfbert.data.tables.source import Source, build_damage_error, check_unpacked_size
from tfbert.data.tables.xlsx_package import XlsxPackage, find_all, has_formulas, parse_xml
from tfbert.runtime.cells import repair_surrogates
from tfbert.runtime.errors import TfbertError, first_line

XLSX_SUFFIXES = (".xlsx", ".xlsm")
WORKBOOK_SUFFIXES = (*XLSX_SUFFIXES, ".xls", ".ods")

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # how both an old .xls and a locked workbook start
_COLUMN_OF_A_CELL = re.compile(rb' r="([A-Z]+)\d')
_ROW_OF_A_REFERENCE = re.compile(rb' r="[A-Z]*(\d+)"')
# calamine allocates 32 bytes for every cell between a sheet's corners, whether filled or not.
_ALWAYS_AFFORDABLE_CELLS = 2_000_000
# calamine takes a date before 1900, whose number is negative, for a time of day.
_NEGATIVE_NUMBER = re.compile(rb"[<:]v>\s*-")
# As a date, such a number would make calamine panic, and print Rust's backtrace.
_HUGE_NEGATIVE_NUMBER = re.compile(rb"[<:]v>\s*-(?:\d{8}|[\d.]+[eE]\+?\d)")
_DAYS_SINCE_YEAR_1 = 693_000  # at a spreadsheet's day 0, rounded down
# Two records of an .xls file (MS-XLS): XF up to its number format, and Date1904.
_XLS_CELL_FORMAT = re.compile(rb"(\xe0\x00[\x10\x14]\x00..)..", re.DOTALL)
_XLS_DATE_SYSTEM = re.compile(rb"\x22\x00\x02\x00([\x00\x01])\x00")
_DAMAGE_ERRORS = (
    calamine.CalamineError,
    zipfile.BadZipFile,
    ExpatError,
    ValueError,
    LookupError,
    OSError,
    SyntaxError,
)


class _HugeTimeError(Exception):
    """A cell of the sheet `args[0]` has the format of a time, and a number too large for one."""


@dataclass(frozen=True)
class Sheet:
    """The values of one sheet. Rows and columns count from 1, and an empty cell is None."""

    name: str
    columns: Sequence[int]  # those that hold anything
    rows: dict[int, list[Any]]  # those that hold anything, with a cell for each of `columns`
    merged: Sequence[MergedRange]


def read_sheets(source: Source) -> list[Sheet]:
    """Reads every sheet of a workbook. A formula gives the value that was saved with it."""
    source.check_fits_in_memory()
    with source.open() as file:
        content = file.read()
    is_xlsx = source.suffix in XLSX_SUFFIXES
    if is_xlsx and content.startswith(_COMPOUND_FILE):
        raise TfbertError(
            f"{source.path} is an old .xls workbook, or is locked with a password. "
            "End its name in .xls, or save it without a password."
        )
    try:
        is_zipped = zipfile.is_zipfile(io.BytesIO(content))
        if is_zipped:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                unpacked_size = sum(info.file_size for info in archive.infolist())
            check_unpacked_size(source.path, unpacked_size)
        if source.suffix == ".ods":
            return _read_ods_sheets(source, content)
        return _read_xlsx_sheets(content) if is_zipped else _read_xls_sheets(content)
    except _HugeTimeError as error:
        raise TfbertError(
            f"{source.path}: the sheet {error.args[0]!r} has a number that is formatted as a date "
            "or a time, and is too large for one. Format it as a number, or save the file as .xlsx."
        ) from error
    except _DAMAGE_ERRORS as error:
        if source.suffix == ".xls":
            raise TfbertError(
                f"{source.path} cannot be read as an Excel workbook ({first_line(error)}). Many "
                "programs give that name to CSV text or to a web page. If it is CSV, end its name "
                "in .csv. Otherwise open it in a spreadsheet, and save it as .xlsx."
            ) from error
        raise build_damage_error(source.path, error) from error


def count_unsaved_formulas(source: Source, sheet_name: str) -> int:
    """Counts the formulas of an .xlsx sheet that have no saved value, and so are read as empty."""
    with source.open() as file:
        package = XlsxPackage(file.read())
    xml = package.read(package.find_sheets()[sheet_name])
    if not has_formulas(xml):
        return 0
    count = 0
    for cell in find_all(parse_xml(xml), "c"):
        values = find_all(cell, "v")
        is_empty_text = bool(values) and cell.get("t") == "str"
        has_value = is_empty_text or any(value.text for value in values)
        if find_all(cell, "f") and not has_value:
            count += 1
    return count


def _read_xlsx_sheets(content: bytes) -> list[Sheet]:
    """Reads each sheet with calamine, or with the slower openpyxl where calamine would fail."""
    workbook = calamine.load_workbook(io.BytesIO(content))
    package = XlsxPackage(content)
    parts = package.find_sheets()
    sheets = []
    for name in workbook.sheet_names:
        xml = package.read(parts[name]) if name in parts else b""
        sheet = _try_calamine(workbook, name, xml)
        if sheet is None:
            sheet = _read_with_openpyxl(content, name, xml)
        sheets.append(sheet)
    return sheets


def _try_calamine(workbook: calamine.CalamineWorkbook, name: str, xml: bytes) -> Sheet | None:
    """Returns a sheet of an .xlsx file, or None if calamine cannot read it rightly."""
    if _has_far_cell(xml) or _HUGE_NEGATIVE_NUMBER.search(xml):
        return None
    try:
        sheet = _read_sheet(workbook, name, with_merged=True)
    except _HugeTimeError:
        return None
    may_have_early_dates = _NEGATIVE_NUMBER.search(xml) and _has_times_of_day(sheet)
    return None if may_have_early_dates else sheet


def _has_times_of_day(sheet: Sheet) -> bool:
    return any(datetime.time in map(type, row) for row in sheet.rows.values())


def _read_xls_sheets(content: bytes) -> list[Sheet]:
    workbook = calamine.load_workbook(io.BytesIO(content))
    sheets = [_read_sheet(workbook, name, with_merged=True) for name in workbook.sheet_names]
    for sheet in filter(_has_times_of_day, sheets):
        _restore_early_dates(sheet, content)
    return sheets


def _restore_early_dates(sheet: Sheet, content: bytes) -> None:
    """Puts the dates before 1900 back into a sheet of an .xls file.

    calamine gives a date's number only if the cell has no date format. So it reads the sheet
    again, from a copy in which every format is General.
    """
    unformatted = _XLS_CELL_FORMAT.sub(lambda record: record[1] + bytes(2), content)
    workbook = calamine.load_workbook(io.BytesIO(unformatted))
    numbers = _read_sheet(workbook, sheet.name, with_merged=False)
    date_system = _XLS_DATE_SYSTEM.search(content)
    is_1904 = date_system is not None and date_system[1] == b"\x01"
    day_zero = datetime.datetime(1904, 1, 1) if is_1904 else datetime.datetime(1899, 12, 30)
    for row_number, row in sheet.rows.items():
        for index, days in enumerate(numbers.rows[row_number]):
            is_negative = isinstance(days, int | float) and days < 0
            if is_negative and isinstance(row[index], datetime.time):
                row[index] = _add_days(day_zero, days)


def _add_days(day_zero: datetime.datetime, days: float) -> datetime.datetime | float:
    """Returns the date to the millisecond, or the number itself if no calendar reaches it."""
    try:
        return day_zero + datetime.timedelta(milliseconds=round(days * 86_400_000))
    except OverflowError:
        return days


def _read_sheet(workbook: calamine.CalamineWorkbook, name: str, with_merged: bool) -> Sheet:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=with_merged)
    if sheet.start is None:
        return Sheet(name, columns=[], rows={}, merged=[])
    rows_above, columns_before = sheet.start
    try:
        grid = sheet.to_python(preserve_errors=True, empty_as_none=True)
    except BaseException as error:
        is_panic = type(error).__name__ == "PanicException"  # Rust's, which cannot be imported
        if is_panic or isinstance(error, OverflowError):
            raise _HugeTimeError(name) from error
        raise
    width = len(grid[0])
    filled = [index for index in range(width) if any(row[index] is not None for row in grid)]
    rows = {}
    for number, row in enumerate(grid, rows_above + 1):
        if row.count(None) < len(row):
            rows[number] = [_convert_cell(row[index]) for index in filled]
    corners = sheet.merged_cell_ranges if with_merged else []
    merged = [MergedRange(top + 1, bottom + 1, left + 1) for (top, left), (bottom, _) in corners]
    columns = [columns_before + index + 1 for index in filled]
    return Sheet(name, columns=columns, rows=rows, merged=merged)


def _convert_cell(cell: Any) -> Any:
    """Gives whole numbers as integers, and every date as a datetime, so a column has one type."""
    cell_type = type(cell)
    if cell_type is float and cell.is_integer():
        return int(cell)
    if cell_type is datetime.date:
        return datetime.datetime(cell.year, cell.month, cell.day)
    if cell_type is calamine.CellError:
        return ErrorValue(cell.value)
    return cell


def _read_ods_sheets(source: Source, content: bytes) -> list[Sheet]:
    """Reads an .ods file, but checks its extent first, as calamine loads all sheets on opening."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        xml = archive.read("content.xml")
    layouts = read_ods_layouts(xml)
    for name, layout in layouts.items():
        if _is_sparse(len(layout.rows) * len(layout.columns), xml):
            raise TfbertError(
                f"{source.path}: the sheet {name!r} reaches to row {layout.rows[-1]:,} and column "
                f"{layout.columns[-1]:,}, and is nearly empty. Delete the cells that stand far "
                "from the others, or save it as .xlsx."
            )
    workbook = calamine.load_workbook(io.BytesIO(content))
    sheets = (_read_sheet(workbook, name, with_merged=False) for name in workbook.sheet_names)
    return [replace(sheet, merged=layouts[sheet.name].merged) for sheet in sheets]


def _is_sparse(cells: int, xml: bytes) -> bool:
    """Tells whether a huge sheet is nearly empty. A full one has far more bytes than cells."""
    return cells > max(_ALWAYS_AFFORDABLE_CELLS, len(xml))


def _has_far_cell(xml: bytes) -> bool:
    """Tells whether a cell of an .xlsx sheet spans a huge, nearly empty rectangle."""
    last_reference = _ROW_OF_A_REFERENCE.match(xml, max(xml.rfind(b' r="'), 0))
    if last_reference is None:
        return False
    width = max(map(_count_columns, set(_COLUMN_OF_A_CELL.findall(xml))), default=0)
    return _is_sparse(width * int(last_reference[1]), xml)


def _count_columns(letters: bytes) -> int:
    """Counts the columns up to one such as AB. openpyxl's function would cost its slow import."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _read_with_openpyxl(content: bytes, name: str, xml: bytes) -> Sheet:
    """Streams a sheet through openpyxl, which is slower, but holds only the cells that exist."""
    from openpyxl.utils import range_boundaries  # slow to import

    root = parse_xml(xml)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of impossible dates, and of features that it lacks
        cells = _stream_cells(content, name, numbers=_find_huge_numbers(root))
    columns = sorted({column for row in cells.values() for column in row})
    rows = {number: [row.get(column) for column in columns] for number, row in cells.items()}
    merged = []
    for element in find_all(root, "mergeCell"):
        left, top, _, bottom = range_boundaries(element.attrib["ref"])
        merged.append(MergedRange(top, bottom, left))
    return Sheet(name, columns=columns, rows=rows, merged=merged)


def _find_huge_numbers(root: Element) -> dict[str, float]:
    """Returns the numbers that may be too large for a date, by their cell, such as "C2"."""
    numbers = {}
    for cell in find_all(root, "c"):
        if cell.get("t", "n") != "n":
            continue
        for value in find_all(cell, "v"):
            number = float(value.text or 0)
            if abs(number) > _DAYS_SINCE_YEAR_1:
                numbers[cell.get("r", "")] = number
    return numbers


def _stream_cells(
    content: bytes, name: str, numbers: Mapping[str, float]
) -> dict[int, dict[int, Any]]:
    """Returns a sheet's filled cells, by row and then by column.

    openpyxl makes an error of a number that is too large for its date format. `numbers` has those.
    """
    from openpyxl import load_workbook  # slow to import
    from openpyxl.utils.escape import unescape

    sheet = load_workbook(io.BytesIO(content), read_only=True, data_only=True)[name]
    sheet.reset_dimensions()  # or every row is padded to the far cell's column
    cells: dict[int, dict[int, Any]] = {}
    for row in sheet.iter_rows():
        for cell in row:
            if cell.value is None:
                continue
            value = cell.value
            if cell.data_type == "e":
                value = numbers.get(cell.coordinate, ErrorValue(value))
            elif isinstance(value, str):
                value = repair_surrogates(unescape(value))
            cells.setdefault(cell.row, {})[cell.column] = _convert_cell(value)
    return cells
