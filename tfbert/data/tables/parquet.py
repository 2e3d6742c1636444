"""Reads Parquet and Arrow files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import ArrowException, parquet

from tfbert.data.tables.arrow_times import Int96Reading, choose_int96_unit, convert_column
from tfbert.data.tables.dataset_features import apply_features, read_features
from tfbert.data.tables.origins import ArrowOrigin
from tfbert.data.tables.source import Source, build_damage_error, check_unpacked_size
from tfbert.data.tables.table import CHUNK_ROWS, Rows, Table, build_no_rows_error
from tfbert.settings.table import TableOptions

PARQUET_SUFFIXES = (".parquet", ".pq")

# Arrow's file format is its stream format between this mark, which is padded, and an index.
_ARROW_FILE_MARK = b"ARROW1"
_PADDED_MARK_BYTES = 8
_UNNAMED_INDEX_PREFIX = "__index_level_"  # of the column in which pandas stores such an index


def read_parquet(source: Source, options: TableOptions) -> Table:
    """Returns the table of a Parquet file, whose rows are read in batches."""
    try:
        with source.open() as file:
            parquet_file = parquet.ParquetFile(file)
            metadata = parquet_file.metadata
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            check_unpacked_size(source.path, sum(group.total_byte_size for group in groups))
            has_int96 = any(column.physical_type == "INT96" for column in parquet_file.schema)
            int96 = choose_int96_unit(file) if has_int96 else Int96Reading()
            stored_schema = _open_parquet(file, int96).schema_arrow
    except ArrowException as error:
        raise build_damage_error(source.path, error) from error
    schema, named_indices = _add_range_indices(stored_schema)

    def read_batches() -> Iterator[pa.RecordBatch]:
        start = 0
        try:
            with source.open() as file:
                for batch in _open_parquet(file, int96).iter_batches(CHUNK_ROWS):
                    stop = start + len(batch)
                    ids = [pa.array(index[start:stop], pa.int64()) for index in named_indices]
                    yield pa.RecordBatch.from_arrays([*ids, *batch.columns], schema=schema)
                    start = stop
        except ArrowException as error:
            raise build_damage_error(source.path, error) from error

    origin = ArrowOrigin(
        schema=schema,
        batches=read_batches,
        has_int96_timestamps=has_int96,
        cut_timestamps=int96.cut_timestamps,
        row_numbers=_find_row_numbers(schema, count=metadata.num_rows),
    )
    table = build_arrow_table(source.path, origin)
    return apply_features(table, read_features(schema), options)


def read_arrow(
    path: Path, sources: Sequence[Source], options: TableOptions, features: Any = None
) -> Table:
    """Returns one table with the rows of some Arrow files. `path` names it in messages.

    `features` are those of Hugging Face's `datasets`, and default to any in the first file.
    """

    def read_batches() -> Iterator[pa.RecordBatch]:
        for source in sources:
            yield from _read_arrow_batches(source)

    first_batch = next(read_batches(), None)
    if first_batch is None:
        raise build_no_rows_error(path)
    table = build_arrow_table(path, ArrowOrigin(first_batch.schema, read_batches))
    if not features:
        features = read_features(first_batch.schema)
    return apply_features(table, features, options)


def _open_parquet(file: IO[bytes], int96: Int96Reading) -> parquet.ParquetFile:
    return parquet.ParquetFile(file, coerce_int96_timestamp_unit=int96.unit)


def _read_arrow_batches(source: Source) -> Iterator[pa.RecordBatch]:
    try:
        with source.open() as file:
            is_file_format = file.read(len(_ARROW_FILE_MARK)) == _ARROW_FILE_MARK
            file.seek(_PADDED_MARK_BYTES if is_file_format else 0)
            unpacked_size = 0
            for batch in pa.ipc.open_stream(file):
                unpacked_size += batch.nbytes
                check_unpacked_size(source.path, unpacked_size)
                yield batch
    except ArrowException as error:
        raise build_damage_error(source.path, error) from error


def build_arrow_table(path: Path, origin: ArrowOrigin) -> Table:
    """Makes a table of all columns but an index that pandas has stored without a name."""
    names = origin.schema.names
    kept = [index for index, name in enumerate(names) if not name.startswith(_UNNAMED_INDEX_PREFIX)]

    def read_cells() -> Iterator[Sequence[object]]:
        for batch in origin.batches():
            columns = [convert_column(batch.column(index)) for index in kept]
            yield from zip(*columns, strict=True)

    def rows() -> Rows:
        return enumerate(read_cells(), 1)

    header = [names[index] for index in kept]
    return Table(path, unit="row", header=header, all_rows=rows, origin=origin)


def _find_row_numbers(schema: pa.Schema, count: int) -> range | None:
    """Returns pandas' unnamed RangeIndex, unless another tool has since changed the rows' count."""
    pandas_metadata = schema.pandas_metadata or {}
    for index in pandas_metadata.get("index_columns", []):
        if isinstance(index, dict):  # any other index is listed by the name of its column
            numbers = _to_range(index)
            return numbers if len(numbers) == count else None
    return None


def _add_range_indices(schema: pa.Schema) -> tuple[pa.Schema, list[range]]:
    """Adds a first column for each named RangeIndex, such as ids, and also returns their numbers.

    pandas keeps such an index in the metadata alone, where it could not follow its rows.
    """
    pandas_metadata = schema.pandas_metadata or {}
    indices = pandas_metadata.get("index_columns", [])
    named_indices = [index for index in indices if isinstance(index, dict) and index["name"]]
    if not named_indices:
        return schema, []
    pandas_metadata["index_columns"] = [index for index in indices if index not in named_indices]
    fields = [pa.field(str(index["name"]), pa.int64()) for index in named_indices]
    metadata = schema.metadata | {b"pandas": json.dumps(pandas_metadata).encode()}
    return pa.schema([*fields, *schema], metadata), [_to_range(index) for index in named_indices]


def _to_range(index: Mapping[str, Any]) -> range:
    return range(index["start"], index["stop"], index["step"])
