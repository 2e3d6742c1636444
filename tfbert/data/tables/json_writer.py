"""Writes a table as JSON Lines, or as a JSON array."""

import json
import math
from collections.abc import Sequence
from typing import IO, Any

from tfbert.data.tables.table import Cells
from tfbert.runtime.cells import as_text, to_python_value


def write_json_rows(file: IO[bytes], header: Sequence[str], rows: Cells, is_array: bool) -> None:
    """Writes an object on each line, within one array if `is_array`."""
    encode = json.JSONEncoder(ensure_ascii=False).encode  # json.dumps would make one for each row
    if is_array:
        file.write(b"[\n")
    for index, row in enumerate(rows):
        comma = "," if is_array and index > 0 else ""
        fields = dict(zip(header, map(_convert_for_json, row), strict=True))
        file.write(f"{comma}{encode(fields)}\n".encode())
    if is_array:
        file.write(b"]\n")


def _convert_for_json(cell: object) -> Any:
    """Returns the cell in JSON's own types. What has none of those, such as a date, is text."""
    is_finite_float = type(cell) is float and math.isfinite(cell)
    if is_finite_float or type(cell) in (str, int):  # nearly all cells, so this is tried first
        return cell
    value = to_python_value(cell)
    if isinstance(value, list | tuple):
        return list(map(_convert_for_json, value))
    if isinstance(value, dict):
        return {as_text(key): _convert_for_json(item) for key, item in value.items()}
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if value is None or is_number else as_text(value)
