"""Moves a sheet's rows, together with their formulas, links and comments."""

import copy
import re
from collections import Counter
from contextlib import suppress
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.utils import get_column_letter, range_boundaries

from tfbert.data.tables.xlsx_grid import SheetGrid
from tfbert.data.tables.xlsx_package import (
    XlsxPackage,
    build_tag,
    find_all,
    has_formulas,
    parse_xml,
)

# Such as B2, $B$2:C9 or 2:9. Whole columns and names have no row, and do not match.
_REFERENCE = re.compile(
    r"(\$?[A-Z]{1,3}\$?|\$?(?=\d+:))(\d+)(?:(:\$?[A-Z]{0,3}\$?)(\d+))?", re.IGNORECASE
)
# A comment's box is a shape in VML, which is often not well-formed XML. Its rows count from 0.
_COMMENT_BOX = re.compile(rb'<(\w+):ClientData ObjectType="Note">.*?</\1:ClientData>', re.DOTALL)
_ROW_OF_BOX = re.compile(rb"(?<=:Row>)\s*\d+")
_ANCHOR_OF_BOX = re.compile(rb"(?<=:Anchor>)\s*\d[\d\s,]*")

_BECAME_VALUE = "lost a formula that reads a range of the moved rows, and kept its value"
_READS_OTHER_ROWS = (
    "kept a formula that has no saved value, and whose range now holds other rows. "
    "Check what it gives"
)
_UNMERGED = "had been merged across rows, and got the value in each row"


class _TornRangeError(Exception):
    """The rows of a range are no longer neighbours, so no reference can name them."""


class RowMoves:
    """A permutation of some rows of the sheet `sheet`."""

    def __init__(self, sheet: str, new_rows: dict[int, int]) -> None:
        self.sheet = sheet
        self.new_rows = {old: new for old, new in new_rows.items() if old != new}
        self._first = min(self.new_rows, default=0)
        self._last = max(self.new_rows, default=0)

    def touches(self, first_row: int, last_row: int) -> bool:
        """Tells whether a range overlaps the span of the moving rows."""
        return first_row <= self._last and last_row >= self._first

    def tears(self, first_row: int, last_row: int) -> bool:
        """Tells whether a range holds some of the moving rows, but not all."""
        holds_all = first_row <= self._first and last_row >= self._last
        return self.touches(first_row, last_row) and not holds_all

    def follow_block(self, reference: str) -> str:
        """Follows a range whose content is in its first cell, so that any move within tears it."""
        _, first_row, _, last_row = range_boundaries(reference)
        if first_row < last_row and self.touches(first_row, last_row):
            raise _TornRangeError
        return self.follow(reference)

    def follow(self, reference: str) -> str:
        """Returns the reference to the same cells after the move."""
        match = _REFERENCE.fullmatch(reference)
        if match is None:
            return reference
        start, first_row, end, last_row = match.groups()
        if last_row in (None, first_row):
            row = self.new_rows.get(int(first_row), first_row)
            return f"{start}{row}{end}{row}" if end else f"{start}{row}"
        if self.tears(int(first_row), int(last_row)):
            raise _TornRangeError
        return reference

    def follow_formula(self, formula: str, own_sheet: str, keeps_torn: bool = False) -> str:
        """Rewrites the references of a formula that stands on `own_sheet`.

        With `keeps_torn`, a range that cannot follow its rows stays as it is written.
        """
        tokenizer = Tokenizer(f"={formula}")
        for token in tokenizer.items:
            if token.type == Token.OPERAND and token.subtype == Token.RANGE:
                sheet, mark, reference = token.value.rpartition("!")
                name = sheet.strip("'").replace("''", "'") or own_sheet
                if name.casefold() != self.sheet.casefold():
                    continue
                try:
                    token.value = f"{sheet}{mark}{self.follow(reference)}"
                except _TornRangeError:
                    if not keeps_torn:
                        raise
        return tokenizer.render().removeprefix("=")


def move_rows(package: XlsxPackage, grid: SheetGrid, moves: RowMoves) -> Counter[str]:
    """Moves the rows in `grid` and all that refers to them. Counts the cells that had to change."""
    changes = Counter[str]()
    sheets = package.find_sheets()
    is_calculated = _is_calculated(package)
    changes += _move_formulas(grid, moves.sheet, moves, is_calculated)
    # In XML and in a formula, a name may be escaped from its first quote on.
    mention = escape(re.split("['\"]", moves.sheet)[0]).encode()
    for name, part in sheets.items():
        if name != moves.sheet and _has_formulas_with(package.read(part), mention):
            other = SheetGrid(package.edit(part))
            changes += _move_formulas(other, name, moves, is_calculated)
    # Excel rebuilds this list of the cells with formulas, but refuses one that is out of date.
    package.remove_from_workbook("calcChain")
    _move_merged_cells(grid, moves, changes)
    _move_links(grid, moves)
    _move_comments(package, sheets[moves.sheet], moves)
    grid.renumber(moves.new_rows)
    return changes


