"""Chooses the reader for a file, a folder or a pattern."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfbert.data.tables.archives import list_other_members
from tfbert.data.tables.class_folders import read_class_folders
from tfbert.data.tables.conll import is_conll, read_conll
from tfbert.data.tables.delimited import read_delimited
from tfbert.data.tables.excel import read_workbook
from tfbert.data.tables.fasttext import is_fasttext, read_fasttext
from tfbert.data.tables.file_names import UNSUPPORTED_SUFFIXES, find_table_source
from tfbert.data.tables.json_files import JSON_SUFFIXES, read_json_table
from tfbert.data.tables.parquet import PARQUET_SUFFIXES, read_arrow, read_parquet
from tfbert.data.tables.parts.finding import names_parts
from tfbert.data.tables.parts.joining import read_parts
from tfbert.data.tables.parts.stale_files import refuse_versioned_table
from tfbert.data.tables.saved_datasets import is_saved_dataset, read_saved_dataset
from tfbert.data.tables.sheets import WORKBOOK_SUFFIXES
from tfbert.data.tables.source import Source
from tfbert.data.tables.squad import is_squad, read_squad
from tfbert.data.tables.table import Table
from tfbert.io.console import say
from tfbert.runtime.errors import TfbertError, list_quoted
from tfbert.settings.table import TableOptions

# These are text, and would otherwise be refused as CSV with the wrong columns.
_UNSUPPORTED_TEXT_FORMATS = {
    ".arff": "Weka's ARFF",
    ".yml": "YAML, as Rasa's training data is",
    ".yaml": "YAML, as Rasa's training data is",
    ".xml": "XML",
    ".html": "a web page",
    ".htm": "a web page",
}


def read_path(
    path: Path, names: Sequence[str], options: TableOptions, implied: Sequence[str]
) -> Table:
    """Reads a file, a folder or a pattern as it is. The arguments are as in `read_table`."""
    if is_saved_dataset(path):
        return read_saved_dataset(path, options)
    if names_parts(path):
        return read_parts(path, names, options)
    if path.is_dir():
        refuse_versioned_table(path)
        return read_class_folders(path, options.encoding, text=implied[0], label=implied[-1])

    source = _locate_source(path)
    if source.suffix in UNSUPPORTED_SUFFIXES:
        raise TfbertError(f"{path} is a {source.suffix} file. Save the table as .csv or .xlsx.")
    if source.suffix in PARQUET_SUFFIXES:
        return read_parquet(source, options)
    if source.suffix == ".arrow":
        return read_arrow(path, [source], options)
    if source.suffix in WORKBOOK_SUFFIXES:
        return read_workbook(source, names, options)
    if source.suffix in _UNSUPPORTED_TEXT_FORMATS and not options.is_delimited:
        raise TfbertError(
            f"{path} is {_UNSUPPORTED_TEXT_FORMATS[source.suffix]}, which tfbert does not read. "
            "Save it as CSV or JSON Lines, with a row for each text and a column for its label."
        )
    table = _read_text_file(source, names, options, implied)
    return replace(table, has_byte_order_mark=source.has_byte_order_mark())


def _locate_source(path: Path) -> Source:
    """Checks that the file can be read, and says which other files an archive holds."""
    if not path.is_file():
        problem = "is a pipe, and a table is read twice" if path.exists() else "does not exist"
        raise TfbertError(f"{path} {problem}. Give --data the path of a table's file.")
    source = find_table_source(path)
    source.check_unpacked_limit()
    if source.member:
        other_members = list_other_members(source)
        if other_members:
            say(f"{path}: reading {source.member!r}, and not {list_quoted(other_members, 5)}.")
    return source


def _read_text_file(
    source: Source, names: Sequence[str], options: TableOptions, implied: Sequence[str]
) -> Table:
    text = implied[0]
    label = implied[-1]
    if is_squad(source, options.encoding):
        return read_squad(source, options.encoding, implied)
    if source.suffix in JSON_SUFFIXES:
        return read_json_table(source, names, options)
    if is_conll(source, names, options):
        return read_conll(source, names, options, text=text, label=label)
    if not options.is_delimited and is_fasttext(source, options.encoding):
        return read_fasttext(source, options.encoding, text=text, label=label)
    return read_delimited(source, names, options)
