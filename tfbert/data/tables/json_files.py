"""Reads JSON Lines, and the JSON documents that are tables."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfbert.data.tables.json_layouts import find_rows_in_document
from tfbert.data.tables.source import (
    BYTE_ORDER_MARK,
    Source,
    build_too_deep_error,
    read_bounded_lines,
)
from tfbert.data.tables.table import Rows, Table, warn_of_repaired_surrogates
from tfbert.runtime.cells import repair_surrogates
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.limits import find_too_deep_line
from tfbert.settings.table import TableOptions

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Only a text with such an escape can hold half of a surrogate pair.
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

# A row's place, its fields, and whether a surrogate in them was repaired. It is a plain tuple
# because every pass over a file makes one for each line.
_JsonRow = tuple[int, dict[str, Any], bool]


def read_json_table(source: Source, names: Sequence[str], options: TableOptions) -> Table:
    """Returns a table with a column for each key that any row has.

    JSON Lines are read again for each pass, while a document is held in memory.
    """
    if _is_json_lines(source, options.encoding):
        return read_json_lines(source, options)
    json_rows = _read_document(source, names, options)
    return _build_table(source.path, "item", lambda: iter(json_rows))


def read_json_lines(source: Source, options: TableOptions) -> Table:
    """Returns the table of a file that is known to be JSON Lines, even if it has only one line."""
    return _build_table(source.path, "line", lambda: _read_lines(source, options))


def parse_json_document(path: Path, text: str) -> Any:
    """Parses the whole text of a JSON file, which `path` names in the error."""
    try:
        return json.loads(text)
    except ValueError as error:
        raise TfbertError(f"{path} is not valid JSON ({error}). Correct it.") from error


def _is_json_lines(source: Source, encoding: str) -> bool:
    """Tells JSON Lines from one document. The file's suffix decides only in case of doubt."""
    lines = _read_first_two_lines(source, encoding)
    if not lines:
        return True
    first = lines[0]
    if len(lines) > 1 and not find_too_deep_line(first) and _try_to_parse(first) is not None:
        return True  # a whole value stands on the first line, and more follows
    return source.suffix != ".json" and not first.startswith("[")


def _read_first_two_lines(source: Source, encoding: str) -> list[str]:
    lines = []
    with source.open_text(encoding) as file:
        for line in read_bounded_lines(file):
            text = line.lstrip(BYTE_ORDER_MARK).strip()
            if text:
                lines.append(text)
            if len(lines) == 2:
                break
    return lines


def _try_to_parse(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _read_lines(source: Source, options: TableOptions) -> Iterator[_JsonRow]:
    for number, line in enumerate(source.read_lines(options.encoding), 1):
        if find_too_deep_line(line):
            raise build_too_deep_error(f"{source.path}, line {number}")
        if not line.strip():
            continue
        fields = _try_to_parse(line)
        if not isinstance(fields, dict):
            fields = _name_values(fields, options.columns, f"{source.path}, line {number}")
        repaired = repair_surrogates(fields) if _ESCAPED_SURROGATE.search(line) else fields
        yield number, repaired, repaired is not fields


def _read_document(source: Source, names: Sequence[str], options: TableOptions) -> list[_JsonRow]:
    text = source.read_json_text(options.encoding)
    document = parse_json_document(source.path, text)
    items = find_rows_in_document(document, text_column=names[0], columns=options.columns)
    has_surrogates = _ESCAPED_SURROGATE.search(text) is not None
    json_rows = []
    for number, fields in enumerate(items, 1):
        if not isinstance(fields, dict):
            fields = _name_values(fields, options.columns, f"{source.path}, item {number}")
        repaired = repair_surrogates(fields) if has_surrogates else fields
        json_rows.append((number, repaired, repaired is not fields))
    return json_rows


def _name_values(value: Any, columns: Sequence[str], location: str) -> dict[str, Any]:
    """Makes an object of a row that is an array or a lone string, with the names of --columns."""
    cells = [value] if isinstance(value, str) else value
    if not isinstance(cells, list):
        raise TfbertError(f"{location} is not a JSON object. Each row must be one.")
    if not cells or len(cells) != len(columns):
        raise TfbertError(
            f"{location} is not a JSON object, so its values have no names. "
            "Name each with --columns."
        )
    return dict(zip(columns, cells, strict=True))


def _build_table(path: Path, unit: str, read_json_rows: Callable[[], Iterator[_JsonRow]]) -> Table:
    keys: dict[str, None] = {}  # in the order of their first use
    repaired_places = []
    for place, fields, was_repaired in read_json_rows():
        keys |= dict.fromkeys(fields)
        if was_repaired:
            repaired_places.append(place)

    def rows() -> Rows:
        for place, fields, _ in read_json_rows():
            yield place, list(map(fields.get, keys))

    table = Table(path, unit=unit, header=list(keys), all_rows=rows)
    warn_of_repaired_surrogates(table, repaired_places)
    return table
