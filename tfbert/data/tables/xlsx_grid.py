"""The rows and cells in the XML of one sheet, by their numbers."""

import string
from collections import Counter
from xml.etree.ElementTree import Element

from openpyxl.utils import column_index_from_string, get_column_letter

from tfbert.data.tables.xlsx_limits import escape_text, is_native
from tfbert.data.tables.xlsx_package import add_child, build_tag, find_all
from tfbert.runtime.cells import as_text


class SheetGrid:
    """A sheet's cells, for editing. Rows and columns count from 1."""

    def __init__(self, root: Element) -> None:
        self.root = root
        [self._data] = find_all(root, "sheetData")
        self._cell_tag = build_tag(root, "c")
        self._rows: dict[int, Element] = {}
        self.cells: dict[int, dict[int, Element]] = {}  # by row, and then by column
        number = 0
        for row in self._data:
            # A row or a cell without a reference follows the one before it.
            number = int(row.get("r", number + 1))
            self._rows[number] = row
            self.cells[number] = {}
            column = 0
            for cell in row:
                if cell.tag != self._cell_tag:
                    continue
                letters = cell.get("r", "").rstrip(string.digits)
                column = column_index_from_string(letters) if letters else column + 1
                self.cells[number][column] = cell

    def put(self, row: int, column: int, cell: Element) -> None:
        """Puts a cell at a position, in place of any that is there."""
        if row not in self._rows:
            self._rows[row] = Element(build_tag(self.root, "row"))
            self.cells[row] = {}
        self.cells[row][column] = cell

    def write(self, row: int, column: int, value: object, changes: Counter[str]) -> Element:
        """Puts a number, a truth value or a text into a new cell. A text is never a formula."""
        cell = Element(self._cell_tag)
        if isinstance(value, bool):
            cell.set("t", "b")
            add_child(cell, "v").text = str(int(value))
        elif isinstance(value, int | float) and is_native(value):
            add_child(cell, "v").text = str(value)
        elif as_text(value):
            cell.set("t", "inlineStr")
            text = add_child(add_child(cell, "is"), "t")
            text.set("xml:space", "preserve")
            text.text = escape_text(as_text(value), changes)
        self.put(row, column, cell)
        return cell

    def renumber(self, new_rows: dict[int, int]) -> None:
        """Gives rows other numbers. `new_rows` maps old numbers to new ones."""
        self._rows = {new_rows.get(number, number): row for number, row in self._rows.items()}
        self.cells = {new_rows.get(number, number): row for number, row in self.cells.items()}

    def store(self) -> None:
        """Puts the changed rows back into the XML."""
        numbers = sorted(self._rows)
        last_column = 1
        for number in numbers:
            row = self._rows[number]
            row.set("r", str(number))
            row.attrib.pop("spans", None)  # an optional hint of the row's width
            columns = sorted(self.cells[number])
            for column in columns:
                self.cells[number][column].set("r", f"{get_column_letter(column)}{number}")
            row[:] = [self.cells[number][column] for column in columns]
            if columns:
                last_column = max(last_column, columns[-1])
        self._data[:] = [self._rows[number] for number in numbers]
        for dimension in find_all(self.root, "dimension"):
            dimension.set("ref", f"A1:{get_column_letter(last_column)}{numbers[-1]}")
