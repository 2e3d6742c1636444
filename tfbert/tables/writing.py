"""Writing a table in the format that its file's name says."""

import json
import math
import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from tfbert.console import counted, say, warn
from tfbert.outputs import whole_file
from tfbert.tables import json_files, parquet, spreadsheet
from tfbert.tables.cells import as_text, plain
from tfbert.tables.reading import UNREAD
from tfbert.tables.source import COMPRESSED, Source
from tfbert.tables.spreadsheet import Cells
from tfbert.tables.table import CHUNK_ROWS

_NO_COMMON_TYPE = (pa.ArrowException, OverflowError, TypeError)


def write_table(path: Path, header: Sequence[str], rows: Cells, count: int = 0) -> None:
    """`count` is the number of rows, for a format that has a limit."""
    suffix, changes = Source(path).suffix, Counter[str]()
    if suffix == ".xlsx":
        spreadsheet.check_fits_a_sheet(count, len(header))
    elif suffix in (*UNREAD, ".xlsm"):
        warn(f"{path} will hold CSV, as tfbert writes no {suffix}. It writes .xlsx and .parquet.")
    with whole_file(path) as partial, ExitStack() as stack:
        file: Any = stack.enter_context(partial.open("wb"))
        if compress := COMPRESSED.get(path.suffix.lower()):
            file = stack.enter_context(compress(file, "wb"))
        if suffix in parquet.SUFFIXES:
            _write_parquet(file, _unique(header), rows, partial.parent)
        elif suffix in json_files.SUFFIXES:
            _write_json(file, _unique(header), rows, is_array=suffix == ".json")
        elif suffix == ".xlsx":
            changes = spreadsheet.write_workbook(file, header, rows)
        else:
            changes = spreadsheet.write_csv(file, header, rows, "\t" if suffix == ".tsv" else ",")
    for change, cells in changes.items():
        say(f"{path}: {counted(cells, 'cell')} {change}. Parquet and JSON Lines change none.")


def holds_lists(path: Path) -> bool:
    return Source(path).suffix in (*parquet.SUFFIXES, *json_files.SUFFIXES)


def _unique(header: Sequence[str]) -> list[str]:
    """A second `name` is `name.1`, as in pandas."""
    names: list[str] = []
    for name in header:
        free, number = name, 0
        while free in names or (number and free in header):
            free = f"{name}.{(number := number + 1)}"
        names.append(free)
    return names


def _write_json(file: IO[bytes], header: Sequence[str], rows: Cells, is_array: bool) -> None:
    def valid(cell: object) -> Any:
        if isinstance(value := plain(cell), list | tuple):
            return list(map(valid, value))
        if isinstance(value, dict):
            return {as_text(key): valid(each) for key, each in value.items()}
        is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
        return value if value is None or is_number else as_text(value)

    file.write(b"[\n" if is_array else b"")
    for number, row in enumerate(rows):
        line = json.dumps(dict(zip(header, map(valid, row), strict=True)), ensure_ascii=False)
        file.write(f"{',' if is_array and number else ''}{line}\n".encode())
    file.write(b"]\n" if is_array else b"")


def _write_parquet(file: IO[bytes], header: Sequence[str], rows: Cells, scratch: Path) -> None:
    """A column's type is known only after its last row, so the rows wait on disk until then."""
    with TemporaryFile(dir=scratch) as spool:
        remaining, count = iter(rows), 0
        while some := [list(map(plain, row)) for row in islice(remaining, CHUNK_ROWS)]:
            pickle.dump(list(zip(*some, strict=True)), spool)
            count += 1

        def chunks() -> Iterator[list[Sequence[object]]]:
            spool.seek(0)
            return (pickle.load(spool) for _ in range(count))

        types: list[pa.DataType | None] = [pa.null()] * len(header)  # None is text, for a mixture
        for _ in range(2):  # the second pass checks early rows against a type that widened later
            for columns in chunks():
                types = list(map(_widened, types, columns))
        schema = pa.schema(
            zip(header, (pa.string() if t is None else t for t in types), strict=True)
        )
        with ParquetWriter(file, schema) as writer:
            for columns in chunks():
                writer.write(pa.Table.from_arrays(list(map(_array, types, columns)), schema=schema))


def _widened(known: pa.DataType | None, cells: Sequence[object]) -> pa.DataType | None:
    if known is None:
        return None
    try:
        both = [pa.schema({"": each}) for each in (known, pa.array(cells).type)]
        common = pa.unify_schemas(both, promote_options="permissive").types[0]
        pa.array(cells, common)
    except _NO_COMMON_TYPE:
        return None
    return None if "struct<>" in str(common) else common  # Parquet has no empty struct


def _array(kind: pa.DataType | None, cells: Sequence[object]) -> pa.Array:
    if kind is None:
        return pa.array([None if cell is None else as_text(cell) for cell in cells], pa.string())
    return pa.array(cells, kind)
