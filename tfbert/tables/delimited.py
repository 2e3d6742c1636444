"""Delimited text: which separator it has, where its header is, and whether its quotes quote."""

import csv
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from tfbert.console import warn
from tfbert.errors import TfbertError
from tfbert.tables.columns import (
    HEADER_SEARCH_ROWS,
    MissingColumnsError,
    empty_table,
    find_header,
    matches,
    print_title,
)
from tfbert.tables.lines import MOST_CHARACTERS, read_lines, too_long

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"

Rows = Iterator[tuple[int, list[str]]]  # each with the line where it starts


@dataclass(frozen=True)
class _Dialect:
    path: Path
    encoding: str
    separator: str
    header: list[str]
    header_line: int
    least_cells: int  # a row may end early, but not before its text
    spaced: bool  # a space follows each separator
    quoted: bool = True

    def body(self) -> Iterator[str]:
        return islice(read_lines(self.path, self.encoding), self.header_line, None)


class _MalformedError(TfbertError):
    def __init__(self, dialect: _Dialect, line: int, cause: str) -> None:
        super().__init__(
            f"{dialect.path}, line {line}: {cause}. Put a cell that holds a separator, a line "
            'break or a " in double quotes, and double each " inside it.'
        )


def read_delimited(
    path: Path, encoding: str, names: Sequence[str]
) -> tuple[list[str], Callable[[], Rows]]:
    """The header, and a function that goes through the rows below it."""
    csv.field_size_limit(MOST_CHARACTERS)
    dialect = _find_dialect(path, encoding, names)
    if dialect.separator in ("\t", _NO_SEPARATOR):
        dialect = _settle_quoting(dialect)
    return dialect.header, lambda: _parse(dialect)


def _find_dialect(path: Path, encoding: str, names: Sequence[str]) -> _Dialect:
    filled = ((n, line) for n, line in enumerate(read_lines(path, encoding), 1) if line.strip())
    top = dict(islice(filled, HEADER_SEARCH_ROWS))
    if not top:
        raise empty_table(path)
    readings = {each: [_cells(line, each) for line in top.values()] for each in _SEPARATORS}
    found = [
        (index, separator, rows[index])
        for separator, rows in readings.items()
        if (index := find_header(rows, names)) is not None
    ]
    if not found:
        raise MissingColumnsError(path, _likeliest(list(readings.values()), names), names)
    index, separator, header = min(found, key=lambda each: (each[0], -len(each[2])))
    number, line = list(top.items())[index]
    print_title(path, "line", number, readings[separator][:index])
    return _Dialect(
        path,
        encoding,
        separator if len(header) > 1 else _NO_SEPARATOR,
        header,
        header_line=number,
        least_cells=matches(header, names[0])[0] + 1,
        spaced=_is_spaced(line, separator),
    )


def _cells(line: str, separator: str) -> list[str]:
    spaced = _is_spaced(line, separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=spaced))


def _is_spaced(line: str, separator: str) -> bool:
    return 0 < line.count(separator) == line.count(f"{separator} ")


def _likeliest(readings: list[list[list[str]]], names: Sequence[str]) -> list[list[str]]:
    """For an error message: the reading that finds the most names, or else the widest top."""

    def score(rows: list[list[str]]) -> tuple[int, int]:
        found = max(sum(bool(matches(row, name)) for name in names) for row in rows)
        return found, len(rows[0])

    return max(readings, key=score)


def _settle_quoting(dialect: _Dialect) -> _Dialect:
    """Tab-separated files often use no quoting (GLUE's don't), and then " is just a character."""
    unquoted = replace(dialect, quoted=False)
    try:
        doubtful = list(_rows_that_may_be_several(dialect))
    except _MalformedError as error:
        if _parses(unquoted):
            return unquoted
        raise error from None
    if not doubtful or not _parses(unquoted):
        return dialect
    if dialect.separator == _NO_SEPARATOR:
        warn(f"{dialect.path}, line {doubtful[0]}: a quoted text runs on, and counts as one row.")
        return dialect
    if all(_is_full(dialect, line) for line in dialect.body() if line.strip()):
        return unquoted
    raise TfbertError(
        f"{dialect.path}, line {doubtful[0]}: a quote opens here and closes on a later line, so "
        "this may be one row or several. Take the quote out, or save the table with commas."
    )


def _rows_that_may_be_several(dialect: _Dialect) -> Iterator[int]:
    """Two stray quotes can pair up, and swallow lines that are each a full row."""
    for line, cells in _parse(dialect):
        lines = dialect.separator.join(cells).strip("\r\n").replace("\r", "\n").split("\n")
        if sum(_is_full(dialect, each) for each in lines) > 1:
            yield line


def _is_full(dialect: _Dialect, line: str) -> bool:
    return line.count(dialect.separator) == len(dialect.header) - 1


def _parses(dialect: _Dialect) -> bool:
    try:
        deque(_parse(dialect), maxlen=0)
    except _MalformedError:
        return False
    return True


def _parse(dialect: _Dialect) -> Rows:
    reader = csv.reader(
        dialect.body(),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=True,
    )
    width = len(dialect.header)
    line = dialect.header_line + 1
    try:
        for cells in reader:
            # In a table of one column, "" is how an empty text is told from an empty line.
            if any(map(str.strip, cells)) or (width == 1 and cells == [""]):
                if len(cells) != width:
                    if len(cells) < dialect.least_cells or any(map(str.strip, cells[width:])):
                        cause = f"the header has {width} cells, and this row {len(cells)}"
                        raise _MalformedError(dialect, line, cause)
                    cells = cells[:width] + [""] * (width - len(cells))
                yield line, cells
            line = dialect.header_line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{dialect.path}, line {line}: the quoted cell") from error
        raise _MalformedError(dialect, line, f"the quotes do not pair up ({error})") from error
