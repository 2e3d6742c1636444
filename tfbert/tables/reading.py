"""Opening a user's table, in whichever format it comes."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfbert.console import say
from tfbert.errors import TfbertError, listing
from tfbert.settings.checks import DataFrame
from tfbert.tables import archives, conll, json_files, parquet, squad, workbook
from tfbert.tables.class_folders import read_class_folders
from tfbert.tables.columns import MissingColumnsError, empty_table, find_header
from tfbert.tables.delimited import read_delimited
from tfbert.tables.fasttext import is_fasttext, read_fasttext
from tfbert.tables.frames import frame_table
from tfbert.tables.options import TableOptions
from tfbert.tables.source import Source
from tfbert.tables.table import Table

_TABLES = (
    ".csv",
    ".tsv",
    *parquet.SUFFIXES,
    *workbook.SUFFIXES,
    *json_files.SUFFIXES,
    *conll.SUFFIXES,
)
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zst", ".7z", ".rar", *archives.SUFFIXES)


def has_table_name(path: Path) -> bool:
    return Source(path).suffix in (*_TABLES, *archives.SUFFIXES)


def read_table(
    data: str | Path | DataFrame,
    names: Sequence[str],
    options: TableOptions = TableOptions(),  # noqa: B008  (it is frozen)
    implied: Sequence[str] = ("text", "label"),
) -> Table:
    """The table that has the named columns.

    `implied` names the texts and the label in a format that has just those, and no header.
    """
    if isinstance(data, DataFrame):
        table = frame_table(data)
    else:
        table = _read_path(Path(data), names, options, implied)
    table = replace(table, options=options)
    if next(table.rows(), None) is None:
        raise empty_table(table.path)
    if options.columns and table.header != list(options.columns):
        raise TfbertError(f"{table.path} names its own columns, so drop --columns.")
    if find_header([table.header], names) is None:
        raise MissingColumnsError(table.path, [table.header], names, is_sure=True)
    if not _is_utf8(options.encoding):
        _show_a_row(table, names[0])
    return table


def source_of(path: Path) -> Source:
    """The file or, of an archive, its one table."""
    return (
        archives.only_table(path, _TABLES)
        if Source(path).suffix in archives.SUFFIXES
        else Source(path)
    )


def _read_path(
    path: Path, names: Sequence[str], options: TableOptions, implied: Sequence[str]
) -> Table:
    text, label = implied[0], implied[-1]
    if path.is_dir():
        return read_class_folders(path, options.encoding, text, label, has_table_name)
    if not path.is_file():
        problem = "is a pipe, and a table is read twice" if path.exists() else "does not exist"
        raise TfbertError(f"{path} {problem}. Give --data the path of a table's file.")
    source = source_of(path)
    source.unpacked_size()  # for its limit
    if source.member and (others := archives.other_files(source)):
        say(f"{path}: reading {source.member}, and not {listing(others, 5)}.")
    if source.suffix in UNREAD:
        raise TfbertError(f"{path} is a {source.suffix} file. Save the table as .csv or .xlsx.")
    if source.suffix in parquet.SUFFIXES:
        return parquet.read_parquet(source)
    if source.suffix in workbook.SUFFIXES:
        return workbook.read_workbook(source, names, options)
    if squad.is_squad(source, options.encoding):
        return squad.read_squad(source, options.encoding, implied)
    if source.suffix in json_files.SUFFIXES:
        return json_files.read_json_table(source, names, options)
    if conll.is_conll(source, names, options):
        return conll.read_conll(source, names, options, text, label)
    if not options.is_delimited and is_fasttext(source, options.encoding):
        return read_fasttext(source, options.encoding, text, label)
    return read_delimited(source, names, options)


def _is_utf8(encoding: str) -> bool:
    try:
        return codecs.lookup(encoding).name.startswith("utf-8")
    except LookupError:
        return True  # a format that got this far has no use for it


def _show_a_row(table: Table, column: str) -> None:
    """Many encodings decode any bytes, so only a reader can tell whether it is the right one."""
    chunk = next(table.chunks([column]))
    texts = list(zip(chunk.places, chunk.columns[0], strict=True))
    place, text = next((each for each in texts if not each[1].isascii()), texts[0])
    start = max(0, next((n for n, c in enumerate(text) if not c.isascii()), 0) - 40)
    say(f"As {table.options.encoding}, {table.place(place)} reads {text[start : start + 100]!r}.")
