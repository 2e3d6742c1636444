"""Reads the labels of a multi-label task from a table's cells: lists, or a mark for each class."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfbert.kinds.base import LabelCell, LabelReader
from tfbert.kinds.labels import as_number, tidy
from tfbert.runtime.cells import CellError, as_text, label_list
from tfbert.runtime.config import Task
from tfbert.settings import SEPARATOR_WORDS

_ANY_SEPARATOR = "[,;|]"
_YES = {"true", "yes", "y", "x"}
_NO = {"false", "no", "n"}
_BLANK = {"", "null", "nan", "#n/a", "<na>"}  # as programs write a missing value

_UNKNOWN_NOTE = (
    "a label is blank where other rows have a 0, so it is unknown, and is neither trained on nor "
    "scored there"
)


class RowLabels(NamedTuple):
    """The names of the classes that a row has, and of those that nobody has judged for it."""

    present: Sequence[str]
    unknown: Sequence[str] = ()


def decode_cell(cell: str) -> RowLabels:
    """Returns the labels in the text of a `LabelCell`."""
    value = json.loads(cell)
    return RowLabels(**value) if isinstance(value, dict) else RowLabels(value)


def label_reader(rows: Iterable[tuple[str, Any]]) -> LabelReader:
    """Returns the reader of a table's rows. The whole table shows what a blank mark means."""
    return partial(_read_labels, unknown_if_blank=_find_classes_unknown_if_blank(rows))


def _find_classes_unknown_if_blank(rows: Iterable[tuple[str, Any]]) -> set[str]:
    """Returns the classes for which a blank is unknown, because the table writes its zeros out.

    A sheet of "x or nothing" has some zeros too, to tell a text with none of the labels from one
    that is not labelled yet. Those fill their row, or always stand in the same column.
    """
    beside_labels: set[str] = set()
    beside_blanks: set[str] = set()
    every_class: set[str] = set()
    ever_marked: set[str] = set()
    for _, cell in rows:
        try:
            value = label_list(cell)
            if not isinstance(value, dict):
                if _is_blank(value):
                    continue
                break  # the labels are lists of names
            marks = {name: _read_mark(name, mark) for name, mark in value.items()}
        except CellError:  # reading the row names the fault
            continue
        every_class.update(marks)
        ever_marked.update(name for name, mark in marks.items() if mark is not None)
        zeros = {name for name, mark in marks.items() if mark is False}
        if True in marks.values():
            beside_labels |= zeros
        elif None in marks.values():
            beside_blanks |= zeros
    if beside_labels or len(beside_blanks) > 1:
        never_judged = every_class - ever_marked
        return beside_labels | beside_blanks | never_judged
    return set()


def _read_labels(
    task: Task, texts: Sequence[str], cells: Sequence[Any], unknown_if_blank: Collection[str]
) -> LabelCell:
    """Reads one row. An empty list, or a 0, says that it lacks a label. Empty cells say nothing."""
    if task.label_columns:
        return _read_marks(dict(zip(task.label_columns, cells, strict=True)), unknown_if_blank)
    value = label_list(cells[0])
    if isinstance(value, dict):  # such as spaCy's `cats`
        return _read_marks(value, unknown_if_blank)
    names = _read_names(task, value)
    return _encode_cell(RowLabels(names)) if names or value == [] else LabelCell("")


def _read_marks(cells: Mapping[Any, Any], unknown_if_blank: Collection[str]) -> LabelCell:
    marks = {name: _read_mark(name, cell) for name, cell in cells.items()}
    if all(mark is None for mark in marks.values()):
        return LabelCell("")
    present = [str(name) for name, mark in marks.items() if mark]
    unknown = [str(name) for name in marks if marks[name] is None and name in unknown_if_blank]
    return _encode_cell(RowLabels(_tidy_names(present), _tidy_names(unknown)))


def _read_mark(name: str, cell: Any) -> bool | None:
    """Returns whether a cell says that its row has the class, or None if it is blank."""
    word = as_text(cell).strip().casefold()
    if word in _BLANK:
        return None
    number = as_number(word)
    if number in (0, 1):
        return number == 1
    if word not in _YES | _NO:
        raise CellError(
            f"has {word[:40]!r} for {name!r}, and must have 0 or 1 for each label. "
            "If it marks a row without labels, name it with --missing_label"
        )
    return word in _YES


def _read_names(task: Task, value: Any) -> list[str]:
    """Returns the names in a list, or in a text that has separators between them."""
    if not isinstance(value, list):
        if _is_blank(value):
            return []
        given = task.label_separator
        separator = re.escape(SEPARATOR_WORDS.get(given, given)) if given else _ANY_SEPARATOR
        return _tidy_names(re.split(separator, as_text(value)))

    if any(isinstance(each, list | dict) for each in value):
        raise CellError("holds lists or objects. For spans of the text, use --kind tagging")
    numbers = [each for each in value if isinstance(each, int | float)]
    has_fractions = any(each % 1 for each in numbers)
    looks_like_marks = len(numbers) > 2 and set(numbers) <= {0, 1}
    if has_fractions or looks_like_marks:
        raise CellError(
            f"holds {str(value)[:40]}. Give the labels' names or, in every row, a 0 or a 1 for "
            "each label"
        )
    return _tidy_names(map(as_text, value))


def _tidy_names(names: Iterable[str]) -> list[str]:
    """Returns the distinct names in sorted order, each in its usual spelling."""
    return sorted({tidy([name])[0] for name in names} - {""})


def _encode_cell(labels: RowLabels) -> LabelCell:
    if labels.unknown:
        return LabelCell(json.dumps(labels._asdict(), ensure_ascii=False), _UNKNOWN_NOTE)
    return LabelCell(json.dumps(labels.present, ensure_ascii=False))


def _is_blank(cell: Any) -> bool:
    return as_text(cell).strip().casefold() in _BLANK
