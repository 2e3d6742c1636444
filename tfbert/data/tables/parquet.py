"""Parquet and Arrow files, and what Hugging Face's `datasets` adds: folders, and names for ids."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa
from pyarrow import ArrowException, parquet
from pyarrow.parquet import ParquetWriter

from tfbert.data.tables.source import Source, check_unpacked, not_whole
from tfbert.data.tables.table import CHUNK_ROWS, Cells, Rows, Table, empty_table, usual_columns
from tfbert.io.files import read_json
from tfbert.runtime.cells import as_text, nested, plain
from tfbert.runtime.errors import TfbertError, listing
from tfbert.settings import TableOptions

PARQUET_SUFFIXES = (".parquet", ".pq")

SAVED_STATE, SAVED_SPLITS = "state.json", "dataset_dict.json"
_SPLITS = dict.fromkeys(("validation", "valid", "val", "eval"), "dev")
_NO_COMMON_TYPE = (pa.ArrowException, OverflowError, TypeError)


def read_parquet(source: Source, options: TableOptions) -> Table:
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

    table = Table(source.path, "row", [*spaced, *stored], rows)
    return _with_names(table, _features(schema), options)


def read_arrow(
    path: Path, sources: Sequence[Source], options: TableOptions, features: Any = None
) -> Table:
    def batches(source: Source) -> Iterator[pa.RecordBatch]:
        try:
            with source.open() as file:
                # The file format is the stream between a mark and an index.
                file.seek(8 if file.read(6) == b"ARROW1" else 0)
                size = 0
                for batch in pa.ipc.open_stream(file):
                    check_unpacked(source.path, size := size + batch.nbytes)
                    yield batch
        except ArrowException as error:
            raise not_whole(source.path, error) from error

    def rows() -> Rows:
        columns = ([c.to_pylist() for c in batch.columns] for s in sources for batch in batches(s))
        return enumerate((row for each in columns for row in zip(*each, strict=True)), 1)

    if (first := next((batch for source in sources for batch in batches(source)), None)) is None:
        raise empty_table(path)
    table = Table(path, "row", first.schema.names, rows)
    return _with_names(table, features or _features(first.schema), options)


def saved_splits(folder: Path) -> dict[str, Path]:
    """The folders within one from `DatasetDict.save_to_disk`, under our names for the splits."""
    if not (folder / SAVED_SPLITS).is_file():
        return {}
    names = read_json(folder / SAVED_SPLITS).get("splits") or ()
    return {_SPLITS.get(name, name): folder / name for name in map(str, names)}


def read_saved_dataset(folder: Path, options: TableOptions) -> Table:
    if splits := saved_splits(folder):
        names = listing(splits.values())
        raise TfbertError(f"{folder} holds several splits. Name one of: {names}.")
    try:
        listed = read_json(folder / SAVED_STATE)["_data_files"]
        files = [folder / Path(each["filename"]).name for each in listed]
    except (KeyError, TypeError):
        raise TfbertError(f"{folder / SAVED_STATE} lists no data files. Save it again.") from None
    if missing := [file for file in files if not file.is_file()]:
        raise TfbertError(f"{missing[0]} is missing. Copy the whole folder, or save it again.")
    info = read_json(path) if (path := folder / "dataset_info.json").is_file() else {}
    return read_arrow(folder, list(map(Source, files)), options, info.get("features"))


def _features(schema: pa.Schema) -> Any:
    return nested((schema.metadata or {}).get(b"huggingface", b"").decode(), ["info", "features"])


def _with_names(table: Table, features: Any, options: TableOptions) -> Table:
    """A `ClassLabel` is stored as its index, and -1 is none."""
    texts, labels, columns = [], [], {}
    for name, feature in features.items() if isinstance(features, dict) else ():
        while isinstance(feature, list) or (isinstance(feature, dict) and "feature" in feature):
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        if name not in table.header or not isinstance(feature, dict):
            continue
        if feature.get("dtype") in ("string", "large_string") and name not in ("id", "idx"):
            texts.append(name)
        elif feature.get("_type") == "ClassLabel" and (names := feature.get("names")):
            labels.append(name)
            if options.takes_names(names):
                columns[name] = partial(_named, dict(enumerate(names)), table.header.index(name))
    return replace(table.with_columns(columns), usual=usual_columns(texts, labels))


def _named(names: Mapping[int, str], index: int, place: int, row: Sequence[Any]) -> Any:
    def name(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(name, value))
        return None if value == -1 else names.get(value, value)

    return name(row[index])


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
