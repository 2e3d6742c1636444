"""JSON Lines, and the JSON documents that are tables. SQuAD's has a row for each question."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from tfbert.data.tables.inner_rows import inner_rows
from tfbert.data.tables.source import Source, too_deep
from tfbert.data.tables.table import Cells, Rows, Table, find_header, matches, warn_of_mended
from tfbert.data.tables.tools import is_of_a_tool
from tfbert.runtime.cells import as_text, repair_surrogates, to_python_value
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.limits import MAX_CELL_CHARACTERS, find_too_deep_line
from tfbert.settings.table import TableOptions

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

Objects = Iterator[tuple[int, dict[str, Any], bool]]  # with its place, and whether it was mended

_SQUAD_HEADER = ("id", "title", "question", "context", "answers")
_SQUAD_START = re.compile(r'\s*\{.*?"data"\s*:\s*\[\s*\{.*?"paragraphs"\s*:\s*\[', re.DOTALL)


def read_json_table(source: Source, names: Sequence[str], options: TableOptions) -> Table:
    with source.text(options.encoding) as file:
        parts = iter(partial(file.readline, MAX_CELL_CHARACTERS + 1), "")
        top = list(islice((text for line in parts if (text := line.lstrip("\ufeff").strip())), 2))
    is_lines = top[1:] and not find_too_deep_line(top[0]) and _parsed(top[0]) is not None
    if is_lines or not top or (source.suffix != ".json" and not top[0].startswith("[")):
        return _table(source.path, "line", lambda: _lines(source, options))
    text = source.document(options.encoding)
    items = _items(_document(source, text), names, options.columns)
    mend = bool(_SURROGATE.search(text))
    objects = [_object(source.path, "item", n, v, options, mend) for n, v in enumerate(items, 1)]
    return _table(source.path, "item", lambda: iter(objects))


def _document(source: Source, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise TfbertError(f"{source.path} is not valid JSON ({error}). Correct it.") from error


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
        if find_too_deep_line(line):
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
    fields = repair_surrogates(value) if mend else value
    return place, fields, fields is not value


def _items(document: Any, names: Sequence[str], columns: Sequence[str]) -> list[Any]:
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
    lists = {key: each for key, each in document.items() if each and isinstance(each, list)}
    arrays = {key: each for key, each in lists.items() if isinstance(each[0], dict | list)}
    if isinstance(document.get("columns"), list) and isinstance(arrays.get("data", [0])[0], list):
        return [dict(zip(document["columns"], row, strict=True)) for row in arrays["data"]]
    named = {k: v for k, v in arrays.items() if matches(columns or list(v[0]), names[0])}
    if len(named) == 1 or (len(arrays) == 1 and is_of_a_tool(list(next(iter(arrays.values()))[0]))):
        return next(iter((named or arrays).values()))
    are_rows = all(isinstance(each, dict) for each in values)
    if are_rows and any(matches(list(each), names[0].partition(".")[0]) for each in values):
        return values
    leaf = names[0].rpartition(".")[2]
    if any(matches(list(row), leaf) for _, row in inner_rows(document)):
        return [document]  # in which the rows are found later
    return next(iter(arrays.values()), values if are_rows else [document])


def is_squad(source: Source, encoding: str) -> bool:
    if source.suffix != ".json":
        return False
    with source.text(encoding) as file:
        return bool(_SQUAD_START.match(file.read(4096).removeprefix("\ufeff")))


def read_squad(source: Source, encoding: str, implied: Sequence[str]) -> Table:
    """A task of two texts finds the question, the passage and the answers under its own names."""
    try:
        found = list(_questions(_document(source, source.document(encoding))))
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks the key {error}" if isinstance(error, KeyError) else "has another layout"
        raise TfbertError(
            f"{source.path} starts as SQuAD's JSON does, but {fault}. Each of `data` needs "
            "`paragraphs`, each of those a `context` and `qas`, and each of those a `question`."
        ) from error
    has_own_names = len(implied) == 3 and find_header([_SQUAD_HEADER], implied) is None
    header = [*_SQUAD_HEADER[:2], *implied] if has_own_names else list(_SQUAD_HEADER)
    rows, ids = list(map(repair_surrogates, found)), [str(row[0]) for row in found]
    table = Table(source.path, "question", header, lambda: enumerate(rows, 1), place_names=ids)
    warn_of_mended(table, [n + 1 for n, row in enumerate(rows) if row is not found[n]])
    return table


def _questions(document: Any) -> Iterator[Sequence[Any]]:
    number = 0
    for article in document["data"]:
        for paragraph in article["paragraphs"]:
            for each in paragraph["qas"]:
                number += 1
                answers = [] if each.get("is_impossible") else each.get("answers")
                # Without the word that there is none, an empty list is as an empty cell.
                answers = "" if answers == [] and not each.get("is_impossible") else answers
                texts = each["question"], paragraph["context"]
                yield each.get("id", number), article.get("title"), *texts, answers


def write_json_rows(file: IO[bytes], header: Sequence[str], rows: Cells, is_array: bool) -> None:
    """Writes an object on each line, within one array if `is_array`."""
    encode = json.JSONEncoder(ensure_ascii=False).encode  # json.dumps would make one for each row
    file.write(b"[\n" if is_array else b"")
    for number, row in enumerate(rows):
        comma = "," if is_array and number else ""
        line = encode(dict(zip(header, map(_convert_for_json, row), strict=True)))
        file.write(f"{comma}{line}\n".encode())
    file.write(b"]\n" if is_array else b"")


def _convert_for_json(cell: object) -> Any:
    """Returns the cell in JSON's own types. What has none of those, such as a date, is text."""
    is_finite_float = type(cell) is float and math.isfinite(cell)
    if is_finite_float or type(cell) in (str, int):  # nearly all cells, so this is tried first
        return cell
    value = to_python_value(cell)
    if isinstance(value, list | tuple):
        return list(map(_convert_for_json, value))
    if isinstance(value, dict):
        return {as_text(key): _convert_for_json(each) for key, each in value.items()}
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if value is None or is_number else as_text(value)
