"""A table that `review` wrote: how it is recognised, and where its labels are."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile

from tfbert.data.tables.csv_writer import remove_formula_guards
from tfbert.data.tables.header import find_columns
from tfbert.data.tables.table import ReviewColumns, Table
from tfbert.data.tables.tools import adapt_tool_export
from tfbert.io.console import say
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError

# Why `review` has put a row on top. The first two are no fair sample, and so are never scored.
TYPICAL = "typical"
UNCERTAIN = "uncertain"
RANDOM = "random"
DISPUTED = "disputed"
# A mark stands at the start of a cell or after a comma. Punctuation parts it from a person's note.
_MARK = re.compile(
    rf"""
    (?:^|(?<=,)) \s*
    ((?:was\ )? (?:{TYPICAL}|{UNCERTAIN}|{RANDOM}|{DISPUTED})) \s*
    (?: $ | [,;:./|] | [-\u2013\u2014]+(?!\w) | (?=[(\[]) )
    """,
    re.VERBOSE,
)
_COPY_SUFFIX = "_for_tfbert"

PLAIN_COLUMNS = ReviewColumns(suggestion="suggested_label", reason="reason")
# For a table that has a column of its own under one of those names.
PREFIXED_COLUMNS = ReviewColumns(suggestion="tfbert_suggested_label", reason="tfbert_reason")


@dataclass(frozen=True)
class _Evidence:
    """What the cells of `reason` and `suggested_label` show about who wrote them."""

    marks: set[str]  # all that stand in `reason`
    is_blank: bool  # no row has a reason
    is_mostly_marks: bool  # of the rows that have a reason
    starts_with_mark: bool  # the first row has one
    has_marks_on_top: bool  # all stand in the first rows, with no gap, as `review` puts them
    fills_only_top: bool  # the first rows have a reason, and the others have none
    has_foreign_suggestions: bool  # no suggestion is spelled like any label

    @property
    def has_earlier_round(self) -> bool:
        return any(mark.startswith("was ") for mark in self.marks)

    @property
    def has_distinctive_marks(self) -> bool:
        """Whether the marks are more than a word, such as "uncertain", that anyone might use.

        `review` never chooses rows to label without drawing some at random.
        """
        has_chosen_rows = bool(self.marks & {TYPICAL, UNCERTAIN})
        return self.has_earlier_round or (has_chosen_rows and RANDOM in self.marks)


def name_label_copy(label: str) -> str:
    """Names the column in which a person corrects labels that an adapter has worked out."""
    return f"{label}{_COPY_SUFFIX}"


def split_reason(cell: object) -> tuple[list[str], str]:
    """Splits a cell of the reason column into `review`'s marks, and any note of a person."""
    text = as_text(cell)
    marks = _MARK.findall(text)
    if not marks:
        return [], text if text.strip() else ""
    return marks, _MARK.sub("", text).strip().rstrip(",")


def recognize_review(table: Table, label: str) -> Table:
    """Notes whether `review` wrote a table and where its marks are, and unguards a CSV's cells.

    A person may have written over the marks, or deleted a column. A copy of the labels is proof by
    its name alone.
    """
    columns = None
    if table.has(PREFIXED_COLUMNS.reason):
        columns = PREFIXED_COLUMNS
    elif _may_hold_marks(table, label):
        columns = PLAIN_COLUMNS
    if columns is None and not _find_label_copies(table):
        return table
    if table.holds_only_text:
        table = remove_formula_guards(table)
    return replace(table, is_reviewed=True, review_columns=columns)


def owns_plain_columns(table: Table, label: str) -> bool:
    """Tells whether `review` surely wrote `suggested_label` and `reason`, and so may replace them.

    This asks for more than `recognize_review` does, because a mistake would cost the user's cells.
    """
    if _has_columns_after_label_copy(table):
        return True
    if table.review_columns != PLAIN_COLUMNS or not table.has(*PLAIN_COLUMNS):
        return False
    evidence = _gather_evidence(table, label)
    if evidence.has_foreign_suggestions:
        return False
    if evidence.has_earlier_round:
        return True
    is_one_round = evidence.has_distinctive_marks or evidence.marks == {DISPUTED}
    return is_one_round and evidence.has_marks_on_top


def _find_label_copies(table: Table) -> list[int]:
    names = (name.strip().casefold() for name in table.header)
    return [index for index, name in enumerate(names) if name.endswith(_COPY_SUFFIX)]


def _has_columns_after_label_copy(table: Table) -> bool:
    """Tells whether `review`'s two columns stand after a copy of the labels, as it puts them."""
    given = table.as_given()
    copies = _find_label_copies(given)
    indices = [index for name in PLAIN_COLUMNS for index in find_columns(given.header, name)]
    return bool(copies and indices) and min(indices) > min(copies)


def _may_hold_marks(table: Table, label: str) -> bool:
    """Tells whether the column `reason` is more likely `review`'s than the user's own."""
    if len(find_columns(table.header, PLAIN_COLUMNS.reason)) != 1:
        return False
    if _has_columns_after_label_copy(table):
        return True
    has_suggestions = table.has(PLAIN_COLUMNS.suggestion)
    if not has_suggestions and find_columns([label], PLAIN_COLUMNS.reason):
        return False
    evidence = _gather_evidence(table, label)
    if evidence.has_distinctive_marks:
        return True
    if not has_suggestions:
        return evidence.marks == {DISPUTED} and evidence.fills_only_top
    if evidence.has_foreign_suggestions:
        return False
    has_marks = evidence.starts_with_mark or evidence.is_mostly_marks
    return has_marks or evidence.is_blank or evidence.fills_only_top


def _gather_evidence(table: Table, label: str) -> _Evidence:
    reasons = [as_text(cell).strip() for cell in _read_cells(table, PLAIN_COLUMNS.reason)]
    marks_by_row = [_MARK.findall(reason) for reason in reasons if reason]
    filled_rows = len(marks_by_row)
    marked_rows = sum(1 for marks in marks_by_row if marks)
    top_rows = len(list(takewhile(bool, reasons)))
    # Where every row has a reason, there is no top to tell from the rest.
    has_top = top_rows < len(reasons) or marked_rows == len(reasons)
    return _Evidence(
        marks={mark for marks in marks_by_row for mark in marks},
        is_blank=filled_rows == 0,
        is_mostly_marks=marked_rows > 0 and 2 * marked_rows >= filled_rows,
        starts_with_mark=top_rows > 0 and bool(marks_by_row[0]),
        has_marks_on_top=has_top and not any(marks_by_row[top_rows:]),
        fills_only_top=0 < top_rows == filled_rows < len(reasons),
        has_foreign_suggestions=_has_foreign_suggestions(table, label),
    )


def _has_foreign_suggestions(table: Table, label: str) -> bool:
    if find_columns([label], PLAIN_COLUMNS.reason):
        return False
    suggestions = _collect_spellings(table, PLAIN_COLUMNS.suggestion)
    if not suggestions:
        return False
    labels = _collect_spellings(table, label)
    return bool(labels) and labels.isdisjoint(suggestions)


def _collect_spellings(table: Table, column: str) -> set[frozenset[str]]:
    """Returns the words of each distinct label, which are the same in any format of a list."""
    texts = {as_text(cell).casefold().removesuffix(".0") for cell in _read_cells(table, column)}
    spellings = {frozenset(re.findall(r"\w+", text)) for text in texts}
    return {words for words in spellings if words}


def _read_cells(table: Table, column: str) -> list[object]:
    """Returns the cells of the first column with this name, or none if there is no such column."""
    indices = find_columns(table.header, column)
    return [row[indices[0]] for _, row in table.rows()] if indices else []


def adapt_reviewed(table: Table, label: str) -> Table:
    """Reads the labels that a person has filled in, which no tool's adapter may settle again.

    An adapter still says which columns are the text and the label, and adds those that are missing.
    """
    asks_for_marks = table.review_columns == PLAIN_COLUMNS and label == PLAIN_COLUMNS.reason
    if asks_for_marks and table.has(f"input_{label}"):
        raise TfbertError(
            f"The column {label!r} of {table.path} says why review chose each row, and your own "
            f"labels were renamed. Give --label input_{label}."
        )
    added = _find_label_copies(table)
    for name in PLAIN_COLUMNS + PREFIXED_COLUMNS:
        added += find_columns(table.header, name)
    export = adapt_tool_export(table.without_columns(added), label)
    missing = [name for name in export.header if not table.has(name)]
    table = table.with_cells({name: export.cells(name, "review") for name in missing})
    table = replace(table, default_columns=export.default_columns)

    column = label if table.has(label) else table.default_columns.get("label", label)
    copy = name_label_copy(column)
    if not table.has(copy):
        return table
    say(f"{table.path}: reading the labels of {column!r} from {copy!r}.")
    labels = table.cells(copy, "review")
    indices = find_columns(table.header, column)
    name = table.header[indices[0]] if indices else column
    return table.without_columns(indices[1:]).with_cells({name: labels})
