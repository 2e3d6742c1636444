"""Tells tables from other files by their names."""

from pathlib import Path

from tfbert.data.tables.archives import find_only_table
from tfbert.data.tables.conll import CONLL_SUFFIXES
from tfbert.data.tables.json_files import JSON_SUFFIXES
from tfbert.data.tables.parquet import PARQUET_SUFFIXES
from tfbert.data.tables.sheets import WORKBOOK_SUFFIXES
from tfbert.data.tables.source import Source

_TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".arrow",
    *PARQUET_SUFFIXES,
    *WORKBOOK_SUFFIXES,
    *JSON_SUFFIXES,
    *CONLL_SUFFIXES,
)
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz")
# An archive is among these, since one within another is not read, and none is written.
UNSUPPORTED_SUFFIXES = (".xlsb", ".numbers", ".zst", ".7z", ".rar", *_ARCHIVE_SUFFIXES)


def has_table_name(path: Path) -> bool:
    """Tells whether a file is named like a table, or like an archive that may hold one."""
    suffix = Source(path).suffix
    return suffix in _TABLE_SUFFIXES or suffix in _ARCHIVE_SUFFIXES


def find_table_source(path: Path) -> Source:
    """Returns the one table in an archive, or else the file itself."""
    source = Source(path)
    if source.suffix in _ARCHIVE_SUFFIXES:
        return find_only_table(path, _TABLE_SUFFIXES)
    return source