def count_left_in_place(package: XlsxPackage, grid: SheetGrid, moves: RowMoves) -> Counter[str]:
    """Counts what belongs to a place among the moving rows, and stays there, as in Excel's sort."""
    counts = Counter[str]()
    rules = {"conditionalFormatting": "conditional format", "dataValidation": "validation rule"}
    for tag, noun in rules.items():
        for rule in find_all(grid.root, tag):
            ranges = map(range_boundaries, rule.get("sqref", "").split())
            # A range of whole columns has no top.
            if any(top and moves.tears(top, bottom) for _, top, _, bottom in ranges):
                counts[noun] += 1
    for part in package.find_related(package.find_sheets()[moves.sheet], "drawing"):
        for corner in find_all(parse_xml(package.read(part)), "from"):
            [row] = find_all(corner, "row")
            row_number = int(row.text or 0) + 1
            if row_number in moves.new_rows:
                counts["drawing"] += 1
    for name in find_all(parse_xml(package.read(package.workbook)), "definedName"):
        formula = name.text or ""
        try:
            names_moved_rows = moves.follow_formula(formula, own_sheet="") != formula
        except (_TornRangeError, TokenizerError):
            names_moved_rows = True
        if names_moved_rows:
            counts["named range"] += 1
    return counts


def _has_formulas_with(xml: bytes, mention: bytes) -> bool:
    return mention in xml and has_formulas(xml)


def _is_calculated(package: XlsxPackage) -> bool:
    """Tells a spreadsheet's file from a library's, which asks to be calculated when it opens."""
    settings = find_all(parse_xml(package.read(package.workbook)), "calcPr")
    return not any(element.get("fullCalcOnLoad") in ("1", "true") for element in settings)


def _has_saved_value(cell: Element, is_calculated: bool) -> bool:
    """Tells whether a formula's result is stored. openpyxl stores none, and XlsxWriter a 0."""
    value = "".join(element.text or "" for element in find_all(cell, "v"))
    is_placeholder = value == "0" and not is_calculated
    return bool(value) and not is_placeholder


def _move_formulas(
    grid: SheetGrid, own_sheet: str, moves: RowMoves, is_calculated: bool
) -> Counter[str]:
    """Makes one sheet's formulas follow the moved rows, and counts those that cannot."""
    changes = Counter[str]()
    formula_tag = build_tag(grid.root, "f")
    shared_formulas: dict[str | None, Translator] = {}
    for row, cells in grid.cells.items():
        for column, cell in cells.items():
            formulas = [child for child in cell if child.tag == formula_tag]
            if not formulas:
                continue
            formula = formulas[0]
            coordinate = f"{get_column_letter(column)}{row}"
            try:
                if formula.get("t") == "shared":
                    _unshare(formula, coordinate, shared_formulas)
                _follow_whole_formula(formula, own_sheet, moves)
            except (_TornRangeError, TokenizerError, TranslatorError, KeyError):
                if _has_saved_value(cell, is_calculated):
                    cell.remove(formula)
                    cell.attrib.pop("cm", None)  # which marks a formula that spills
                    changes[_BECAME_VALUE] += 1
                else:
                    _follow_torn_formula(formula, coordinate, own_sheet, moves)
                    changes[_READS_OTHER_ROWS] += 1
    return changes


def _follow_whole_formula(formula: Element, own_sheet: str, moves: RowMoves) -> None:
    """Rewrites all of a formula's references, or raises an error and changes none."""
    text = moves.follow_formula(formula.text or "", own_sheet)
    if "ref" in formula.attrib and own_sheet == moves.sheet:  # an array's cells
        formula.set("ref", moves.follow_block(formula.attrib["ref"]))
    formula.text = text


