"""What an Excel sheet can hold: how many cells, which values, and which characters."""

import datetime
import math
import re
from collections import Counter

from tfbert.runtime.errors import TfbertError

_MAX_SHEET_ROWS = 1_048_576
_MAX_SHEET_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_MIN_INEXACT_INTEGER = 10**15  # Excel keeps 15 digits

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# XML would lose a carriage return, and a text of only spaces. Excel writes such a character as
# _x000D_, so the underscore of a text that happens to look like that is escaped too.
_TO_ESCAPE = re.compile(r"\r|^\s(?=\s*\Z)|_(?=x[0-9A-Fa-f]{4}_)")


def check_fits_a_sheet(rows: int, columns: int) -> None:
    """Refuses a table that, with its header, is too large for an Excel sheet."""
    if rows >= _MAX_SHEET_ROWS or columns > _MAX_SHEET_COLUMNS:
        raise TfbertError(
            f"{rows:,} rows and {columns:,} columns are too many for an Excel sheet. "
            "End --output_file in .csv, .parquet or .jsonl."
        )


def is_native(value: object) -> bool:
    """Tells whether Excel holds the value exactly in a cell that is not text."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < _MIN_INEXACT_INTEGER
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return getattr(value, "tzinfo", None) is None
    return value is None


def escape_text(text: str, changes: Counter[str]) -> str:
    """Returns a text as a sheet's XML holds it, and counts in `changes` what is lost."""
    text, replaced = _NOT_IN_XML.subn("\ufffd", text)
    if replaced:
        changes["had control characters, which Excel cannot hold"] += 1
    text = _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(text) > _MAX_CELL_CHARACTERS:
        changes[f"got cut to Excel's {_MAX_CELL_CHARACTERS:,} characters"] += 1
    return text[:_MAX_CELL_CHARACTERS]
