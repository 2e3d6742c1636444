"""Opens a table: reads it in its format, checks it, and adapts it for training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfbert.data.tables.adapting import adapt_for_training, is_known_export
from tfbert.data.tables.dataframes import read_dataframe
from tfbert.data.tables.formats import read_path
from tfbert.data.tables.header import MissingColumnsError, find_columns, split_dotted_name
from tfbert.data.tables.source import is_utf8
from tfbert.data.tables.surveys import is_survey_export
from tfbert.data.tables.table import Table, build_no_rows_error
from tfbert.io.console import say
from tfbert.runtime.cells import CellError, read_text_cell
from tfbert.runtime.errors import TfbertError
from tfbert.settings.flags import DataFrame
from tfbert.settings.table import TableOptions

# The sample of a cell that lets a person check --encoding.
_MAX_SAMPLE_CHARACTERS = 100
_MAX_LEADING_ASCII_CHARACTERS = 40


def read_table(
    data: str | Path | DataFrame,
    names: Sequence[str],
    options: TableOptions = TableOptions(),  # noqa: B008  (it is frozen)
    implied: Sequence[str] = ("text", "label"),
) -> Table:
    """Opens a file, a folder, a pattern or a DataFrame as a table with a row for each example.

    `names` are the columns that the table must have, starting with a text column. `implied` names
    the text columns and then the label column for a format that has no header, such as fastText's.
    """
    if isinstance(data, DataFrame):
        table = read_dataframe(data)
    else:
        table = _read_table_or_export(Path(data), names, options, implied)
    table = replace(table, options=options)

    if not table.has_rows():
        raise build_no_rows_error(table.path)
    file_columns = [name for name in table.header if name not in table.partition_columns]
    if options.columns and file_columns != list(options.columns):
        raise TfbertError(f"{table.path} names its own columns, so drop --columns.")
    table = adapt_for_training(table, names, implied)
    if not is_utf8(options.encoding):
        _print_encoding_sample(table)
    return table


def _read_table_or_export(
    path: Path, names: Sequence[str], options: TableOptions, implied: Sequence[str]
) -> Table:
    """Reads a file that has the named columns, or from which an adapter may yet make them."""
    try:
        return read_path(path, names, options, implied)
    except MissingColumnsError as error:
        header = _choose_header(error)
        if not is_known_export(header) and not _may_hold_nested(header, error.missing):
            raise
    # A reader finds the header by its names, so it is now asked for those that the file has.
    return read_path(path, header, options, implied)


def _choose_header(error: MissingColumnsError) -> list[str]:
    """Returns the names in the row that is most likely the header."""
    # A survey's second header has more cells than its first, and so looks more like one.
    survey_headers = [row for row in error.top_rows if is_survey_export(row)]
    row = survey_headers[0] if survey_headers else error.header
    return [str(cell) for cell in row if str(cell).strip()]


def _may_hold_nested(header: Sequence[str], names: Sequence[str]) -> bool:
    """Tells whether a name such as `data.content` starts with one of the header's columns."""
    for name in names:
        for column, _ in split_dotted_name(name):
            if find_columns(header, column):
                return True
    return False


def _print_encoding_sample(table: Table) -> None:
    """Prints the first cell that is not ASCII.

    Many encodings decode any bytes, so only a person can tell whether the named one is right.
    """
    encoding = table.options.encoding
    for place, row in table.rows():
        for cell in row:
            try:
                text = read_text_cell(cell, encoding)
            except CellError:
                continue  # if the task reads this cell, the fault is reported then
            if not text.isascii():
                say(f"As {encoding}, {table.place(place)} reads {_cut_sample(text)!r}.")
                return
    say(f"As {encoding}, every row of {table.path} is plain ASCII.")


def _cut_sample(text: str) -> str:
    """Returns the part of a text around its first character that is not ASCII."""
    first = next(index for index, character in enumerate(text) if not character.isascii())
    start = max(0, first - _MAX_LEADING_ASCII_CHARACTERS)
    return text[start : start + _MAX_SAMPLE_CHARACTERS]
