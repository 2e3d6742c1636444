"""Delimited text. Unlike pandas, Python's csv is strict about quotes and knows a row's line."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa

from tfbert.data.tables.source import Source, too_long
from tfbert.data.tables.table import (
    HEADER_SEARCH_ROWS,
    Cells,
    MissingColumnsError,
    Rows,
    Table,
    empty_table,
    find_header,
    matches,
    print_title,
    refuse_second_header,
)
from tfbert.io.console import warn
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.limits import MAX_CELL_CHARACTERS
from tfbert.settings.table import TableOptions

_SEPARATORS = ("\t", ",", ";", "|")
_NO_SEPARATOR = "\x1f"  # also stands in for one of several characters, which csv cannot take
_NO_QUOTE = "none"

_FORMULA = re.compile(r"[=@\t\r]|[+-](?!(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$)")


@dataclass(frozen=True)
class _Dialect:
    source: Source
    options: TableOptions
    separator: str
    spaced: bool  # a space follows each separator
    quote: str
    header: Sequence[str] = ()
    header_line: int = 0
    least_cells: int = 1  # a row may end early, but not before its text

    def body(self) -> Iterator[str]:
        return islice(self.source.lines(self.options.encoding), self.header_line, None)

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        is_long, is_quoted = len(self.separator) > 1, self.quote != _NO_QUOTE
        return csv.reader(
            (line.replace(self.separator, _NO_SEPARATOR) for line in lines) if is_long else lines,
            delimiter=_NO_SEPARATOR if is_long else self.separator,
            quotechar=self.quote if is_quoted else None,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )


class _MalformedError(TfbertError):
    def __init__(self, dialect: _Dialect, line: int, cause: str) -> None:
        split = "" if dialect.separator == _NO_SEPARATOR else f"as split at {dialect.separator!r}, "
        quote = "no quotes" if dialect.quote == _NO_QUOTE else f"{dialect.quote} as the quote"
        super().__init__(
            f"{dialect.source.path}, line {line}: {cause}. It was read {split}with {quote}. If "
            """that is wrong, give --separator, or --quote "'" or --quote none. Otherwise put """
            "a cell that holds a separator, a line break or a quote in quotes, and double each "
            "quote inside it."
        )


def read_delimited(source: Source, names: Sequence[str], options: TableOptions) -> Table:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    dialect = _find_dialect(source, names, options)
    if options.quote is None and dialect.separator in ("\t", _NO_SEPARATOR):
        dialect = _with_quoting(dialect)
    header = list(dialect.header)
    return Table(
        source.path,
        "line",
        header,
        all_rows=lambda: _parse(dialect),
        holds_only_text=True,
        column_types=lambda: [pa.string()] * len(header),
    )


def _find_dialect(source: Source, names: Sequence[str], options: TableOptions) -> _Dialect:
    """The separator is the one under which a row is the header, or has a cell for each column."""
    filled = ((n, line) for n, line in enumerate(source.lines(options.encoding), 1) if line.strip())
    if not (top := dict(islice(filled, HEADER_SEARCH_ROWS))):
        raise empty_table(source.path)
    numbers, lines = list(top), list(top.values())

    def dialect_of(line: str, separator: str) -> _Dialect:
        spaced = separator != " " and 0 < line.count(separator) == line.count(f"{separator} ")
        return _Dialect(source, options, separator, spaced, options.quote or '"')

    readings = {
        each: [next(dialect_of(line, each).reader([line], strict=False)) for line in lines]
        for each in ([options.separator] if options.separator else _SEPARATORS)
    }
    if header := list(options.columns):
        separator = _fitting(source, readings, len(header), lines[0])
        refuse_second_header(source.path, readings[separator][0], header)
        if find_header([header], names) is None:
            raise MissingColumnsError(source.path, [header], names, is_sure=True)
        # One text that holds ", " does not make the spaces a part of the layout.
        dialect = dialect_of("".join(lines), separator)
    else:
        places = {separator: find_header(rows, names) for separator, rows in readings.items()}
        found = [(index, separator) for separator, index in places.items() if index is not None]
        if not found:
            likeliest = _likeliest(readings, names)
            raise MissingColumnsError(source.path, likeliest, names, False, lines[0])
        index, separator = min(found, key=lambda each: (each[0], -len(readings[each[1]][each[0]])))
        header = readings[separator][index]
        print_title(source.path, "line", numbers[index], readings[separator][:index])
        dialect = replace(dialect_of(lines[index], separator), header_line=numbers[index])
    return replace(
        dialect,
        separator=separator if len(header) > 1 else _NO_SEPARATOR,
        spaced=dialect.spaced and len(header) > 1,
        header=header,
        least_cells=matches(header, names[0])[0] + 1,
    )


def _fitting(source: Source, readings: dict[str, list[list[str]]], width: int, line: str) -> str:
    counts = {s: sum(len(row) == width for row in rows) for s, rows in readings.items()}
    best = [separator for separator in counts if counts[separator] == max(counts.values())]
    if width == 1 or (counts[best[0]] and (len(best) == 1 or best[0] == "\t")):
        return best[0]
    if counts[best[0]]:
        problem = f"both {best[0]!r} and {best[1]!r} split it into {counted(width, 'column')}"
    else:
        cells = len(_likeliest(readings, ())[0])
        problem = f"--columns names {width}, but it seems to have {counted(cells, 'column')}"
    raise TfbertError(
        f"{source.path}: {problem}. Line 1 is {line.strip()[:100]!r}. "
        "Give --columns a name for each, and --separator what stands between them."
    )


def _likeliest(readings: dict[str, list[list[str]]], names: Sequence[str]) -> list[list[str]]:
    """For a message: the reading that finds the most names, or else has the most rows alike."""

    def score(rows: list[list[str]]) -> tuple[int, int]:
        found = max(sum(bool(matches(row, name)) for name in names) for row in rows)
        widths = [len(row) for row in rows if len(row) > 1]
        alike = max(map(widths.count, widths), default=0)
        return found, alike if 2 * alike > len(rows) or len(rows[0]) > 1 else 0

    best = max(readings.values(), key=score)
    return best if any(score(best)) else best[:1]


def _with_quoting(dialect: _Dialect) -> _Dialect:
    """Tab-separated files often use no quoting (GLUE's don't), and then " is just a character."""
    unquoted, path = replace(dialect, quote=_NO_QUOTE), dialect.source.path
    try:
        doubtful = list(_rows_that_may_be_several(dialect))
    except _MalformedError as error:
        if _parses(unquoted):
            return unquoted
        raise error from None
    if not doubtful or not _parses(unquoted):
        return dialect
    if dialect.separator == _NO_SEPARATOR:
        warn(
            f"{path}, line {doubtful[0]}: a quoted text runs on, and counts as one row. "
            "If each line is a row, add --quote none."
        )
        return dialect
    if all(_is_full(dialect, line) for line in dialect.body() if line.strip()):
        return unquoted
    raise TfbertError(
        f"{path}, line {doubtful[0]}: a quote opens here and closes on a later line, so this may "
        """be one row or several. Add --quote '"' for one, or --quote none for several."""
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


def _parse(dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line where it starts."""
    reader = dialect.reader(dialect.body())
    width = len(dialect.header)
    line = dialect.header_line + 1
    try:
        for cells in reader:
            if len(dialect.separator) > 1:
                cells = [cell.replace(_NO_SEPARATOR, dialect.separator) for cell in cells]
            # In a table of one column, all but an empty line is a text.
            if not any(map(str.strip, cells)) and not width == len(cells) == 1:
                cells = []
            elif len(cells) != width:
                if len(cells) < dialect.least_cells or any(map(str.strip, cells[width:])):
                    whose = "--columns names" if dialect.options.columns else "the header has"
                    cause = f"{whose} {width} cells, and this row {len(cells)}"
                    raise _MalformedError(dialect, line, cause)
                cells = cells[:width] + [""] * (width - len(cells))
            yield line, cells
            line = dialect.header_line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(f"{dialect.source.path}, line {line}: the quoted cell") from error
        raise _MalformedError(dialect, line, f"the quotes do not pair up ({error})") from error


def write_csv(
    file: IO[bytes], header: Sequence[str], rows: Cells, *, separator: str, encoding: str
) -> Counter[str]:
    """Writes the rows, and counts the texts that it guards against being run as formulas."""
    changes = Counter[str]()

    def guard(cell: object) -> object:
        if type(cell) is float and cell == cell:  # most cells are probabilities
            return cell
        text = as_text(cell)
        if isinstance(cell, str | bytes) and _FORMULA.match(text):
            changes["got a leading ', so that no spreadsheet runs a formula"] += 1
            return f"'{text}"
        return text

    lines = io.TextIOWrapper(file, encoding, newline="")
    writer = csv.writer(lines, delimiter=separator)
    writer.writerows(map(guard, row) for row in chain([header], rows))
    lines.detach()
    return changes


def as_before_writing(table: Table) -> Table:
    """Without the marks that `write_csv` has put before what looks like a formula."""

    def plain(cell: Any) -> str:
        return cell[1:] if cell and cell[0] == "'" and _FORMULA.match(cell, 1) else cell

    def rows() -> Rows:
        return ((place, list(map(plain, row))) for place, row in table.all_rows())

    return replace(table, header=list(map(plain, table.header)), all_rows=rows)
