"""The filled rows of each sheet of a workbook: .xlsx, .xlsm, .xls or .ods."""

import datetime
import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from xml.parsers.expat import ExpatError

import python_calamine as calamine

from tfbert.data.tables.ods import MergedRange, read_ods_layouts
from tfbert.data.tables.origins import ErrorValue
from tfbert.data.tables.source import Source, check_unpacked, not_whole
from tfbert.data.tables.xlsx_package import XlsxPackage, find_all, parse_xml
from tfbert.runtime.cells import mended
from tfbert.runtime.errors import TfbertError, first_line

XLSX_SUFFIXES = (".xlsx", ".xlsm")
WORKBOOK_SUFFIXES = (*XLSX_SUFFIXES, ".xls", ".ods")

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # how both an old .xls and a locked workbook start
_COLUMN_OF_A_CELL = re.compile(rb' r="([A-Z]+)\d')
_ROW_OF_A_REFERENCE = re.compile(rb' r="[A-Z]*(\d+)"')
# calamine allocates 32 bytes for every cell between a sheet's corners, whether filled or not.
_ALWAYS_AFFORDABLE_CELLS = 2_000_000
_DAMAGE = (
    *(calamine.CalamineError, zipfile.BadZipFile, ExpatError),
    *(ValueError, LookupError, OSError, SyntaxError),
)


@dataclass(frozen=True)
class Sheet:
    """Rows and columns count from 1, and an empty cell is None."""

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
                check_unpacked(source.path, sum(each.file_size for each in archive.infolist()))
        if source.suffix == ".ods":
            return _read_ods_sheets(source, content)
        workbook = calamine.load_workbook(io.BytesIO(content))
        sparse = _find_sparse_sheets(content) if is_zipped else {}
        sheets = []
        for name in workbook.sheet_names:
            if name in sparse:
                sheets.append(_read_sparse_sheet(content, name, sparse[name]))
            else:
                sheets.append(_read_sheet(workbook, name, with_merged=True))
        return sheets
    except _DAMAGE as error:
        if source.suffix == ".xls":
            raise TfbertError(
                f"{source.path} cannot be read as an Excel workbook ({first_line(error)}). Many "
                "programs give that name to CSV text or to a web page. If it is CSV, end its name "
                "in .csv. Otherwise open it in a spreadsheet, and save it as .xlsx."
            ) from error
        raise not_whole(source.path, error) from error


def _read_sheet(workbook: calamine.CalamineWorkbook, name: str, with_merged: bool) -> Sheet:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=with_merged)
    if sheet.start is None:
        return Sheet(name, columns=[], rows={}, merged=[])
    rows_above, columns_before = sheet.start
    grid = sheet.to_python(preserve_errors=True, empty_as_none=True)
    filled = [n for n in range(len(grid[0])) if any(row[n] is not None for row in grid)]
    rows = {}
    for number, row in enumerate(grid, rows_above + 1):
        if row.count(None) < len(row):
            rows[number] = [_convert_cell(row[n]) for n in filled]
    corners = sheet.merged_cell_ranges if with_merged else []
    merged = [MergedRange(top + 1, bottom + 1, left + 1) for (top, left), (bottom, _) in corners]
    return Sheet(name, [columns_before + n + 1 for n in filled], rows, merged)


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
    """Refuses a far cell first, as calamine loads all sheets of an .ods file when it opens it."""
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
    """A filled cell takes many bytes, so a full sheet has far more bytes than cells."""
    return cells > max(_ALWAYS_AFFORDABLE_CELLS, len(xml))


def _find_sparse_sheets(content: bytes) -> dict[str, bytes]:
    """Returns the XML of each sheet in which a far cell spans a huge, nearly empty rectangle."""
    package = XlsxPackage(content)
    sparse = {}
    for name, part in package.find_sheets().items():
        xml = package.read(part)
        last_reference = _ROW_OF_A_REFERENCE.match(xml, max(xml.rfind(b' r="'), 0))
        if last_reference is None:
            continue
        width = max(map(_count_columns, set(_COLUMN_OF_A_CELL.findall(xml))), default=0)
        if _is_sparse(width * int(last_reference[1]), xml):
            sparse[name] = xml
    return sparse


def _count_columns(letters: bytes) -> int:
    """Counts the columns up to one such as AB. openpyxl's function would cost its slow import."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _read_sparse_sheet(content: bytes, name: str, xml: bytes) -> Sheet:
    """Streams a sheet through openpyxl, which is slower, but holds only the cells that exist."""
    from openpyxl import load_workbook  # slow to import
    from openpyxl.utils import range_boundaries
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
                value = ErrorValue(value)
            elif isinstance(value, str):
                value = mended(unescape(value))
            cells.setdefault(cell.row, {})[cell.column] = value
    columns = sorted({column for row in cells.values() for column in row})
    rows = {number: [row.get(column) for column in columns] for number, row in cells.items()}
    merged = []
    for each in find_all(parse_xml(xml), "mergeCell"):
        left, top, _, bottom = range_boundaries(each.attrib["ref"])
        merged.append(MergedRange(top, bottom, left))
    return Sheet(name, columns, rows, merged)
