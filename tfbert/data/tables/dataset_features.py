"""Applies the `features` with which Hugging Face's `datasets` describes a table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from tfbert.data.tables.table import Table, choose_default_columns
from tfbert.runtime.cells import get_nested
from tfbert.settings.table import TableOptions

_NO_LABEL_ID = -1


def read_features(schema: pa.Schema) -> Any:
    """Returns the features in the metadata of a Parquet or Arrow file, or None."""
    metadata = schema.metadata or {}
    description = metadata.get(b"huggingface", b"").decode()
    return get_nested(description, ["info", "features"])


def apply_features(table: Table, features: Any, options: TableOptions) -> Table:
    """Replaces the ids of each `ClassLabel` by their names, and notes the text and label columns.

    The ids stay if the task is known to want them.
    """
    if not isinstance(features, dict):
        return table
    text_columns = []
    label_columns = []
    named_columns = {}
    for column, feature in features.items():
        feature = _unwrap_lists(feature)
        if column not in table.header or not isinstance(feature, dict):
            continue
        class_names = feature.get("names")
        if feature.get("dtype") in ("string", "large_string") and column not in ("id", "idx"):
            text_columns.append(column)
        elif feature.get("_type") == "ClassLabel" and class_names:
            label_columns.append(column)
            if options.takes_names(class_names):
                names_by_id = dict(enumerate(class_names))
                index = table.header.index(column)
                named_columns[column] = partial(_read_named_cell, names_by_id, index)
    table = table.with_columns(named_columns)
    return replace(table, default_columns=choose_default_columns(text_columns, label_columns))


def _unwrap_lists(feature: Any) -> Any:
    """Returns the feature of a list's items, at any depth. `datasets` writes a list in two ways."""
    if isinstance(feature, list):
        return _unwrap_lists(feature[0])
    if isinstance(feature, dict) and "feature" in feature:
        return _unwrap_lists(feature["feature"])
    return feature


def _read_named_cell(names: Mapping[int, str], index: int, place: int, row: Sequence[Any]) -> Any:
    return _name_ids(row[index], names)


def _name_ids(value: Any, names: Mapping[int, str]) -> Any:
    if isinstance(value, list):
        return [_name_ids(item, names) for item in value]
    if value == _NO_LABEL_ID:
        return None
    return names.get(value, value)
