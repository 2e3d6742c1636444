"""Reads delimited text, such as CSV: works out a file's separator, header and quoting."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tfbert.data.tables.dialect import (
    NO_QUOTE,
    NO_SEPARATOR,
    Dialect,
    MalformedRowError,
    parse_rows,
)
from tfbert.data.tables.header import (
    HEADER_SEARCH_ROWS,
    MissingColumnsError,
    count_present_names,
    find_columns,
    find_header,
    has_columns,
    refuse_second_header,
    report_title,
)
from tfbert.data.tables.source import Source
from tfbert.data.tables.table import Table, build_no_rows_error
from tfbert.io.console import warn
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.limits import MAX_CELL_CHARACTERS
from tfbert.settings.table import TableOptions

_SEPARATORS = ("\t", ",", ";", "|")  # of two that fit equally well, the earlier wins


@dataclass(frozen=True)
class _Sample:
    """The first lines of a file that hold anything, as each possible separator splits them."""

    source: Source
    options: TableOptions
    lines: list[str]
    line_numbers: list[int]
    rows_by_separator: dict[str, list[list[str]]]


def read_delimited(source: Source, names: Sequence[str], options: TableOptions) -> Table:
    """Returns the table of a delimited file that has the named columns."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    dialect = _find_dialect(source, names, options)
    if options.quote is None and dialect.separator in ("\t", NO_SEPARATOR):
        dialect = _choose_quoting(dialect)
    header = list(dialect.header)
    return Table(
        source.path,
        unit="line",
        header=header,
        all_rows=lambda: parse_rows(dialect),
        holds_only_text=True,
        column_types=lambda: [pa.string()] * len(header),
    )


def _find_dialect(source: Source, names: Sequence[str], options: TableOptions) -> Dialect:
    sample = _read_sample(source, options)
    if options.columns:
        dialect = _find_dialect_without_header(sample, names)
    else:
        dialect = _find_dialect_by_header(sample, names)
    if len(dialect.header) <= 1:
        dialect = replace(dialect, separator=NO_SEPARATOR, has_space_after_separator=False)
    text_index = find_columns(dialect.header, names[0])[0]
    return replace(dialect, min_cells=text_index + 1)


def _read_sample(source: Source, options: TableOptions) -> _Sample:
    lines = []
    line_numbers = []
    for number, line in enumerate(source.read_lines(options.encoding), 1):
        if line.strip():
            lines.append(line)
            line_numbers.append(number)
        if len(lines) == HEADER_SEARCH_ROWS:
            break
    if not lines:
        raise build_no_rows_error(source.path)

    def split_line(line: str, separator: str) -> list[str]:
        dialect = _guess_dialect(source, options, separator, text=line)
        return next(dialect.build_reader([line], strict=False))

    separators = [options.separator] if options.separator else _SEPARATORS
    rows_by_separator = {}
    for separator in separators:
        rows_by_separator[separator] = [split_line(line, separator) for line in lines]
    return _Sample(source, options, lines, line_numbers, rows_by_separator)


def _guess_dialect(source: Source, options: TableOptions, separator: str, text: str) -> Dialect:
    """Returns a dialect that skips spaces if one follows every separator in `text`."""
    count = text.count(separator)
    is_always_spaced = count > 0 and text.count(f"{separator} ") == count
    return Dialect(
        source,
        options,
        separator=separator,
        has_space_after_separator=is_always_spaced and separator != " ",
        quote=options.quote or '"',
    )


def _find_dialect_by_header(sample: _Sample, names: Sequence[str]) -> Dialect:
    """Takes the separator that finds the header earliest, and then splits it into most cells."""
    path = sample.source.path
    header_indices = {}
    for separator, rows in sample.rows_by_separator.items():
        index = find_header(rows, names)
        if index is not None:
            header_indices[separator] = index
    if not header_indices:
        rows = _choose_likeliest_rows(sample, names)
        raise MissingColumnsError(path, rows, names, first_line=sample.lines[0])

    def rank(separator: str) -> tuple[int, int]:
        index = header_indices[separator]
        return index, -len(sample.rows_by_separator[separator][index])

    separator = min(header_indices, key=rank)
    index = header_indices[separator]
    rows = sample.rows_by_separator[separator]
    header_line = sample.line_numbers[index]
    report_title(path, "line", header_place=header_line, rows_above=rows[:index])
    dialect = _guess_dialect(sample.source, sample.options, separator, text=sample.lines[index])
    return replace(dialect, header=rows[index], header_line=header_line)


