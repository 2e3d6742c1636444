"""Writes Parquet. A column has the type that is given for it, or else that of all its cells."""

import json
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from tfbert.data.tables.column_chunks import ColumnChunks
from tfbert.data.tables.origins import ArrowOrigin
from tfbert.data.tables.table import CHUNK_ROWS, ColumnType
from tfbert.runtime.cells import as_text, to_python_value
from tfbert.runtime.decoder import Column

_NO_COMMON_TYPE = (pa.ArrowException, OverflowError, TypeError)


@dataclass(frozen=True)
class TypedCells:
    """Rows as Arrow batches, which can be read once."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]


def write_parquet(file: IO[bytes], cells: TypedCells) -> None:
    """Writes the batches as a new Parquet file."""
    with ParquetWriter(file, cells.schema) as writer:
        for batch in cells.batches:
            writer.write(batch)


def write_beside_origin(
    file: IO[bytes],
    origin: ArrowOrigin,
    names: dict[str, str | None],
    top: Sequence[int],
    added: TypedCells,
    selection: Sequence[str] = (),
) -> None:
    """Writes the columns of a Parquet or Arrow file untouched, and `added` after them.

    `names` gives a column another name, or with None leaves it out. The rows at the indices `top`
    come first, as they do in `added`. A `selection` names the only columns to write, in order.
    """
    if top and origin.row_numbers is not None:
        origin = _store_row_numbers(origin, origin.row_numbers)
    kept = []
    fields = []
    for index, field in enumerate(origin.schema):
        name = names.get(field.name, field.name)
        if name is not None:
            kept.append(index)
            fields.append(field.with_name(name))
    schema = pa.schema([*fields, *added.schema], drop_pandas_columns(origin.schema, names))
    written_schema = _select_fields(schema, selection) if selection else schema
    is_int96 = origin.has_int96_timestamps
    with ParquetWriter(file, written_schema, use_deprecated_int96_timestamps=is_int96) as writer:
        given_chunks = _regroup_into_chunks(_move_to_top(origin, top), origin.schema)
        added_chunks = _regroup_into_chunks(added.batches, added.schema)
        for given_chunk, added_chunk in zip(given_chunks, added_chunks, strict=True):
            columns = [*given_chunk.select(kept).columns, *added_chunk.columns]
            chunk = pa.Table.from_arrays(columns, schema=schema)
            writer.write(chunk.select(selection) if selection else chunk)


def _select_fields(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    """Returns a schema of these columns, whose metadata describes no other."""
    left_out = [name for name in schema.names if name not in names]
    metadata = drop_pandas_columns(schema, left_out)
    if b"huggingface" in metadata:
        description = json.loads(metadata[b"huggingface"])
        features = description.get("info", {}).get("features") or {}
        for name in left_out:
            features.pop(name, None)
        metadata[b"huggingface"] = json.dumps(description).encode()
    if b"pandas" in metadata:
        description = json.loads(metadata[b"pandas"])
        indices = description["index_columns"]
        description["index_columns"] = [index for index in indices if index not in left_out]
        metadata[b"pandas"] = json.dumps(description).encode()
    # Spark trusts its own copy of the schema over the file's.
    metadata.pop(b"org.apache.spark.sql.parquet.row.metadata", None)
    return pa.schema([schema.field(name) for name in names], metadata)


def _store_row_numbers(origin: ArrowOrigin, numbers: range) -> ArrowOrigin:
    """Makes a column of an unnamed RangeIndex, as pandas does once the rows are out of order."""
    name = "__index_level_0__"
    if name in origin.schema.names:
        return origin
    pandas_metadata = origin.schema.pandas_metadata
    pandas_metadata["index_columns"] = [name]
    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    pandas_metadata["columns"].append({"name": None, "field_name": name, **types})
    metadata = origin.schema.metadata | {b"pandas": json.dumps(pandas_metadata).encode()}
    schema = pa.schema([*origin.schema, pa.field(name, pa.int64())], metadata)

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in origin.batches():
            index = pa.array(numbers[start : start + len(batch)], pa.int64())
            yield pa.RecordBatch.from_arrays([*batch.columns, index], schema=schema)
            start += len(batch)

    return replace(origin, schema=schema, batches=batches, row_numbers=None)


def drop_pandas_columns(schema: pa.Schema, names: Iterable[str]) -> dict[bytes, bytes]:
    """Returns the metadata, less pandas' types for the columns of these names."""
    metadata = dict(schema.metadata or {})
    pandas_metadata = schema.pandas_metadata
    if pandas_metadata and names:
        pandas_metadata["columns"] = [
            column for column in pandas_metadata["columns"] if column["name"] not in names
        ]
        metadata[b"pandas"] = json.dumps(pandas_metadata).encode()
    return metadata


