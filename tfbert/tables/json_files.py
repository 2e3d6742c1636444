"""JSON Lines, and the JSON documents that are tables."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError, listing
from tfbert.limits import MOST_CHARACTERS, too_deep_at
from tfbert.tables.cells import mended
from tfbert.tables.columns import find_header
from tfbert.tables.options import TableOptions
from tfbert.tables.source import Source, too_deep
from tfbert.tables.table import Rows, Table, warn_of_mended

SUFFIXES = (".jsonl", ".ndjson", ".json")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

Objects = Iterator[tuple[int, dict[str, Any], bool]]  # with its place, and whether it was mended


def read_json_table(source: Source, names: Sequence[str], options: TableOptions) -> Table:
    with source.text(options.encoding) as file:
        parts = iter(partial(file.readline, MOST_CHARACTERS + 1), "")
        top = list(islice((text for line in parts if (text := line.lstrip("\ufeff").strip())), 2))
    is_lines = top[1:] and not too_deep_at(top[0]) and _parsed(top[0]) is not None
    if is_lines or not top or (source.suffix != ".json" and not top[0].startswith("[")):
        return _table(source.path, "line", lambda: _lines(source, options))
    text = source.document(options.encoding)
    try:
        items = _items(source.path, json.loads(text), names, options.columns)
    except ValueError as error:
        raise TfbertError(f"{source.path} is not valid JSON ({error}). Correct it.") from error
    mend = bool(_SURROGATE.search(text))
    objects = [_object(source.path, "item", n, v, options, mend) for n, v in enumerate(items, 1)]
    return _table(source.path, "item", lambda: iter(objects))


def _table(path: Path, unit: str, objects: Callable[[], Objects]) -> Table:
    keys: dict[str, None] = {}
    changed = []
    for place, fields, was_mended in objects():
        keys |= dict.fromkeys(fields)
        changed += [place] if was_mended else []

    def rows() -> Rows:
        return ((place, [*map(fields.get, keys)]) for place, fields, _ in objects())

    warn_of_mended(table := Table(path, unit, list(keys), rows), changed)
    return table


def _lines(source: Source, options: TableOptions) -> Objects:
    for number, line in enumerate(source.lines(options.encoding), 1):
        if too_deep_at(line):
            raise too_deep(f"{source.path}, line {number}")
        if line.strip():
            mend = bool(_SURROGATE.search(line))
            yield _object(source.path, "line", number, _parsed(line), options, mend)


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _object(
    path: Path, unit: str, place: int, value: Any, options: TableOptions, mend: bool
) -> tuple[int, dict[str, Any], bool]:
    cells = [value] if isinstance(value, str) else value
    if isinstance(cells, list):
        if len(cells) != len(options.columns) or not cells:
            raise TfbertError(
                f"{path}, {unit} {place} is not a JSON object, so its values have no names. "
                "Name each with --columns."
            )
        value = dict(zip(options.columns, cells, strict=True))
    if not isinstance(value, dict):
        raise TfbertError(f"{path}, {unit} {place} is not a JSON object. Each row must be one.")
    fields = mended(value) if mend else value
    return place, fields, fields is not value


def _items(path: Path, document: Any, names: Sequence[str], columns: Sequence[str]) -> list[Any]:
    """The rows of an array, of an object that wraps one, or of any layout that pandas writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if find_header([list(document)], names[:1]) is not None:
        if all(isinstance(each, dict) for each in values):
            index = dict.fromkeys(key for each in values for key in each)
            return [{name: each.get(key) for name, each in document.items()} for key in index]
        if all(isinstance(each, list) and len(each) == len(values[0]) for each in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        return [document]
    arrays = {
        key: each
        for key, each in document.items()
        if each and isinstance(each, list) and isinstance(each[0], dict | list)
    }
    if isinstance(document.get("columns"), list) and isinstance(arrays.get("data", [0])[0], list):
        return [dict(zip(document["columns"], row, strict=True)) for row in arrays["data"]]
    named = {
        k: v for k, v in arrays.items() if find_header([columns or list(v[0])], names[:1]) == 0
    }
    if len(named) > 1:
        raise TfbertError(f"{path} holds several tables ({listing(named)}). Save one by itself.")
    if arrays:
        return next(iter((named or arrays).values()))
    return values if all(isinstance(each, dict) for each in values) else [document]
