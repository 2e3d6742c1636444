"""Opens one part. Its first bytes tell its format, since many exporters write no suffix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfbert.data.tables.delimited import read_delimited
from tfbert.data.tables.file_names import has_table_name
from tfbert.data.tables.header import find_columns
from tfbert.data.tables.json_files import JSON_SUFFIXES, read_json_lines
from tfbert.data.tables.origins import ArrowOrigin
from tfbert.data.tables.parquet import PARQUET_SUFFIXES, read_parquet
from tfbert.data.tables.source import BYTE_ORDER_MARK, Source
from tfbert.data.tables.table import Table
from tfbert.runtime.errors import TfbertError
from tfbert.settings.table import TableOptions

PARQUET = "Parquet"
JSON_LINES = "JSON Lines"
CSV = "CSV"

_GZIP_MARK = b"\x1f\x8b"
_PARQUET_MARK = b"PAR1"
_AVRO_MARK = b"Obj\x01"
_UNREAD_SUFFIXES = (".orc", ".avro", ".snappy", ".deflate", ".lz4", ".lzo", ".br", ".zst")
_SNIFFED_BYTES = 64


@dataclass(frozen=True)
class Part:
    """One file of a table."""

    table: Table  # as the file has it, without the partition's columns
    format: str
    partition: dict[str, str | None]  # the cells of the columns that only its folders name
    row_count: int  # with the empty rows


def open_part(
    path: Path, partition: dict[str, str | None], names: Sequence[str], options: TableOptions
) -> Part | None:
    """Opens a part, or returns None if it has no rows. `names` are as in `read_table`."""
    with path.open("rb") as file:
        source = Source(path, is_gzip=file.read(len(_GZIP_MARK)) == _GZIP_MARK)
    part_format = _detect_format(source, options)
    if part_format is None:
        return None

    if part_format == PARQUET:
        table = read_parquet(source, options).as_given()
    elif part_format == JSON_LINES:
        table = read_json_lines(source, options)
    else:
        names_in_file = [name for name in names if not find_columns(list(partition), name)]
        table = read_delimited(source, names_in_file or names, options)
        table = replace(table, has_byte_order_mark=source.has_byte_order_mark())

    if isinstance(table.origin, ArrowOrigin):
        row_count = sum(len(batch) for batch in table.origin.batches())
    else:
        row_count = sum(1 for _ in table.all_rows())
    if not row_count:
        return None
    # Some exporters also keep a partition's column in the file, where it has its type.
    partition = {name: cell for name, cell in partition.items() if not table.has(name)}
    return Part(table, part_format, partition, row_count)


def _detect_format(source: Source, options: TableOptions) -> str | None:
    """Returns a part's format, or None for a file that holds nothing."""
    with source.open() as file:
        start = file.read(_SNIFFED_BYTES)
    if not start:
        return None
    if start.startswith(_PARQUET_MARK) or source.suffix in PARQUET_SUFFIXES:
        return PARQUET

    is_text_table = source.suffix in (".csv", ".tsv", *JSON_SUFFIXES)
    is_other_table = has_table_name(source.path) and not is_text_table
    if is_other_table or source.suffix in _UNREAD_SUFFIXES or start.startswith(_AVRO_MARK):
        raise TfbertError(
            f"{source.path} cannot be a part of a table. Parts are Parquet, or CSV or JSON Lines "
            "that is plain or compressed with gzip, bzip2 or xz. Give --data one file, or a "
            "pattern that matches only such parts."
        )

    lines = (line.lstrip(BYTE_ORDER_MARK).strip() for line in source.read_lines(options.encoding))
    first_line = next(filter(None, lines), None)
    if first_line is None:
        return None
    if is_text_table:
        return JSON_LINES if source.suffix in JSON_SUFFIXES else CSV
    return JSON_LINES if first_line.startswith("{") and not options.is_delimited else CSV
