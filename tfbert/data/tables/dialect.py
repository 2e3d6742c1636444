"""Parses the rows of a delimited file, such as a CSV, once its dialect is known.

Unlike pandas, Python's `csv` is strict about quotes and knows a row's line.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tfbert.data.tables.source import Source, build_too_long_error
from tfbert.runtime.errors import TfbertError
from tfbert.settings.table import TableOptions

# The separator of a file with one column. It also stands in for a separator of several characters,
# which `csv` cannot take.
NO_SEPARATOR = "\x1f"
NO_QUOTE = "none"


@dataclass(frozen=True)
class Dialect:
    """How one delimited file is laid out."""

    source: Source
    options: TableOptions
    separator: str
    has_space_after_separator: bool
    quote: str
    header: Sequence[str] = ()
    header_line: int = 0  # 0 if the file has no header
    min_cells: int = 1  # a row may end early, but not before its text

    def read_body(self) -> Iterator[str]:
        """Yields the lines below the header."""
        return islice(self.source.read_lines(self.options.encoding), self.header_line, None)

    def build_reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        """Returns a `csv.reader` of these lines."""
        delimiter = self.separator
        if len(self.separator) > 1:
            delimiter = NO_SEPARATOR
            lines = (line.replace(self.separator, NO_SEPARATOR) for line in lines)
        has_quotes = self.quote != NO_QUOTE
        return csv.reader(
            lines,
            delimiter=delimiter,
            quotechar=self.quote if has_quotes else None,
            quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
            skipinitialspace=self.has_space_after_separator,
            strict=strict,
        )


class MalformedRowError(TfbertError):
    """A row does not fit the dialect in which its file is read."""

    def __init__(self, dialect: Dialect, line: int, cause: str) -> None:
        if dialect.quote == NO_QUOTE:
            manner = "with no quotes"
        else:
            manner = f"with {dialect.quote!r} as the quote"
        if dialect.separator != NO_SEPARATOR:
            manner = f"as split at {dialect.separator!r}, {manner}"
        super().__init__(
            f"{dialect.source.path}, line {line}: {cause}. It was read {manner}. If that is "
            """wrong, give --separator, or --quote "'" or --quote none. Otherwise put a cell """
            "that holds a separator, a line break or a quote in quotes, and double each quote "
            "inside it."
        )


def parse_rows(dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Yields each row below the header, with the line where it starts."""
    reader = dialect.build_reader(dialect.read_body(), strict=True)
    width = len(dialect.header)
    has_long_separator = len(dialect.separator) > 1
    line = dialect.header_line + 1
    try:
        for cells in reader:
            if has_long_separator:  # put it back where it stood within quotes
                cells = [cell.replace(NO_SEPARATOR, dialect.separator) for cell in cells]
            # In a table of one column, all but an empty line is a text.
            is_lone_text = width == 1 and len(cells) == 1
            if not is_lone_text and not any(map(str.strip, cells)):
                cells = []
            elif len(cells) != width:
                cells = _fit_to_header(dialect, cells, line)
            yield line, cells
            line = dialect.header_line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            subject = f"{dialect.source.path}, line {line}: the quoted cell"
            raise build_too_long_error(subject) from error
        raise MalformedRowError(dialect, line, f"the quotes do not pair up ({error})") from error


def _fit_to_header(dialect: Dialect, cells: list[str], line: int) -> list[str]:
    """Pads a short row, or drops a long row's blank cells. It refuses to lose any text."""
    width = len(dialect.header)
    has_extra_text = any(map(str.strip, cells[width:]))
    if len(cells) < dialect.min_cells or has_extra_text:
        expectation = "--columns names" if dialect.options.columns else "the header has"
        cause = f"{expectation} {width} cells, and this row {len(cells)}"
        raise MalformedRowError(dialect, line, cause)
    return cells[:width] + [""] * (width - len(cells))
