"""Reads what calamine does not tell of an .ods file: merged cells, and each sheet's extent."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element

from tfbert.data.tables.xlsx_package import parse_xml


@dataclass(frozen=True)
class MergedRange:
    """Cells that are merged into one. Rows and columns count from 1."""

    first_row: int
    last_row: int
    first_column: int


@dataclass(frozen=True)
class OdsLayout:
    """The merged cells and the extent of one sheet."""

    merged: list[MergedRange]
    rows: range  # from the first that holds anything to the last
    columns: range


def read_ods_layouts(xml: bytes) -> dict[str, OdsLayout]:
    """Returns the layout of each sheet in the file's content.xml, by the sheet's name."""
    tables = parse_xml(xml).iter("table:table")
    return {table.get("table:name", ""): _read_layout(table) for table in tables}


def _read_layout(table: Element) -> OdsLayout:
    merged = []
    # The first and the last of each run of filled rows or columns, which the file stores once.
    rows: set[int] = set()
    columns: set[int] = set()
    number = 1
    for row in table.iter("table:table-row"):
        next_number = number + int(row.get("table:number-rows-repeated", 1))
        column = 1
        for cell in row:
            next_column = column + int(cell.get("table:number-columns-repeated", 1))
            if "office:value-type" in cell.attrib:
                rows.update((number, next_number - 1))
                columns.update((column, next_column - 1))
            height = int(cell.get("table:number-rows-spanned", 1))
            if height > 1:
                merged.append(MergedRange(number, number + height - 1, column))
            column = next_column
        number = next_number
    return OdsLayout(merged, rows=_to_range(rows), columns=_to_range(columns))


def _to_range(numbers: set[int]) -> range:
    return range(min(numbers), max(numbers) + 1) if numbers else range(0)
