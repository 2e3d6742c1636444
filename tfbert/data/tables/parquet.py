"""Parquet and Arrow files, and what Hugging Face's `datasets` adds: folders, and names for ids."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import ArrowException, parquet

from tfbert.data.tables.arrow_times import Int96Reading, choose_int96_unit, convert_column
from tfbert.data.tables.origins import ArrowOrigin
from tfbert.data.tables.source import Source, check_unpacked, not_whole
from tfbert.data.tables.table import CHUNK_ROWS, Rows, Table, empty_table, usual_columns
from tfbert.io.json_and_toml import read_json
from tfbert.runtime.cells import get_nested
from tfbert.runtime.errors import TfbertError, listing
from tfbert.settings.table import TableOptions

PARQUET_SUFFIXES = (".parquet", ".pq")

SAVED_STATE, SAVED_SPLITS = "state.json", "dataset_dict.json"
_SPLITS = dict.fromkeys(("validation", "valid", "val", "eval"), "dev")


def read_parquet(source: Source, options: TableOptions) -> Table:
    try:
        with source.open() as file:
            opened = parquet.ParquetFile(file)
            groups = [opened.metadata.row_group(n) for n in range(opened.num_row_groups)]
            has_int96 = any(column.physical_type == "INT96" for column in opened.schema)
            check_unpacked(source.path, sum(group.total_byte_size for group in groups))
            int96 = choose_int96_unit(file) if has_int96 else Int96Reading()
            open_parquet = partial(parquet.ParquetFile, coerce_int96_timestamp_unit=int96.unit)
            stored_schema = open_parquet(file).schema_arrow
    except ArrowException as error:
        raise not_whole(source.path, error) from error
    schema, indices = _add_range_indices(stored_schema)

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        try:
            with source.open() as file:
                for batch in open_parquet(file).iter_batches(CHUNK_ROWS):
                    ids = [
                        pa.array(each[start : start + len(batch)], pa.int64()) for each in indices
                    ]
                    yield pa.RecordBatch.from_arrays([*ids, *batch.columns], schema=schema)
                    start += len(batch)
        except ArrowException as error:
            raise not_whole(source.path, error) from error

    origin = ArrowOrigin(
        schema=schema,
        batches=batches,
        has_int96_timestamps=has_int96,
        cut_timestamps=int96.cut_timestamps,
        row_numbers=_find_row_numbers(schema, count=opened.metadata.num_rows),
    )
    return _with_names(_make_table(source.path, origin), _features(schema), options)


def _find_row_numbers(schema: pa.Schema, count: int) -> range | None:
    """Returns pandas' unnamed RangeIndex, unless another tool has since changed the rows' count."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict):
            numbers = range(index["start"], index["stop"], index["step"])
            return numbers if len(numbers) == count else None
    return None


def _add_range_indices(schema: pa.Schema) -> tuple[pa.Schema, list[range]]:
    """Makes a column of a named index of evenly spaced numbers, such as ids.

    pandas keeps such an index in the metadata alone, where it could not follow its rows.
    """
    pandas = schema.pandas_metadata or {}
    listed = pandas.get("index_columns", [])
    named = [index for index in listed if isinstance(index, dict) and index["name"]]
    if not named:
        return schema, []
    pandas["index_columns"] = [index for index in listed if index not in named]
    fields = [pa.field(str(index["name"]), pa.int64()) for index in named]
    metadata = schema.metadata | {b"pandas": json.dumps(pandas).encode()}
    ranges = [range(index["start"], index["stop"], index["step"]) for index in named]
    return pa.schema([*fields, *schema], metadata), ranges


def _make_table(path: Path, origin: ArrowOrigin) -> Table:
    """Makes a table of all columns but an index that pandas has stored without a name."""
    names = origin.schema.names
    shown = [n for n, name in enumerate(names) if not name.startswith("__index_level_")]

    def read_cells() -> Iterator[Sequence[object]]:
        for batch in origin.batches():
            yield from zip(*(convert_column(batch.column(n)) for n in shown), strict=True)

    def rows() -> Rows:
        return enumerate(read_cells(), 1)

    return Table(path, "row", [names[n] for n in shown], rows, origin=origin)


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

    def all_batches() -> Iterator[pa.RecordBatch]:
        return (batch for source in sources for batch in batches(source))

    first = next(all_batches(), None)
    if first is None:
        raise empty_table(path)
    table = _make_table(path, ArrowOrigin(first.schema, all_batches))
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
    return get_nested(
        (schema.metadata or {}).get(b"huggingface", b"").decode(), ["info", "features"]
    )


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