def _move_to_top(origin: ArrowOrigin, top: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """Yields slices of the file: the rows at these indices, and then all the others."""
    on_top = set(top)

    def find_offsets() -> Iterator[tuple[pa.RecordBatch, int, list[int]]]:
        """Yields each batch, its first row's index, and the offsets of its rows that move."""
        start = 0
        for batch in origin.batches():
            offsets = [offset for offset in range(len(batch)) if start + offset in on_top]
            yield batch, start, offsets
            start += len(batch)

    if not top:
        yield from origin.batches()
        return
    rows = {}
    for batch, start, offsets in find_offsets():
        for offset in offsets:
            # A slice alone would keep its whole batch in memory.
            columns = [pa.concat_arrays([column.slice(offset, 1)]) for column in batch.columns]
            rows[start + offset] = pa.RecordBatch.from_arrays(columns, schema=batch.schema)
    yield from (rows[index] for index in top)
    for batch, _, offsets in find_offsets():
        first = 0
        for stop in [*offsets, len(batch)]:
            yield batch.slice(first, stop - first)
            first = stop + 1


def _regroup_into_chunks(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema
) -> Iterator[pa.Table]:
    """Regroups batches of any sizes into tables of CHUNK_ROWS rows, and a last one of the rest."""
    pending: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        while len(batch):
            head = batch.slice(0, CHUNK_ROWS - count)
            batch = batch.slice(len(head))
            pending.append(head)
            count += len(head)
            if count == CHUNK_ROWS:
                yield pa.Table.from_batches(pending, schema)
                pending = []
                count = 0
    if pending:
        yield pa.Table.from_batches(pending, schema)


@contextmanager
def convert_cells(
    header: Sequence[str], types: Sequence[ColumnType], chunks: ColumnChunks, scratch: Path
) -> Iterator[TypedCells]:
    """Turns each chunk into a batch.

    A column whose type is None gets it only after its last row, so the rows wait on disk in
    `scratch` until then. A column of mixed types becomes text.
    """
    untyped_columns = [index for index, type_ in enumerate(types) if type_ is None]
    if not untyped_columns:
        schema = pa.schema(zip(header, types, strict=True))
        batches = (_make_batch(columns, types, schema) for columns in chunks)
        yield TypedCells(schema, batches)
        return

    with TemporaryFile(dir=scratch) as spool:
        count = 0
        for columns in map(list, chunks):
            for index in untyped_columns:
                columns[index] = list(map(to_python_value, columns[index]))
            pickle.dump(columns, spool)
            count += 1

        def read_spool() -> Iterator[list[Column]]:
            spool.seek(0)
            return (pickle.load(spool) for _ in range(count))

        inferred = [pa.null() if type_ is None else type_ for type_ in types]
        for _ in range(2):  # the second pass checks early rows against a type that widened later
            for columns in read_spool():
                for index in untyped_columns:
                    inferred[index] = _widen(inferred[index], columns[index])
        stored_types = [pa.string() if type_ is None else type_ for type_ in inferred]
        schema = pa.schema(zip(header, stored_types, strict=True))
        batches = (_make_batch(columns, inferred, schema) for columns in read_spool())
        yield TypedCells(schema, batches)


def _widen(known: ColumnType, cells: Column) -> ColumnType:
    """Returns a type that holds the known one and these cells, or None if there is none."""
    if known is None:
        return None
    try:
        schemas = [pa.schema({"": known}), pa.schema({"": pa.array(cells).type})]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        pa.array(cells, common)  # raises an error if a cell does not fit
    except _NO_COMMON_TYPE:
        return None
    return None if "struct<>" in str(common) else common  # Parquet has no empty struct


def _make_batch(
    columns: Sequence[Column], types: Sequence[ColumnType], schema: pa.Schema
) -> pa.RecordBatch:
    arrays = []
    for cells, type_ in zip(columns, types, strict=True):
        if type_ is None:
            texts = [None if cell is None else as_text(cell) for cell in cells]
            arrays.append(pa.array(texts, pa.string()))
        else:
            arrays.append(pa.array(cells, type_))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
