"""Rows that stand some levels down, within the cells of a table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from tfbert.data.tables.table import Table, matches
from tfbert.io.console import say
from tfbert.kinds.entity_spans import SPAN_RANGE_KEYS, SPAN_START_KEYS
from tfbert.runtime.cells import to_python_value
from tfbert.runtime.errors import TfbertError, counted, listing


def inner_rows(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each object that stands in a list, with the dotted keys that lead to it.

    Each also gets the plain values of the objects around it, under keys that start with a slash.
    """
    value = to_python_value(value)
    if isinstance(value, list):
        for item in value:
            # A span has a `text` and a `label` too, and is no row.
            is_row = isinstance(item, dict) and not item.keys() & {
                *SPAN_START_KEYS,
                *SPAN_RANGE_KEYS,
            }
            if is_row and path:
                yield ".".join(path), item
            yield from inner_rows(item, path)
    elif isinstance(value, dict):
        around = {f"/{k}": v for k, v in value.items() if not isinstance(v, list | dict)}
        for key, child in value.items():
            for row_path, row in inner_rows(child, (*path, str(key))):
                yield row_path, around | row


def descended(table: Table, names: Sequence[str]) -> Table:
    """The rows within a table's cells that have the names, which may start with the way there."""
    found: dict[str, list[Mapping[str, Any]]] = {}
    for _, row in table.rows():
        for path, inner in inner_rows(dict(zip(table.header, row, strict=True))):
            found.setdefault(path, []).append(inner)
    keys = {path: list(dict.fromkeys(chain(*rows))) for path, rows in found.items()}

    def key_of(path: str, name: str) -> str | None:
        """A name from around the rows counts only once the user has named the way to them."""
        forms = [name.removeprefix(f"{path}.")]
        forms += [f"/{name.rpartition('.')[2]}"] if names[0].startswith(f"{path}.") else []
        return next((keys[path][n] for form in forms for n in matches(keys[path], form)), None)

    paths = [path for path in found if all(key_of(path, name) for name in names)]
    if not paths:
        return table
    if len(paths) > 1:
        raise TfbertError(
            f"{table.path} holds several tables ({listing(paths)}). Name one, as with --text "
            f"{paths[0]}.{names[0]}."
        )
    [path] = paths
    sources = {key: key for key in keys[path] if not str(key).startswith("/")}
    sources |= {name: str(key_of(path, name)) for name in names if not matches(list(sources), name)}
    # The values around the rows are the user's cells too, such as a document's id.
    for key in keys[path]:
        if key not in sources.values():
            sources.setdefault(f"parent.{key.removeprefix('/')}", key)
    rows = [[row.get(key) for key in sources.values()] for row in found[path]]
    say(f"{table.path}: reading the {counted(len(rows), 'row')} under {path}.")
    header = list(map(str, sources))
    return Table(
        table.path,
        "item",
        header,
        all_rows=lambda: enumerate(rows, 1),
        options=table.options,
        has_byte_order_mark=table.has_byte_order_mark,
    )
