"""Writes a table atomically, in the format that its file's name asks for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from tfbert.data.tables.column_chunks import ColumnChunks, transpose_into_chunks
from tfbert.data.tables.csv_writer import write_csv
from tfbert.data.tables.file_names import UNSUPPORTED_SUFFIXES
from tfbert.data.tables.json_files import JSON_SUFFIXES
from tfbert.data.tables.json_writer import write_json_rows
from tfbert.data.tables.parquet import PARQUET_SUFFIXES
from tfbert.data.tables.parquet_writer import convert_cells, write_parquet
from tfbert.data.tables.sheets import WORKBOOK_SUFFIXES
from tfbert.data.tables.source import COMPRESSIONS, Source
from tfbert.data.tables.table import Cells, ColumnType
from tfbert.data.tables.xlsx_limits import check_fits_a_sheet
from tfbert.io.console import say, warn
from tfbert.io.output_file import atomic_file
from tfbert.runtime.errors import counted


def write_table(path: Path, header: Sequence[str], rows: Cells) -> None:
    """Writes rows of cells atomically, in the format that the path's suffix names."""
    write_column_chunks(path, header, transpose_into_chunks(rows))


def write_column_chunks(
    path: Path,
    header: Sequence[str],
    chunks: ColumnChunks,
    count: int = 0,
    *,
    types: Sequence[ColumnType] | None = None,
    with_byte_order_mark: bool = False,
) -> None:
    """Writes the chunks, and counts the cells that the format cannot hold as they are.

    `count` is the number of rows, for a format that has a limit. `types` are for Parquet, and the
    byte order mark is for CSV.
    """
    suffix = Source(path).suffix
    if suffix == ".xlsx":
        check_fits_a_sheet(count, len(header))
    elif suffix in UNSUPPORTED_SUFFIXES or suffix in WORKBOOK_SUFFIXES:
        warn(f"{path} will hold CSV, as tfbert writes no {suffix}. It writes .xlsx and .parquet.")
    changes = Counter[str]()
    with open_output(path) as file:
        if suffix in PARQUET_SUFFIXES:
            if not types:
                types = [None] * len(header)
            scratch = path.resolve().parent
            with convert_cells(make_unique(header), types, chunks, scratch=scratch) as cells:
                write_parquet(file, cells)
        elif suffix in JSON_SUFFIXES:
            write_json_rows(file, make_unique(header), chunks, is_array=suffix == ".json")
        elif suffix == ".xlsx":
            from tfbert.data.tables.xlsx_writer import write_workbook  # openpyxl is slow to import

            changes = write_workbook(file, header, chunks)
        else:
            changes = write_csv(
                file,
                header,
                chunks,
                separator="\t" if suffix == ".tsv" else ",",
                encoding="utf-8-sig" if with_byte_order_mark else "utf-8",
            )
    for change, changed_cells in changes.items():
        count_of_cells = counted(changed_cells, "cell")
        say(f"{path}: {count_of_cells} {change}. Parquet and JSON Lines change none.")


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that becomes `path` only once it is whole. A name such as .gz compresses it."""
    with atomic_file(path) as partial, ExitStack() as stack:
        file: Any = stack.enter_context(partial.open("wb"))
        compress = COMPRESSIONS.get(path.suffix.lower())
        if compress:
            file = stack.enter_context(compress(file, "wb"))
        if compress and Source(path).suffix in WORKBOOK_SUFFIXES:
            workbook = BytesIO()  # its writer seeks backwards, which a compressed file cannot
            yield workbook
            file.write(workbook.getbuffer())
        else:
            yield file


def holds_lists(path: Path) -> bool:
    """Tells whether a cell in the file's format can be a list."""
    suffix = Source(path).suffix
    return suffix in PARQUET_SUFFIXES or suffix in JSON_SUFFIXES


def make_unique(header: Sequence[str]) -> list[str]:
    """Returns a header without repeats. As in pandas, a second "name" becomes "name.1"."""
    names: list[str] = []
    for name in header:
        unique_name = name
        number = 0
        while unique_name in names or (number > 0 and unique_name in header):
            number += 1
            unique_name = f"{name}.{number}"
        names.append(unique_name)
    return names
