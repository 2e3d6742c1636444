"""Parquet files."""

from collections.abc import Iterator, Sequence

from pyarrow import ArrowException, parquet

from tfbert.tables.source import Source, check_unpacked, not_whole
from tfbert.tables.table import CHUNK_ROWS, Rows, Table

SUFFIXES = (".parquet", ".pq")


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
