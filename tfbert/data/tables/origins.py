"""What a file holds beside its cells, which an output of the same format keeps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tfbert.data.tables.source import Source


@dataclass(frozen=True)
class ArrowOrigin:
    """The typed columns of a Parquet or Arrow file."""

    schema: pa.Schema
    batches: Callable[[], Iterator[pa.RecordBatch]]
    has_int96_timestamps: bool = False  # as Spark and Hive write them
    cut_timestamps: int = 0  # how many of those have lost their nanoseconds in `batches`
    row_numbers: range | None = None  # an unnamed index that pandas keeps in the metadata alone


@dataclass(frozen=True)
class SheetOrigin:
    """Where a table stands in its workbook. Rows and columns count from 1."""

    source: Source
    name: str
    other_sheets: int
    header_row: int  # 0 if --columns names the columns
    columns: Sequence[int]  # the sheet's column for each of the table's


class ErrorValue(str):
    """A spreadsheet's error, such as #N/A. It is written again, but is no text and no label."""
