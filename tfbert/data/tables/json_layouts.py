"""Finds the rows in a JSON document: an array, an object around one, or any layout of pandas'."""

from collections.abc import Sequence
from typing import Any

from tfbert.data.tables.header import find_columns
from tfbert.data.tables.inner_rows import find_inner_rows
from tfbert.data.tables.tools import is_tool_export


def find_rows_in_document(document: Any, text_column: str, columns: Sequence[str]) -> list[Any]:
    """Returns the values that are a document's rows. The text column's name shows where they are.

    `columns` are the names from --columns, for rows that are arrays.
    """
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    if _has_key(document, text_column):
        return _transpose_columns(document)
    return _unwrap_rows(document, text_column, columns)


def _transpose_columns(document: dict[str, Any]) -> list[Any]:
    """Returns the rows of an object whose keys are the names of the columns."""
    columns = list(document.values())
    if all(isinstance(column, dict) for column in columns):
        # pandas' orient="columns": {"text": {"0": "tea"}, "label": {"0": "good"}}
        row_keys = dict.fromkeys(key for column in columns for key in column)
        return [{name: column.get(key) for name, column in document.items()} for key in row_keys]
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        # {"text": ["tea"], "label": ["good"]}
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return [document]  # which is a single row


def _unwrap_rows(document: dict[str, Any], text_column: str, columns: Sequence[str]) -> list[Any]:
    """Returns the rows that stand under an object's keys."""
    if _is_split_layout(document):
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]

    # {"version": 1, "rows": [{"text": "tea"}]}
    values = list(document.values())
    arrays = [value for value in values if _may_be_rows(value)]
    arrays_with_text = [rows for rows in arrays if _has_key(columns or rows[0], text_column)]
    if len(arrays_with_text) == 1:
        return arrays_with_text[0]
    if len(arrays) == 1 and is_tool_export(list(arrays[0][0])):
        return arrays[0]

    # pandas' orient="index": {"0": {"text": "tea"}}
    name_parts = text_column.split(".")
    are_all_objects = all(isinstance(value, dict) for value in values)
    if are_all_objects and any(_has_key(value, name_parts[0]) for value in values):
        return values

    # Rows that stand deeper, or in several arrays, are found later by `read_inner_table`.
    if any(_has_key(row, name_parts[-1]) for _, row in find_inner_rows(document)):
        return [document]

    # No row has the text column. The likeliest rows give the best message.
    if arrays:
        return arrays[0]
    return values if are_all_objects else [document]


def _is_split_layout(document: dict[str, Any]) -> bool:
    """Tells whether this is pandas' orient="split": {"columns": ["text"], "data": [["tea"]]}."""
    if not isinstance(document.get("columns"), list) or not _may_be_rows(document.get("data")):
        return False
    return isinstance(document["data"][0], list)


def _may_be_rows(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], dict | list)


def _has_key(keys: dict[str, Any] | Sequence[Any], name: str) -> bool:
    return bool(find_columns(list(keys), name))
