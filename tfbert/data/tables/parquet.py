"""Parquet files."""

import pickle
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import pyarrow as pa
from pyarrow import ArrowException, parquet
from pyarrow.parquet import ParquetWriter

from tfbert.data.tables.source import Source, check_unpacked, not_whole
from tfbert.data.tables.table import CHUNK_ROWS, Cells, Rows, Table
from tfbert.runtime.cells import as_text, plain

PARQUET_SUFFIXES = (".parquet", ".pq")

_NO_COMMON_TYPE = (pa.ArrowException, OverflowError, TypeError)


def read_parquet(source: Source) -> Table:
    try:
        with source.open() as file:
            schema, groups = parquet.read_schema(file), parquet.read_metadata(file)
    except ArrowException as error:
        raise not_whole(source.path, error) from error
    sizes = (groups.row_group(n).total_byte_size for n in range(groups.num_row_groups))
    check_unpacked(source.path, sum(sizes))
    stored = [name for name in schema.names if not name.startswith("__index_level_")]
    # pandas keeps an index of evenly spaced numbers, such as ids, in the metadata alone.
    spaced = {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"]
    }

    def cells() -> Iterator[Sequence[object]]:
        try:
            with source.open() as file:
                for batch in parquet.ParquetFile(file).iter_batches(CHUNK_ROWS, columns=stored):
                    yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except ArrowException as error:
            raise not_whole(source.path, error) from error

    def rows() -> Rows:
        for n, row in enumerate(cells()):
            yield n + 1, (*(index[n] for index in spaced.values()), *row)

    return Table(source.path, "row", [*spaced, *stored], rows)


def write_parquet(file: IO[bytes], header: Sequence[str], rows: Cells, scratch: Path) -> None:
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
        stored = [pa.string() if each is None else each for each in types]
        schema = pa.schema(zip(header, stored, strict=True))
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
