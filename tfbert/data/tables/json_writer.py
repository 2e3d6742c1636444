"""Writes a table as JSON Lines, or as a JSON array."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import IO, Any

from tfbert.data.tables.column_chunks import (
    ColumnChunks,
    ColumnRun,
    format_floats,
    iter_rows,
    split_into_runs,
)
from tfbert.runtime.cells import as_text, to_python_value

_encode = json.JSONEncoder(ensure_ascii=False).encode  # json.dumps would make one for each row


def write_json_rows(
    file: IO[bytes], header: Sequence[str], chunks: ColumnChunks, is_array: bool
) -> None:
    """Writes an object on each line, within one array if `is_array`."""
    if is_array:
        file.write(b"[\n")
    comma = ""
    for columns in chunks:
        parts = [_format_fields(header, run) for run in split_into_runs(columns)]
        for pieces in zip(*parts, strict=True):
            fields = ", ".join(pieces)
            file.write(f"{comma}{{{fields}}}\n".encode())
            comma = "," if is_array else ""
    if is_array:
        file.write(b"]\n")


def _format_fields(header: Sequence[str], run: ColumnRun) -> Iterator[str]:
    """Yields each row's keys and values in these columns, without the object's braces."""
    names = header[run.start : run.start + len(run.columns)]
    if run.are_floats:
        template = ", ".join(_encode(name).replace("%", "%%") + ": %s" for name in names)
        for line in format_floats(run.columns, separator=","):
            yield template % tuple(line.split(","))
        return
    for row in iter_rows([run.columns]):
        fields = dict(zip(names, map(_convert_for_json, row), strict=True))
        yield _encode(fields)[1:-1]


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
