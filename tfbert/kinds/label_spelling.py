"""Labels as people type them: which spellings mean the same class, a number, or no label at all."""

import math
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

from tfbert.runtime.cells import CellError, read_label_cell
from tfbert.runtime.errors import listing

# How programs write a missing value, in lower case.
MISSING_VALUE_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none"})

# 5.0, 5,00 or 5.000. Not 5,000, whose comma may separate thousands.
_WHOLE_NUMBER_WITH_ZEROS = re.compile(r"([+-]?\d+)[.,]0{1,2}|([+-]?\d+)\.0+")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def parse_number(cell: str) -> float | None:
    """Returns the finite number that a cell spells with a decimal point or comma, or None.

    "1,234" could have a decimal comma or a separator of thousands, so it is no number.
    """
    if _MAYBE_THOUSANDS.fullmatch(cell) or "_" in cell:  # Python would read 1_2 as 12
        return None
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def are_numbers(names: Iterable[str]) -> bool:
    """Returns whether every name is a number."""
    return all(parse_number(name) is not None for name in names)


def normalize_labels(cells: Sequence[str], missing: Sequence[str] = ()) -> list[str]:
    """Returns each cell's label in one spelling, so that `5`, `5.0`, ` 5` and `[5]` all give `5`.

    A missing label becomes the empty string. `missing` has the values of --missing_label.
    """
    missing_marks = {_strip_decimal_zeros(mark.strip()).casefold() for mark in missing}
    label_by_cell = {}
    for cell in set(cells):
        label = _strip_decimal_zeros(unwrap_label(cell).strip())
        label_by_cell[cell] = "" if label.casefold() in missing_marks else label

    # Among numbers, NA is a missing value. Among words, it may well be a class.
    labels = {label for label in label_by_cell.values() if label}
    missing_words = {label for label in labels if label.casefold() in MISSING_VALUE_WORDS}
    other_labels = labels - missing_words
    if other_labels and are_numbers(other_labels):
        for cell, label in label_by_cell.items():
            if label in missing_words:
                label_by_cell[cell] = ""
    return [label_by_cell[cell] for cell in cells]


def unwrap_label(cell: str) -> str:
    """Returns the label in a list of one or none, as a CSV file may hold it, or else the cell."""
    if not cell.lstrip().startswith(("[", "{")):
        return cell
    try:
        return read_label_cell(cell, "utf-8")
    except CellError:
        return cell


def _strip_decimal_zeros(name: str) -> str:
    match = _WHOLE_NUMBER_WITH_ZEROS.fullmatch(name)
    if not match:
        return name
    return match[1] or match[2]


def make_class_key(name: str) -> str:
    """Returns what all spellings of a class share. Case, spacing and Unicode form do not count."""
    folded = unicodedata.normalize("NFD", name).casefold()
    return " ".join(folded.split())


def format_missing_label_flag(marks: Iterable[str]) -> str:
    """Returns the flag that makes these values missing labels, quoted for a shell."""
    return shlex.join(["--missing_label", *marks])


def quote_labels(names: Iterable[str]) -> str:
    """Returns the first five labels for a message, each in quotes and cut to 40 characters."""
    return listing((repr(name[:40]) for name in names), 5)


def list_class_names(classes: Iterable[str]) -> str:
    """Returns the names of classes for a message, without quotes, each cut to 30 characters."""
    return listing(name if len(name) <= 30 else f"{name[:29]}…" for name in classes)
