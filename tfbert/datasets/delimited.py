"""Delimited text: which separator it has, where its header is, and whether its quotes quote."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from tfbert.datasets.columns import (
    HEADER_SEARCH_ROWS,
    MissingColumnsError,
    empty_table,
    find_header,
    matches,
)
from tfbert.datasets.lines import read_lines
from tfbert.errors import TfbertError

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"

Rows = Iterator[tuple[int, list[str]]]  # each with the line where it starts


@dataclass(frozen=True)
class _Layout:
    path: Path
    encoding: str
    separator: str
    header: list[str]
    header_line: int
    least_cells: int  # a row may end early, but not before its text
    quoted: bool = True

    def body(self) -> Iterator[str]:
        return islice(read_lines(self.path, self.encoding), self.header_line, None)


class _MalformedError(TfbertError):
    def __init__(self, layout: _Layout, line: int, cause: str) -> None:
        super().__init__(
            f"{layout.path}, line {line}: {cause}. Put a cell that holds a separator, a line break "
            'or a " in double quotes, and double each " inside it.'
        )


def read_delimited(
    path: Path, encoding: str, names: Sequence[str]
) -> tuple[list[str], Callable[[], Rows]]:
    """The header, and a function that goes through the rows below it."""
    csv.field_size_limit(2**31 - 1)
    layout = _find_layout(path, encoding, names)
    if layout.separator in ("\t", _NO_SEPARATOR):
        layout = _settle_quoting(layout)
    return layout.header, lambda: _parse(layout)


def _find_layout(path: Path, encoding: str, names: Sequence[str]) -> _Layout:
    filled = ((n, line) for n, line in enumerate(read_lines(path, encoding), 1) if line.strip())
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
        path,
        encoding,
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


def _settle_quoting(layout: _Layout) -> _Layout:
    """Tab-separated files often use no quoting (GLUE's don't), and then " is just a character."""
    unquoted = replace(layout, quoted=False)
    try:
        rows = _count(layout)
    except _MalformedError as error:
        try:
            _count(unquoted)
        except _MalformedError:
            raise error from None
        return unquoted
    # Two stray quotes can pair up and swallow the rows between them. If every line is a full row
    # by itself, that is what happened.
    tabs = len(layout.header) - 1
    full = tabs and all(line.count("\t") == tabs for line in layout.body() if line.strip())
    return unquoted if full and rows < _count(unquoted) else layout


def _count(layout: _Layout) -> int:
    return sum(1 for _ in _parse(layout))


def _parse(layout: _Layout) -> Rows:
    reader = csv.reader(
        layout.body(),
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
        strict=True,
    )
    width = len(layout.header)
    line = layout.header_line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) != width:
                    if len(cells) < layout.least_cells or any(map(str.strip, cells[width:])):
                        cause = f"the header has {width} cells, and this row {len(cells)}"
                        raise _MalformedError(layout, line, cause)
                    cells = cells[:width] + [""] * (width - len(cells))
                yield line, cells
            line = layout.header_line + reader.line_num + 1
    except csv.Error as error:
        raise _MalformedError(layout, line, f"the quotes do not pair up ({error})") from error
