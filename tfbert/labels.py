"""Label cells, as people type them."""

import math
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}|([+-]?\d+)\.0+")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
NO_VALUE = frozenset({"na", "n/a", "#n/a", "nan", "null", "none"})

Where = Callable[[Any], str]  # from some rows of a task to their file and lines, for a message


class LabelError(ValueError):
    """A label that a task cannot take. Whoever knows the table adds the place."""

    def __init__(self, index: int, problem: str, part: str | None = None) -> None:
        """`part` is the one at fault, of a label that has several."""
        super().__init__(problem)
        self.index, self.part = index, part


def as_number(cell: str) -> float | None:
    """A finite number, with a decimal point or comma. "1,234" could be either, so it is None."""
    if _THOUSANDS.fullmatch(cell) or "_" in cell:
        return None
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def tidy(cells: Sequence[str], missing: Sequence[str] = ()) -> list[str]:
    """One spelling for `5`, `5.0` and ` 5`. The empty string marks a missing label."""
    marks = {_without_zeros(mark.strip()).casefold() for mark in missing}
    names = {cell: _without_zeros(cell.strip()) for cell in set(cells)}
    names = {cell: "" if name.casefold() in marks else name for cell, name in names.items()}
    # Among numbers, NA is a missing value. Among words, it may well be a class.
    others = [name for name in names.values() if name and name.casefold() not in NO_VALUE]
    if others and all(as_number(name) is not None for name in others):
        names = {cell: "" if n.casefold() in NO_VALUE else n for cell, n in names.items()}
    return [names[cell] for cell in cells]


def missing_label_flag(marks: Iterable[str]) -> str:
    return shlex.join(["--missing_label", *marks])


def _without_zeros(name: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(name)
    return whole[1] or whole[2] if whole else name


def are_numbers(classes: Iterable[str]) -> bool:
    return all(as_number(name) is not None for name in classes)