def _follow_torn_formula(
    formula: Element, coordinate: str, own_sheet: str, moves: RowMoves
) -> None:
    """Rewrites those of a formula's references that can follow their rows."""
    with suppress(TokenizerError):
        formula.text = moves.follow_formula(formula.text or "", own_sheet, keeps_torn=True)
    if "ref" in formula.attrib and own_sheet == moves.sheet:
        try:
            formula.set("ref", moves.follow_block(formula.attrib["ref"]))
        except _TornRangeError:  # an array has to start in its formula's cell
            formula.set("ref", moves.follow(coordinate))


def _unshare(
    formula: Element, coordinate: str, shared_formulas: dict[str | None, Translator]
) -> None:
    """Spells out a formula that Excel stores once for a run of cells, as the run will be torn."""
    if formula.text:
        shared_formulas[formula.get("si")] = Translator(f"={formula.text}", coordinate)
    else:
        translator = shared_formulas[formula.get("si")]
        formula.text = translator.translate_formula(coordinate).removeprefix("=")
    for attribute in ("t", "si", "ref"):
        formula.attrib.pop(attribute, None)


def _move_merged_cells(grid: SheetGrid, moves: RowMoves, changes: Counter[str]) -> None:
    for ranges in find_all(grid.root, "mergeCells"):
        kept = []
        for merged in ranges:
            left, top, _, bottom = range_boundaries(merged.attrib["ref"])
            try:
                merged.set("ref", moves.follow_block(merged.attrib["ref"]))
                kept.append(merged)
            except _TornRangeError:
                _copy_down(grid, column=left, first_row=top, last_row=bottom)
                changes[_UNMERGED] += 1
        ranges[:] = kept
        ranges.set("count", str(len(kept)))
        if not kept:  # Excel refuses an empty list
            grid.root.remove(ranges)


def _copy_down(grid: SheetGrid, column: int, first_row: int, last_row: int) -> None:
    """Copies a merged cell to each of its rows that holds anything else, as the reader does."""
    cell = grid.cells.get(first_row, {}).get(column)
    if cell is None:
        return
    for row in range(first_row + 1, last_row + 1):
        if any(len(other) for other in grid.cells.get(row, {}).values()):
            grid.put(row, column, copy.deepcopy(cell))


def _move_links(grid: SheetGrid, moves: RowMoves) -> None:
    for links in find_all(grid.root, "hyperlinks"):
        moved = []
        for link in links:
            try:
                references = [moves.follow(link.attrib["ref"])]
            except _TornRangeError:
                references = list(map(moves.follow, _split_by_row(link.attrib["ref"])))
            attributes = dict(link.attrib)
            # A link without an id leads to a place in this workbook.
            is_internal = not any(name.endswith(":id") for name in attributes)
            if is_internal and "location" in attributes:
                with suppress(_TornRangeError, TokenizerError):
                    location = link.attrib["location"]
                    attributes["location"] = moves.follow_formula(location, own_sheet="")
            moved += [Element(link.tag, attributes, ref=reference) for reference in references]
        links[:] = moved


def _split_by_row(reference: str) -> list[str]:
    left, top, right, bottom = range_boundaries(reference)
    first = get_column_letter(left)
    last = get_column_letter(right)
    if first == last:
        return [f"{first}{row}" for row in range(top, bottom + 1)]
    return [f"{first}{row}:{last}{row}" for row in range(top, bottom + 1)]


def _move_comments(package: XlsxPackage, sheet_part: str, moves: RowMoves) -> None:
    for type_, tag in {"comments": "comment", "threadedComment": "threadedComment"}.items():
        for part in package.find_related(sheet_part, type_):
            for comment in find_all(package.edit(part), tag):
                if "ref" in comment.attrib:
                    comment.set("ref", moves.follow(comment.attrib["ref"]))
    for part in package.find_related(sheet_part, "vmlDrawing"):
        boxes = _COMMENT_BOX.sub(lambda box: _move_box(box[0], moves), package.read(part))
        package.replace(part, boxes)


def _move_box(box: bytes, moves: RowMoves) -> bytes:
    row = _ROW_OF_BOX.search(box)
    if row is None:
        return box
    old_row = int(row[0]) + 1
    distance = moves.new_rows.get(old_row, old_row) - old_row

    def move_anchor(anchor: re.Match[bytes]) -> bytes:
        # For two corners: a column, its offset, a row and its offset.
        numbers = [int(digits) for digits in re.findall(rb"\d+", anchor[0])]
        numbers[2::4] = [max(0, number + distance) for number in numbers[2::4]]
        return ", ".join(map(str, numbers)).encode()

    box = _ROW_OF_BOX.sub(str(old_row + distance - 1).encode(), box)
    return _ANCHOR_OF_BOX.sub(move_anchor, box)
