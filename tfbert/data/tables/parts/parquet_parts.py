"""Joins Parquet parts under one schema, which an output in Parquet then keeps."""

from collections.abc import Iterator, Sequence
from typing import cast

import pyarrow as pa

from tfbert.data.tables.dataset_features import read_features
from tfbert.data.tables.origins import ArrowOrigin
from tfbert.data.tables.parquet_writer import drop_pandas_columns
from tfbert.data.tables.parts.columns import line_up
from tfbert.data.tables.parts.opening import Part
from tfbert.runtime.errors import TfbertError, first_line


def join_origins(parts: Sequence[Part]) -> ArrowOrigin:
    """Returns the typed columns of all parts, followed by the partition's columns as text."""
    origins = [_get_origin(part) for part in parts]
    fields = list(origins[0].schema)
    for part in parts[1:]:
        _check_same_features(part, parts[0])
        fields = _widen_fields(fields, part)
    partition_names = list(parts[0].partition)
    partition_fields = [pa.field(name, pa.string()) for name in partition_names]
    # pandas also describes the columns that it turned into folders, with their former types.
    metadata = drop_pandas_columns(origins[0].schema, partition_names)
    schema = pa.schema([*fields, *partition_fields], metadata)

    def read_batches() -> Iterator[pa.RecordBatch]:
        for part in parts:
            for batch in _get_origin(part).batches():
                columns = _cast_columns(batch, fields, part)
                for name in partition_names:
                    cell = pa.scalar(part.partition[name], pa.string())
                    columns.append(pa.repeat(cell, len(batch)))
                yield pa.RecordBatch.from_arrays(columns, schema=schema)

    return ArrowOrigin(
        schema=schema,
        batches=read_batches,
        has_int96_timestamps=all(origin.has_int96_timestamps for origin in origins),
        cut_timestamps=sum(origin.cut_timestamps for origin in origins),
    )


def _get_origin(part: Part) -> ArrowOrigin:
    return cast(ArrowOrigin, part.table.origin)


def _check_same_features(part: Part, first: Part) -> None:
    """Refuses parts from Hugging Face's `datasets` in which one id may mean different classes."""
    if read_features(_get_origin(part).schema) != read_features(_get_origin(first).schema):
        raise TfbertError(
            f"{part.table.path} has other `features` than {first.table.path}, so their class ids "
            "may differ. Save them as one data set."
        )


def _widen_fields(fields: Sequence[pa.Field], part: Part) -> list[pa.Field]:
    """Returns fields that also hold a part's cells, as a column of nulls or of int32 may need."""
    schema = _get_origin(part).schema
    indices = line_up(schema.names, [field.name for field in fields])
    widened = []
    for field, index in zip(fields, indices, strict=True):
        if index is None:  # an unnamed index, which pandas stores in some parts only
            widened.append(field.with_nullable(True))
            continue
        own_field = schema.field(index)
        common_field = _find_common_field(field, own_field)
        if common_field is None:
            raise TfbertError(
                f"{part.table.path} has the column {field.name!r} as {own_field.type}, and the "
                f"parts before it as {field.type}. Export all parts with one schema."
            )
        widened.append(common_field)
    return widened


def _find_common_field(first: pa.Field, second: pa.Field) -> "pa.Field | None":
    if first.equals(second):
        return first
    types = [field.type for field in (first, second) if not pa.types.is_null(field.type)]
    if len({pa.types.is_integer(type_) for type_ in types}) > 1:
        return None  # Arrow would make the id 7 into 7.0
    try:
        schemas = [pa.schema([first]), pa.schema([second])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        return None


def _cast_columns(batch: pa.RecordBatch, fields: Sequence[pa.Field], part: Part) -> list[pa.Array]:
    indices = line_up(batch.schema.names, [field.name for field in fields])
    columns = []
    for field, index in zip(fields, indices, strict=True):
        column = pa.nulls(len(batch), field.type) if index is None else batch.column(index)
        try:
            columns.append(column if column.type == field.type else column.cast(field.type))
        except pa.ArrowException as error:
            raise TfbertError(
                f"{part.table.path}: the column {field.name!r} does not fit {field.type}, its type "
                f"in other parts ({first_line(error)}). Export all parts with one schema."
            ) from error
    return columns
