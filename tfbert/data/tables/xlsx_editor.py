"""Adds columns to a copy of the user's own workbook.

Only the table's sheet is edited, in its XML. Loading and saving the workbook with openpyxl would
drop the stored value of every formula, and all shapes, slicers and threads of comments.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import IO
from xml.etree.ElementTree import Element

from openpyxl.utils import get_column_letter, range_boundaries

from tfbert.data.tables.origins import SheetOrigin
from tfbert.data.tables.xlsx_grid import SheetGrid
from tfbert.data.tables.xlsx_limits import check_fits_a_sheet, escape_text
from tfbert.data.tables.xlsx_moves import RowMoves, count_left_in_place, move_rows
from tfbert.data.tables.xlsx_package import XlsxPackage, add_child, find_all

_WITHOUT_MACROS = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml"


@dataclass(frozen=True)
class WorkbookLosses:
    """What an edited workbook could not keep as it was."""

    changed_cells: Counter[str]  # by what became of them
    left_in_place: Counter[str]  # what could not follow its row, by its noun
    has_lost_macros: bool


class WorkbookEditor:
    """A copy of the workbook that a table was read from."""

    def __init__(self, origin: SheetOrigin, header: Sequence[str]) -> None:
        with origin.source.open() as file:
            self._package = XlsxPackage(file.read())
        self._origin = origin
        self._header = dict(zip(origin.columns, header, strict=True))
        self._part = self._package.find_sheets()[origin.name]
        self._grid = SheetGrid(self._package.edit(self._part))
        self._changes = Counter[str]()
        self._left_in_place = Counter[str]()

    def move_rows(self, new_rows: dict[int, int]) -> None:
        """Moves rows, with all that refers to them. `new_rows` maps old numbers to new ones."""
        moves = RowMoves(self._origin.name, new_rows)
        if moves.new_rows:
            self._left_in_place += count_left_in_place(self._package, self._grid, moves)
            self._changes += move_rows(self._package, self._grid, moves)

    def rename_column(self, column: int, name: str) -> None:
        """Changes a column's heading, also in any Excel table that holds the column."""
        header_row = self._origin.header_row
        if self._header[column] == name:
            return
        self._write_heading(header_row, column, name, styled_as=column)
        for table in self._edit_excel_tables():
            left, top, right, _ = range_boundaries(table.attrib["ref"])
            if top == header_row and left <= column <= right:
                find_all(table, "tableColumn")[column - left].set("name", name)

    def add_columns(self, names: Sequence[str]) -> range:
        """Heads the first free columns after the table's named ones, and returns their numbers."""
        start = max(column for column, name in self._header.items() if name.strip()) + 1
        for column in sorted(self._find_used_columns()):
            if start <= column < start + len(names):
                start = column + 1
        columns = range(start, start + len(names))
        check_fits_a_sheet(rows=0, columns=columns.stop - 1)
        header_row = self._origin.header_row
        if names:
            for column, name in zip(columns, names, strict=True):
                self._write_heading(header_row, column, name, styled_as=start - 1)
            self._widen_filters(header_row, columns, names)
        return columns

    def write_cells(self, row: int, columns: Iterable[int], values: Iterable[object]) -> None:
        """Writes values into these columns of one row."""
        for column, value in zip(columns, values, strict=True):
            self._grid.write(row, column, value, self._changes)

    def save(self, file: IO[bytes], with_macros: bool) -> WorkbookLosses:
        """Writes the edited workbook, and returns what it has lost."""
        self._grid.store()
        macros = 0
        if self._origin.source.suffix == ".xlsm" and not with_macros:
            macros = self._package.remove_from_workbook("vbaProject")
            self._package.set_content_type(self._package.workbook, _WITHOUT_MACROS)
        self._package.save(file)
        return WorkbookLosses(self._changes, self._left_in_place, has_lost_macros=macros > 0)

    def _find_used_columns(self) -> set[int]:
        """Returns the columns with a value or a formula, or a merged cell below any title."""
        used = set(self._header)
        for cells in self._grid.cells.values():
            used.update(column for column, cell in cells.items() if len(cell))
        for merged in find_all(self._grid.root, "mergeCell"):
            left, _, right, bottom = range_boundaries(merged.attrib["ref"])
            if bottom >= self._origin.header_row:
                used.update(range(left, right + 1))
        return used

    def _write_heading(self, row: int, column: int, name: str, styled_as: int) -> None:
        styled_cell = self._grid.cells[row].get(styled_as)
        heading = self._grid.write(row, column, name, self._changes)
        if styled_cell is not None and "s" in styled_cell.attrib:  # the index of its style
            heading.set("s", styled_cell.attrib["s"])

    def _edit_excel_tables(self) -> list[Element]:
        return list(map(self._package.edit, self._package.find_related(self._part, "table")))

    def _widen_filters(self, header_row: int, columns: range, names: Sequence[str]) -> None:
        """Takes the new columns into the filter, or sorting by it would leave them behind."""

        def widen(element: Element) -> bool:
            """Widens a range that ends just before the new columns, and tells whether it did."""
            left, top, right, bottom = range_boundaries(element.attrib["ref"])
            is_beside = top == header_row and right == columns.start - 1
            if is_beside:
                last = get_column_letter(columns[-1])
                element.set("ref", f"{get_column_letter(left)}{top}:{last}{bottom}")
            return is_beside

        tables = self._edit_excel_tables()
        for parent in (self._grid.root, *tables):
            for auto_filter in find_all(parent, "autoFilter"):
                if "ref" in auto_filter.attrib:
                    widen(auto_filter)
        for table in tables:
            # A table that a query fills has a field of that query for each of its columns.
            if table.get("tableType", "worksheet") != "worksheet":
                for auto_filter in find_all(table, "autoFilter"):
                    auto_filter.set("ref", table.attrib["ref"])
            elif widen(table):
                [listed] = find_all(table, "tableColumns")
                last_id = max(int(column.attrib["id"]) for column in listed)
                for id_, name in enumerate(names, last_id + 1):
                    add_child(listed, "tableColumn", id=str(id_), name=escape_text(name, Counter()))
                listed.set("count", str(len(listed)))
