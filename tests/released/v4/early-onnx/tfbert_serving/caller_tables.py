"""Reads a caller's table or schema, and builds the result in the same library's form.

A table is a pandas DataFrame, an Arrow table or batch, or a dict of columns.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .column_types import CellType, to_arrow_type, to_spark_field
from .errors import TfbertError

# pandas' own choice would turn integer classes into floats wherever the model abstains.
_PANDAS_TYPES = {int: "Int64", float: "float64", bool: "bool"}


class Header(NamedTuple):
    """What a table's schema tells of its columns."""

    names: Sequence[Any]
    list_names: Sequence[str] = ()  # of the columns that hold lists; "a.b" is a struct's field


class ResultPlan(NamedTuple):
    """The columns of a result."""

    names: Sequence[Any]  # in their order. Those that are not new are the caller's
    new_types: Mapping[str, CellType]


def read_header(table: Any) -> Header:
    """Returns a table's header. Only Arrow has types to tell lists by."""
    if _is_arrow(table):
        return Header(table.schema.names, list(_find_arrow_lists(table.schema)))
    if _is_pandas(table):
        return Header(list(table.columns))
    if not isinstance(table, Mapping):
        raise TfbertError(
            "Give a pandas DataFrame, an Arrow table or batch, or a dict of columns, and not a "
            f"{type(table).__name__}."
        )
    has_only_columns = all(map(_is_column, table.values()))
    if not has_only_columns or len(set(map(len, table.values()))) > 1:
        raise TfbertError("Give each column as a list, and all of the same length.")
    return Header(list(table))


def read_column(table: Any, name: Any) -> list[Any]:
    """Returns the cells of one of a table's columns."""
    return table.column(name).to_pylist() if _is_arrow(table) else list(table[name])


def build_table(table: Any, plan: ResultPlan, new_columns: Mapping[str, list[Any]]) -> Any:
    """Returns a table of the same class as the caller's, with the plan's columns."""
    if _is_arrow(table):
        return _build_arrow_table(table, plan, new_columns)
    if _is_pandas(table):
        return _build_data_frame(table, plan, new_columns)
    columns = {**table, **new_columns}
    return {name: columns[name] for name in plan.names}


def read_spark_header(schema: Any) -> Header:
    """Returns the header of a Spark DataFrame with this schema."""
    if not hasattr(schema, "fieldNames"):
        raise TfbertError(f"Give the `schema` of a Spark DataFrame, not a {type(schema).__name__}.")
    return Header(schema.fieldNames(), list(_find_spark_lists(schema.jsonValue()["fields"])))


def build_spark_schema(schema: Any, plan: ResultPlan) -> Any:
    """Returns Spark's `StructType` for the plan's columns, given that of the caller's."""
    fields = {field["name"]: field for field in schema.jsonValue()["fields"]}
    for name, cell_type in plan.new_types.items():
        fields[name] = to_spark_field(name, cell_type)
    return schema.fromJson({"type": "struct", "fields": [fields[name] for name in plan.names]})


def _is_arrow(table: Any) -> bool:
    return type(table).__module__.startswith("pyarrow") and hasattr(table, "column_names")


def _is_pandas(table: Any) -> bool:
    return hasattr(table, "iloc") and hasattr(table, "columns")


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _find_arrow_lists(fields: Iterable[Any], prefix: str = "") -> Iterator[str]:
    from pyarrow import types

    list_checks = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    for field in fields:
        if types.is_struct(field.type):
            yield from _find_arrow_lists(field.type, f"{prefix}{field.name}.")
        elif any(is_list(field.type) for is_list in list_checks):
            yield prefix + field.name


def _find_spark_lists(fields: Iterable[Any], prefix: str = "") -> Iterator[str]:
    for field in fields:
        field_type = field["type"]
        if isinstance(field_type, str):  # a scalar
            continue
        if field_type["type"] == "struct":
            yield from _find_spark_lists(field_type["fields"], f"{prefix}{field['name']}.")
        elif field_type["type"] == "array":
            yield prefix + field["name"]


def _build_arrow_table(table: Any, plan: ResultPlan, new_columns: Mapping[str, list[Any]]) -> Any:
    import pyarrow as pa

    fields = []
    arrays = []
    for name in plan.names:
        if name in plan.new_types:
            arrow_type = to_arrow_type(plan.new_types[name])
            fields.append(pa.field(name, arrow_type))
            arrays.append(pa.array(new_columns[name], arrow_type))
        else:
            fields.append(table.schema.field(name))
            arrays.append(table.column(name))
    return type(table).from_arrays(arrays, schema=pa.schema(fields, table.schema.metadata))


def _build_data_frame(table: Any, plan: ResultPlan, new_columns: Mapping[str, list[Any]]) -> Any:
    import pandas as pd

    columns = {}
    for name in plan.names:
        if name not in plan.new_types:
            columns[name] = table[name]
            continue
        cell_type = plan.new_types[name]
        dtype = _PANDAS_TYPES.get(cell_type, "object") if isinstance(cell_type, type) else "object"
        columns[name] = pd.Series(new_columns[name], index=table.index, dtype=dtype)
    return pd.DataFrame(columns, index=table.index)
