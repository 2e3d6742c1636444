"""Reads the labels of a multi-label task from a table's cells: lists, or a mark for each class."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfbert.kinds.label_spelling import normalize_labels, parse_number
from tfbert.kinds.reading import LabelCell, LabelReader
from tfbert.runtime.cells import CellError, as_text, parse_label_list
from tfbert.runtime.task import Task
from tfbert.settings.table import SEPARATOR_WORDS

DEFAULT_SEPARATORS = "[,;|]"
_YES_WORDS = {"true", "yes", "y", "x"}
_NO_WORDS = {"false", "no", "n"}
_BLANK_WORDS = {"", "null", "nan", "#n/a", "<na>"}  # as programs write a missing value

_UNKNOWN_NOTE = (
    "a label is blank where other rows have a 0, so it is unknown, and is neither trained on nor "
    "scored there"
)


class RowLabels(NamedTuple):
    """The names of the classes that a row has, and of those that nobody has judged for it."""

    present: Sequence[str]
    unknown: Sequence[str] = ()


def decode_row_labels(cell: str) -> RowLabels:
    """Returns a row's labels from the JSON text of its `LabelCell`."""
    value = json.loads(cell)
    return RowLabels(**value) if isinstance(value, dict) else RowLabels(value)


def build_multilabel_reader(rows: Iterable[tuple[str, Any]]) -> LabelReader:
    """Returns the reader of a table's rows. The whole table shows what a blank mark means."""
    return partial(_read_labels, unknown_if_blank=_find_classes_unknown_if_blank(rows))


def is_mark(cell: Any) -> bool:
    """Tells whether a cell is a 0 or a 1, a word for either, or blank."""
    try:
        _read_mark("", cell)
    except CellError:
        return False
    return True


def _find_classes_unknown_if_blank(rows: Iterable[tuple[str, Any]]) -> set[str]:
    """Returns the classes for which a blank is unknown, because the table writes its zeros out.

    A sheet of "x or nothing" has some zeros too, to tell a text with none of the labels from one
    that is not labelled yet. Those fill their row, or always stand in the same column.
    """
    # The classes with a zero in a row that has a label, and in one that has blanks but no label.
    zero_beside_label: set[str] = set()
    zero_beside_blank: set[str] = set()
    all_classes: set[str] = set()
    judged_classes: set[str] = set()
    for marks in _iter_marks(rows):
        all_classes.update(marks)
        judged_classes.update(name for name, mark in marks.items() if mark is not None)
        zeros = {name for name, mark in marks.items() if mark is False}
        if True in marks.values():
            zero_beside_label |= zeros
        elif None in marks.values():
            zero_beside_blank |= zeros

    writes_zeros_out = bool(zero_beside_label) or len(zero_beside_blank) > 1
    if not writes_zeros_out:
        return set()
    never_judged = all_classes - judged_classes
    return zero_beside_label | zero_beside_blank | never_judged


def _iter_marks(rows: Iterable[tuple[str, Any]]) -> Iterator[dict[str, bool | None]]:
    """Yields each row's mark for every class. It stops at a row that lists names instead."""
    for _, cell in rows:
        try:
            value = parse_label_list(cell)
            if isinstance(value, dict):
                yield {name: _read_mark(name, mark) for name, mark in value.items()}
            elif not _is_blank(value):
                return
        except CellError:  # the fault is reported when the row itself is read
            continue


def _read_labels(
    task: Task, texts: Sequence[str], cells: Sequence[Any], unknown_if_blank: Collection[str]
) -> LabelCell:
    """Reads one row. An empty list, or a 0, says that it lacks a label. Empty cells say nothing."""
    if task.label_columns:
        return _read_marks(dict(zip(task.label_columns, cells, strict=True)), unknown_if_blank)
    value = parse_label_list(cells[0])
    if isinstance(value, dict):  # such as spaCy's `cats`
        return _read_marks(value, unknown_if_blank)
    names = _read_names(task, value)
    if not names and value != []:
        return LabelCell("")
    return _encode_cell(RowLabels(names))


def _read_marks(cells: Mapping[Any, Any], unknown_if_blank: Collection[str]) -> LabelCell:
    """Reads a row that has a cell for each class, given by the class's name."""
    marks = {name: _read_mark(name, cell) for name, cell in cells.items()}
    if all(mark is None for mark in marks.values()):
        return LabelCell("")
    present = [str(name) for name, mark in marks.items() if mark]
    blank = [name for name, mark in marks.items() if mark is None]
    unknown = [str(name) for name in blank if name in unknown_if_blank]
    return _encode_cell(RowLabels(_normalize_names(present), _normalize_names(unknown)))


def _read_mark(name: str, cell: Any) -> bool | None:
    """Returns whether a cell says that its row has the class, or None if it is blank."""
    word = as_text(cell).strip().casefold()
    if word in _BLANK_WORDS:
        return None
    number = parse_number(word)
    if number in (0, 1):
        return number == 1
    if word not in _YES_WORDS | _NO_WORDS:
        raise CellError(
            f"has {word[:40]!r} for {name!r}, and must have 0 or 1 for each label. "
            "If it marks a row without labels, name it with --missing_label. If it is a class, "
            "--kind classification makes a task of each column"
        )
    return word in _YES_WORDS


def _read_names(task: Task, value: Any) -> list[str]:
    """Returns the names in a list, or in a text that has separators between them."""
    if isinstance(value, list):
        _check_holds_names(value)
        return _normalize_names(map(as_text, value))
    if _is_blank(value):
        return []
    pattern = DEFAULT_SEPARATORS
    if task.label_separator:
        separator = SEPARATOR_WORDS.get(task.label_separator, task.label_separator)
        pattern = re.escape(separator)
    return _normalize_names(re.split(pattern, as_text(value)))


def _check_holds_names(items: list[Any]) -> None:
    """Refuses a list of spans, of probabilities, or of 0s and 1s."""
    if any(isinstance(item, list | dict) for item in items):
        raise CellError("holds lists or objects. For spans of the text, use --kind tagging")
    numbers = [item for item in items if isinstance(item, int | float)]
    has_fractions = any(number % 1 != 0 for number in numbers)
    looks_like_marks = len(numbers) > 2 and set(numbers) <= {0, 1}
    if has_fractions or looks_like_marks:
        raise CellError(
            f"holds {str(items)[:40]}. Give the labels' names or, in every row, a 0 or a 1 for "
            "each label"
        )


def _normalize_names(names: Iterable[str]) -> list[str]:
    """Returns the distinct names in sorted order, each in its usual spelling."""
    # One at a time, or a class named NA would count as missing in a row whose others are numbers.
    normalized = {normalize_labels([name])[0] for name in names}
    return sorted(normalized - {""})


def _encode_cell(labels: RowLabels) -> LabelCell:
    if labels.unknown:
        return LabelCell(json.dumps(labels._asdict(), ensure_ascii=False), _UNKNOWN_NOTE)
    return LabelCell(json.dumps(labels.present, ensure_ascii=False))


def _is_blank(cell: Any) -> bool:
    return as_text(cell).strip().casefold() in _BLANK_WORDS
