"""Finds rows that stand some levels down, within the cells of a table."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from tfbert.data.tables.header import find_columns
from tfbert.data.tables.table import Table
from tfbert.io.console import say
from tfbert.kinds.entity_spans import SPAN_RANGE_KEYS, SPAN_START_KEYS
from tfbert.runtime.cells import to_python_value
from tfbert.runtime.errors import TfbertError, counted, list_quoted

# Marks the key of a value that a row has got from an object around it.
_PARENT_MARK = "/"
_SPAN_KEYS = frozenset(SPAN_START_KEYS + SPAN_RANGE_KEYS)


def find_inner_rows(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each object that stands in a list, after the dotted keys that lead to it.

    Each also gets the plain values of the objects around it, under keys that `is_parent_key` knows.
    """
    value = to_python_value(value)
    if isinstance(value, list):
        for item in value:
            # A span has a `text` and a `label` too, and is no row.
            is_row = isinstance(item, dict) and _SPAN_KEYS.isdisjoint(item)
            if is_row and path:
                yield ".".join(path), item
            yield from find_inner_rows(item, path)
    elif isinstance(value, dict):
        parent_fields = {
            f"{_PARENT_MARK}{key}": child
            for key, child in value.items()
            if not isinstance(child, list | dict)
        }
        for key, child in value.items():
            for row_path, row in find_inner_rows(child, (*path, str(key))):
                yield row_path, parent_fields | row


def is_parent_key(key: object) -> bool:
    """Tells whether a key of an inner row came from an object around that row."""
    return str(key).startswith(_PARENT_MARK)


def read_inner_table(table: Table, names: Sequence[str]) -> Table:
    """Returns the rows within a table's cells that have the named columns, or else the table.

    A name may start with the path to the rows, as `train.rows.text` does.
    """
    rows_by_path = _collect_inner_rows(table)
    columns_by_path = {}
    for path, inner_rows in rows_by_path.items():
        keys = list(dict.fromkeys(chain.from_iterable(inner_rows)))
        columns = _name_columns(keys, path, names)
        if columns is not None:
            columns_by_path[path] = columns
    if not columns_by_path:
        return table

    path, *other_paths = columns_by_path
    if other_paths:
        example = shlex.quote(f"{path}.{names[0]}")
        raise TfbertError(
            f"{table.path} holds several tables ({list_quoted(columns_by_path)}). "
            f"Name one, as with --text {example}."
        )
    columns = columns_by_path[path]
    rows = [list(map(row.get, columns.values())) for row in rows_by_path[path]]
    say(f"{table.path}: reading the {counted(len(rows), 'row')} under {path!r}.")
    return Table(
        table.path,
        unit="item",
        header=[str(name) for name in columns],
        all_rows=lambda: enumerate(rows, 1),
        options=table.options,
        has_byte_order_mark=table.has_byte_order_mark,
    )


def _collect_inner_rows(table: Table) -> dict[str, list[Mapping[str, Any]]]:
    rows_by_path: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for _, row in table.rows():
        cells = dict(zip(table.header, row, strict=True))
        for path, inner_row in find_inner_rows(cells):
            rows_by_path[path].append(inner_row)
    return rows_by_path


def _name_columns(keys: Sequence[str], path: str, names: Sequence[str]) -> dict[str, str] | None:
    """Returns the key that each column is read from, or None if a named column has no key."""
    # A value from around the rows can be named only once the user has named the path to them.
    may_name_parents = names[0].startswith(f"{path}.")
    columns = {key: key for key in keys if not is_parent_key(key)}
    row_keys = list(columns)
    for name in names:
        indices = find_columns(keys, name.removeprefix(f"{path}."))
        if not indices and may_name_parents:
            last_part = name.split(".")[-1]
            indices = find_columns(keys, f"{_PARENT_MARK}{last_part}")
        if not indices or not keys[indices[0]]:
            return None
        if not find_columns(row_keys, name):
            columns[name] = str(keys[indices[0]])

    # The values around the rows are the user's cells too, such as a document's id.
    for key in keys:
        if key not in columns.values():
            columns.setdefault(f"parent.{key.removeprefix(_PARENT_MARK)}", key)
    return columns
