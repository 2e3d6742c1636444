"""Reads the table in a workbook: the one sheet that has the named columns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tfbert.data.tables.header import (
    HEADER_SEARCH_ROWS,
    MissingColumnsError,
    find_header,
    refuse_second_header,
    report_title,
)
from tfbert.data.tables.origins import ErrorValue, SheetOrigin
from tfbert.data.tables.sheets import Sheet, read_sheets
from tfbert.data.tables.source import Source
from tfbert.data.tables.table import Rows, Table, build_no_rows_error
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError, list_quoted
from tfbert.settings.table import TableOptions


def read_workbook(source: Source, names: Sequence[str], options: TableOptions) -> Table:
    """Reads the table of a workbook. Merged cells count in each of their rows."""
    path = source.path
    all_sheets = read_sheets(source)
    sheets = [sheet for sheet in all_sheets if not all(map(_is_blank, sheet.rows.values()))]
    if not sheets:
        raise build_no_rows_error(path)
    if options.columns:
        sheet = _fit_to_names(path, _take_only_sheet(path, sheets, "rows"), options.columns)
        header = list(options.columns)
        header_row = 0
    else:
        sheet, header_row = _find_header_row(path, sheets, names)
        header = list(map(as_text, sheet.rows[header_row]))

    first_row = header_row + 1
    body = {
        number: row
        for number, row in sheet.rows.items()
        if number >= first_row and not _is_empty_row(row)
    }
    _fill_merged_cells(sheet, body)
    last_row = max(body, default=0)

    def rows() -> Rows:
        return ((number, body.get(number, ())) for number in range(first_row, last_row + 1))

    origin = SheetOrigin(
        source=source,
        name=sheet.name,
        other_sheets=len(all_sheets) - 1,
        header_row=header_row,
        columns=sheet.columns,
    )
    return _clear_error_values(Table(path, unit="row", header=header, all_rows=rows, origin=origin))


def _find_header_row(path: Path, sheets: list[Sheet], names: Sequence[str]) -> tuple[Sheet, int]:
    """Returns the one sheet that has the names near its top, and the row in which they stand."""
    tops = {sheet.name: _read_top_rows(sheet) for sheet in sheets}
    header_indices = {}
    for sheet_name, top_rows in tops.items():
        index = find_header(top_rows, names)
        if index is not None:
            header_indices[sheet_name] = index
    with_names = [sheet for sheet in sheets if sheet.name in header_indices]
    if not with_names:
        raise MissingColumnsError(path, [row for top in tops.values() for row in top], names)
    sheet = _take_only_sheet(path, with_names, "the columns")
    index = header_indices[sheet.name]
    header_row = next(islice(sheet.rows, index, None))
    report_title(path, "row", header_place=header_row, rows_above=tops[sheet.name][:index])
    return sheet, header_row


def _read_top_rows(sheet: Sheet) -> list[list[str]]:
    return [list(map(as_text, row)) for row in islice(sheet.rows.values(), HEADER_SEARCH_ROWS)]


def _take_only_sheet(path: Path, sheets: list[Sheet], contents: str) -> Sheet:
    if len(sheets) > 1:
        names = list_quoted(sheet.name for sheet in sheets)
        raise TfbertError(f"{path} has {contents} on several sheets ({names}). Save one by itself.")
    return sheets[0]


def _fit_to_names(path: Path, sheet: Sheet, names: Sequence[str]) -> Sheet:
    """Checks --columns against a sheet. It names the columns from A on, the empty ones too."""
    width = sheet.columns[-1]
    if width != len(names):
        raise TfbertError(
            f"{path} has {width} columns, and --columns names {len(names)}. Name each."
        )
    first = next(row for row in sheet.rows.values() if not _is_blank(row))
    refuse_second_header(path, list(map(as_text, first)), names)
    columns = range(1, width + 1)
    rows = {}
    for number, row in sheet.rows.items():
        by_column = dict(zip(sheet.columns, row, strict=True))
        rows[number] = [by_column.get(column) for column in columns]
    return replace(sheet, columns=columns, rows=rows)


def _is_blank(row: Sequence[Any]) -> bool:
    return not any(as_text(cell).strip() for cell in row)


def _is_empty_row(row: Sequence[Any]) -> bool:
    """Tells whether a row is no example. In a table of one column, even spaces are a text."""
    return not as_text(row[0]) if len(row) == 1 else _is_blank(row)


def _fill_merged_cells(sheet: Sheet, body: dict[int, list[Any]]) -> None:
    """Copies a merged cell's value down to the other rows that it spans.

    A row that holds nothing else stays empty, or a record that is two rows high would count twice.
    """
    indices = {column: index for index, column in enumerate(sheet.columns)}
    for merged in sheet.merged:
        if merged.first_row not in body or merged.first_column not in indices:
            continue
        index = indices[merged.first_column]
        for number in range(merged.first_row + 1, merged.last_row + 1):
            if number in body:
                body[number][index] = body[merged.first_row][index]


def _clear_error_values(table: Table) -> Table:
    """Reads errors such as #N/A as empty cells."""
    if not any(ErrorValue in map(type, row) for _, row in table.rows()):
        return table

    def rows() -> Rows:
        for place, row in table.all_rows():
            yield place, [None if isinstance(cell, ErrorValue) else cell for cell in row]

    return table.adapt(all_rows=rows)
