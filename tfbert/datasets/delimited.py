"""Delimited text: which separator it has, where its header is, and whether its quotes quote."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from tfbert.datasets.columns import (
    HEADER_SEARCH_ROWS,
    MissingColumnsError,
    empty_table,
    find_header,
    matches,
)
from tfbert.errors import TfbertError

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    header_line: int
    least_cells: int  # a row may end early, but not before its text


class _MalformedError(Exception):
    """The text does not read as a table under one rule of quoting."""


def read_delimited(path: Path, text: str, names: Sequence[str]) -> pd.DataFrame:
    """Every cell as a string, indexed by the line where its row starts."""
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(text, newline="").readlines()
    layout = _find_layout(path, lines, names)
    try:
        rows = _read_rows(lines, layout)
    except _MalformedError as error:
        raise TfbertError(
            f'{path}, {error}. Put a cell that holds a separator, a line break or a " in double '
            'quotes, and double each " inside it.'
        ) from error
    return pd.DataFrame(list(rows.values()), list(rows), layout.header, dtype=object)


def _find_layout(path: Path, lines: list[str], names: Sequence[str]) -> _Layout:
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    top = dict(islice(filled, HEADER_SEARCH_ROWS))
    if not top:
        raise empty_table(path)
    readings = {
        separator: [next(csv.reader([line], delimiter=separator)) for line in top.values()]
        for separator in _SEPARATORS
    }
    found = [
        (index, separator, rows[index])
        for separator, rows in readings.items()
        if (index := find_header(rows, names)) is not None
    ]
    if not found:
        raise MissingColumnsError(path, _likeliest(list(readings.values()), names), names)
    index, separator, header = min(found, key=lambda each: (each[0], -len(each[2])))
    return _Layout(
        separator if len(header) > 1 else _NO_SEPARATOR,
        header,
        header_line=list(top)[index],
        least_cells=matches(header, names[0])[0] + 1,
    )


def _likeliest(readings: list[list[list[str]]], names: Sequence[str]) -> list[list[str]]:
    """For an error message: the reading that finds the most names, or else the widest top."""

    def merit(rows: list[list[str]]) -> tuple[int, int]:
        found = max(sum(bool(matches(row, name)) for name in names) for row in rows)
        return found, len(rows[0])

    return max(readings, key=merit)


def _read_rows(lines: list[str], layout: _Layout) -> dict[int, list[str]]:
    if layout.separator not in ("\t", _NO_SEPARATOR):
        return _parse(lines, layout, quoted=True)
    # Tab-separated files often use no quoting (GLUE's don't), and then a " is just a character.
    try:
        rows = _parse(lines, layout, quoted=True)
    except _MalformedError as error:
        try:
            return _parse(lines, layout, quoted=False)
        except _MalformedError:
            raise error from None
    # Two stray quotes can pair up and swallow the rows between them. If every line is a full row
    # by itself, that is what happened.
    body = [line for line in lines[layout.header_line :] if re.search(r"\S", line)]
    tabs = len(layout.header) - 1
    if tabs and len(rows) < len(body) and all(line.count("\t") == tabs for line in body):
        return _parse(lines, layout, quoted=False)
    return rows


def _parse(lines: list[str], layout: _Layout, quoted: bool) -> dict[int, list[str]]:
    reader = csv.reader(
        lines[layout.header_line :],
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
    )
    width = len(layout.header)
    rows = {}
    line = layout.header_line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < layout.least_cells or any(map(str.strip, cells[width:])):
                    raise _MalformedError(
                        f"line {line}: the header has {width} cells, and this row {len(cells)}"
                    )
                rows[line] = cells[:width] + [""] * (width - len(cells))
            line = layout.header_line + reader.line_num + 1
    except csv.Error as error:
        raise _MalformedError(f"line {line}: the quotes do not pair up ({error})") from error
    return rows
