"""The ways in which a table holds a row's labels."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tfbert.kinds.interface import LabelCell
from tfbert.labels import as_number, tidy
from tfbert.tables.cells import CellError, as_text, structured
from tfbert.tables.options import SEPARATOR_WORDS
from tfbert.tasks import Task

_ANY_SEPARATOR = "[,;|]"
_YES = {"true", "yes", "y", "x"}
_NO = {"false", "no", "n"}
_BLANK = {"", "null", "nan", "#n/a", "<na>"}  # as programs write a missing value


def read_labels(task: Task, texts: Sequence[str], cells: Sequence[Any]) -> LabelCell:
    """An empty list, or a 0, says that a text lacks a label. Empty cells say nothing."""
    value = cells if task.label_columns else structured(cells[0])
    if isinstance(value, dict):  # such as spaCy's `cats`
        marks = value
    elif task.label_columns:
        marks = dict(zip(task.label_columns, cells, strict=True))
    else:
        names = _listed(task, value)
        return _cell(names) if names or value == [] else LabelCell("")
    if all(map(_is_blank, marks.values())):
        return LabelCell("")
    return _cell(tidy([str(name)])[0] for name, cell in marks.items() if _is_set(name, cell))


def _listed(task: Task, value: Any) -> list[str]:
    if isinstance(value, list):
        if any(isinstance(each, list | dict) for each in value):
            raise CellError("holds lists or objects. For spans of the text, use --kind tagging")
        names = list(map(as_text, value))
    else:
        own = task.label_separator
        separator = re.escape(SEPARATOR_WORDS.get(own, own)) if own else _ANY_SEPARATOR
        names = [] if _is_blank(value) else re.split(separator, as_text(value))
    return [each for name in names for each in tidy([name]) if each]


def _cell(names: Iterable[str]) -> LabelCell:
    return LabelCell(json.dumps(sorted(set(names) - {""}), ensure_ascii=False))


def _is_blank(cell: Any) -> bool:
    return as_text(cell).strip().casefold() in _BLANK


def _is_set(name: str, cell: Any) -> bool:
    word = as_text(cell).strip().casefold()
    if (number := as_number(word)) in (0, 1):
        return number == 1
    if word not in _YES | _NO | _BLANK:
        raise CellError(
            f"has {word[:40]!r} for {name!r}, and must have 0 or 1 for each label. "
            "If it marks a row without labels, name it with --missing_label"
        )
    return word in _YES
