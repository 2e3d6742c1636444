"""The ways in which a table holds a row's labels."""

import json
import re
from collections.abc import Sequence
from typing import Any

from tfbert.kinds.interface import LabelCell
from tfbert.labels import as_number, tidy
from tfbert.tables.cells import CellError, as_text, structured
from tfbert.tables.options import SEPARATOR_WORDS
from tfbert.tasks import Task

_ANY_SEPARATOR = "[,;|]"
_YES = {"true", "yes", "y", "x"}
_NO = {"false", "no", "n", ""}


def read_labels(task: Task, texts: Sequence[str], cells: Sequence[Any]) -> LabelCell:
    """An empty cell is a text with none of the labels, which is an example too."""
    if task.label_columns:
        names = [n for n, cell in zip(task.label_columns, cells, strict=True) if _is_set(n, cell)]
    elif isinstance(value := structured(cells[0]), dict):  # such as spaCy's `cats`
        names = [str(name) for name, cell in value.items() if _is_set(name, cell)]
    elif isinstance(value, list):
        if any(isinstance(each, list | dict) for each in value):
            raise CellError("holds lists or objects. For spans of the text, use --kind tagging")
        names = list(map(as_text, value))
    else:
        own = task.label_separator
        separator = re.escape(SEPARATOR_WORDS.get(own, own)) if own else _ANY_SEPARATOR
        names = re.split(separator, as_text(cells[0]))
    tidied = {each for name in names for each in tidy([name]) if each}
    return LabelCell(json.dumps(sorted(tidied), ensure_ascii=False))


def _is_set(name: str, cell: Any) -> bool:
    word = as_text(cell).strip().casefold()
    if (number := as_number(word)) in (0, 1):
        return number == 1
    if word not in _YES | _NO:
        raise CellError(
            f"has {word[:40]!r} for {name!r}, and must have 0 or 1 for each label. "
            "If it marks a row without labels, name it with --missing_label"
        )
    return word in _YES
