"""Tables of another shape than a row for each text and its labels' names, in any format."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

from tfbert.data.tables.table import ROWS_TO_SEE, Rows, Table, matches
from tfbert.io.console import say
from tfbert.kinds.tagging import SPAN_ENDS, SPAN_START
from tfbert.runtime.cells import CellError, as_text, plain, structured
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.tags import OUTSIDE, has_prefixes

# --- Rows that stand some levels down


def inner_rows(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object in a list, with the keys that lead to it. Values around it have a slash first."""
    if isinstance(value := plain(value), list):
        for each in value:
            # A span has a `text` and a `label` too, and is no row.
            is_row = isinstance(each, dict) and not each.keys() & {*SPAN_START, *SPAN_ENDS}
            yield from [(".".join(path), each)] if is_row and path else ()
            yield from inner_rows(each, path)
    elif isinstance(value, dict):
        around = {f"/{k}": v for k, v in value.items() if not isinstance(v, list | dict)}
        for key, each in value.items():
            yield from ((at, around | row) for at, row in inner_rows(each, (*path, str(key))))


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

    if not (paths := [path for path in found if all(key_of(path, name) for name in names)]):
        return table
    if paths[1:]:
        raise TfbertError(
            f"{table.path} holds several tables ({listing(paths)}). Name one, as with --text "
            f"{paths[0]}.{names[0]}."
        )
    [path] = paths
    sources = {key: key for key in keys[path] if not str(key).startswith("/")}
    sources |= {name: str(key_of(path, name)) for name in names if not matches(list(sources), name)}
    rows = [[row.get(key) for key in sources.values()] for row in found[path]]
    say(f"{table.path}: reading the {counted(len(rows), 'row')} under {path}.")
    header = list(map(str, sources))
    return Table(table.path, "item", header, lambda: enumerate(rows, 1), table.options)


# --- A word a row


def as_sentences(table: Table, text: str, label: str) -> Table:
    """A sentence ends at an empty row, or where another column starts its next value."""
    if not table.options.has_words:
        labels = table.first_cells(label) if table.has(label) else []
        tags = {cell for cell in labels if isinstance(cell, str)}
        if OUTSIDE not in tags or not has_prefixes(tags):
            return table
    words = table.first_cells(text)
    if not all(isinstance(w, str | int | float) and len(str(w).split()) == 1 for w in words):
        return table
    if any(re.fullmatch(r"\[.+]", str(word)) for word in words[:1]):  # a list of words
        return table
    own = {table.index(name) for name in (text, label) if table.has(name)}
    column = _sentence_column(table, [n for n in range(len(table.header)) if n not in own])
    if column is None and all(row for _, row in islice(table.all_rows(), ROWS_TO_SEE)):
        return table

    def numbered() -> Iterator[tuple[int, int, Sequence[Any]]]:
        number, last = 0, ""
        for place, row in table.all_rows():
            mark = as_text(row[column]).strip() if row and column is not None else ""
            number, last = number + (not row or mark not in ("", last)), mark or last
            yield from [(number, place, row)] if row else ()

    def rows() -> Rows:
        for _, group in groupby(numbered(), lambda each: each[0]):
            _, places, cells = zip(*group, strict=True)
            columns = [[as_text(cell) for cell in each] for each in zip(*cells, strict=True)]
            yield places[0], [each[0] if n == column else each for n, each in enumerate(columns)]

    unit = f"the sentence at {table.unit}"
    return replace(table, unit=unit, all_rows=rows, holds_only_text=False)


def _sentence_column(table: Table, among: Sequence[int]) -> int | None:
    """One that is named so, or else that with the most values, none of which ever comes back."""
    top, counts = [row for _, row in islice(table.rows(), 10 * ROWS_TO_SEE)], {}
    for n in among:
        runs = [mark for mark, _ in groupby(filter(None, (as_text(row[n]).strip() for row in top)))]
        is_named = bool(re.search("sent(ence|_?id|_?n|$)", table.header[n], re.IGNORECASE))
        if len(runs) < len(top) and (is_named or 1 < len(runs) == len(set(runs))):
            counts[n] = is_named, len(runs)
    return max(counts, key=counts.__getitem__, default=None)


# --- A 0 or a 1 for each label


def with_named_marks(table: Table, text: str, label: str) -> Table:
    """A list of marks names its labels by their places, and an object by its keys."""
    if table.options.has_words or not any(map(_marks, table.first_cells(label)[:1])):
        return table
    index, words = table.index(label), table.index(text)
    shapes, sums, is_tagged = set(), set(), True
    for _, row in table.rows():
        if as_text(row[index]).strip() not in ("", "[]"):
            if (marks := _marks(row[index])) is None:
                return table
            shapes.add(len(marks) if isinstance(structured(row[index]), list) else 0)
            sums.add(tuple(name for name in marks if marks[name]))
            given = cell if isinstance(cell := row[words], list) else as_text(cell).split()
            is_tagged &= len(given) == len(marks)
    # Those might be ids, as in [1] or in [0, 1] every time, or else a tag for each word.
    if len(shapes) > 1 or shapes == {1} or (shapes != {0} and (is_tagged or len(sums) == 1)):
        return table

    def names(_: int, row: Sequence[Any]) -> Any:
        marks = _marks(row[index])
        return row[index] if marks is None else [name for name in marks if marks[name]]

    has_one_each = set(map(len, sums)) == {1}
    return replace(table.with_columns({table.header[index]: names}), is_multilabel=not has_one_each)


def _marks(cell: Any) -> dict[str, Any] | None:
    try:
        value = structured(cell)
    except CellError:
        return None
    marks = dict(enumerate(value)) if isinstance(value, list) else value
    if not (isinstance(marks, dict) and marks):
        return None
    are_marks = all(isinstance(each, int | float) and each in (0, 1) for each in marks.values())
    return {str(name): mark for name, mark in marks.items()} if are_marks else None