def _find_dialect_without_header(sample: _Sample, names: Sequence[str]) -> Dialect:
    """Returns the dialect of a file whose columns are named by --columns."""
    path = sample.source.path
    header = list(sample.options.columns)
    separator = _choose_separator_by_width(sample, width=len(header))
    refuse_second_header(path, sample.rows_by_separator[separator][0], header)
    if not has_columns(header, names):
        raise MissingColumnsError(path, [header], names, is_sure=True)
    # All lines decide, since one text that holds ", " does not make spaces part of the layout.
    dialect = _guess_dialect(sample.source, sample.options, separator, text="".join(sample.lines))
    return replace(dialect, header=header)


def _choose_separator_by_width(sample: _Sample, width: int) -> str:
    """Returns the separator that splits the most lines into `width` cells. A tab wins a tie."""
    counts = {}
    for separator, rows in sample.rows_by_separator.items():
        counts[separator] = sum(1 for row in rows if len(row) == width)
    best_count = max(counts.values())
    best = [separator for separator, count in counts.items() if count == best_count]
    is_clear = best_count > 0 and (len(best) == 1 or best[0] == "\t")
    if width == 1 or is_clear:
        return best[0]

    if best_count > 0:
        problem = f"both {best[0]!r} and {best[1]!r} split it into {counted(width, 'column')}"
    else:
        first_row = _choose_likeliest_rows(sample, names=())[0]
        columns = counted(len(first_row), "column")
        problem = f"--columns names {width}, but it seems to have {columns}"
    raise TfbertError(
        f"{sample.source.path}: {problem}. Line 1 is {sample.lines[0].strip()[:100]!r}. "
        "Give --columns a name for each, and --separator what stands between them."
    )


def _choose_likeliest_rows(sample: _Sample, names: Sequence[str]) -> list[list[str]]:
    """Returns the first rows as the likeliest separator splits them, for a message.

    That separator finds the most names, or else gives the most rows of one width. If none does
    either, only the first row is returned.
    """

    def score(rows: list[list[str]]) -> tuple[int, int]:
        name_count = max(count_present_names(row, names) for row in rows)
        widths = [len(row) for row in rows if len(row) > 1]
        equally_wide = max((widths.count(width) for width in widths), default=0)
        is_plausible = 2 * equally_wide > len(rows) or len(rows[0]) > 1
        return name_count, equally_wide if is_plausible else 0

    best_rows = max(sample.rows_by_separator.values(), key=score)
    return best_rows[:1] if score(best_rows) == (0, 0) else best_rows


def _choose_quoting(quoted: Dialect) -> Dialect:
    """Decides whether " quotes a cell, or is just a character.

    Tab-separated files often use no quoting, as GLUE's do not.
    """
    path = quoted.source.path
    unquoted = replace(quoted, quote=NO_QUOTE)
    try:
        doubtful_lines = list(_find_merged_rows(quoted))
    except MalformedRowError as error:
        if _can_parse(unquoted):
            return unquoted
        raise error from None
    if not doubtful_lines or not _can_parse(unquoted):
        return quoted

    if quoted.separator == NO_SEPARATOR:
        warn(
            f"{path}, line {doubtful_lines[0]}: a quoted text runs on, and counts as one row. "
            "If each line is a row, add --quote none."
        )
        return quoted
    if all(_is_full_row(quoted, line) for line in quoted.read_body() if line.strip()):
        return unquoted
    raise TfbertError(
        f"{path}, line {doubtful_lines[0]}: a quote opens here and closes on a later line, so "
        """this may be one row or several. Add --quote '"' for one, or --quote none for several."""
    )


def _find_merged_rows(dialect: Dialect) -> Iterator[int]:
    """Yields the first line of each row that may really be several.

    Two stray quotes can pair up, and swallow lines that are each a full row.
    """
    for line_number, cells in parse_rows(dialect):
        text = dialect.separator.join(cells).strip("\r\n")
        lines = text.replace("\r", "\n").split("\n")
        if len(lines) == 1:
            continue
        full_rows = [line for line in lines if _is_full_row(dialect, line)]
        if len(full_rows) > 1:
            yield line_number


def _is_full_row(dialect: Dialect, line: str) -> bool:
    return line.count(dialect.separator) == len(dialect.header) - 1


def _can_parse(dialect: Dialect) -> bool:
    try:
        for _ in parse_rows(dialect):
            pass
    except MalformedRowError:
        return False
    return True
