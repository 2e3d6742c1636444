"""Reads the rows that a caller gives an export's model: texts, tuples of texts, or dicts."""

from collections.abc import Mapping, Sequence
from typing import Any

from .cells import (
    CellError,
    fold_name,
    get_nested,
    read_text_cell,
    repair_surrogates,
    to_python_value,
)
from .errors import TfbertError, listing
from .task import Task
from .texts import Texts


class _MissingKeyError(TfbertError):
    """A row is a dict that lacks one of a task's columns."""


def read_text_columns(rows: Sequence[Any], task: Task | None, *, takes_words: bool) -> Texts:
    """Returns a list of texts for each column that a task reads, or else the encoder alone.

    With `takes_words`, a list is the words of one text, and not a pair.
    """
    names = task.text if task else ("text",)
    allowed_widths = task.text_column_counts if task else (1, 2)
    cells_by_row = [_split_row(row, names, takes_words=takes_words) for row in rows]

    widths = set(map(len, cells_by_row))
    if len(widths) > 1 or not widths.issubset(allowed_widths):
        has_one_form = len(allowed_widths) == 1
        forms = task.examples if task and has_one_form else "single texts or pairs of texts"
        raise TfbertError(
            f"The model takes a list of {forms}, or of dicts with the keys {listing(names)}."
        )
    try:
        return [
            [read_text_cell(repair_surrogates(cell), "utf-8") for cell in column]
            for column in zip(*cells_by_row, strict=True)
        ]
    except CellError:
        raise TfbertError("Give each text as a string.") from None


def has_texts_of(task: Task, row: Any, *, takes_words: bool) -> bool:
    """Returns whether a row has the texts that a task reads."""
    try:
        cells = _split_row(row, task.text, takes_words=takes_words)
    except _MissingKeyError:
        return False
    return len(cells) in task.text_column_counts


def _split_row(row: Any, names: Sequence[str], *, takes_words: bool) -> Sequence[Any]:
    if isinstance(row, str):
        return [row]
    row = to_python_value(row)
    if isinstance(row, Mapping):
        return [_find_cell(row, name, names) for name in names]
    if isinstance(row, list | tuple) and not takes_words:
        return row
    return [row]


def _find_cell(row: Mapping[Any, Any], name: str, names: Sequence[str]) -> Any:
    """Returns the row's value for a column.

    As in a table's header, letter case and outer spaces count only where they tell keys apart.
    """
    if name in row:
        return row[name]
    similar_keys = [key for key in row if fold_name(key) == fold_name(name)]
    if len(similar_keys) == 1:
        return row[similar_keys[0]]
    if not similar_keys:
        nested_value = get_nested(row, name.split("."))
        if nested_value is not None:
            return nested_value
    raise _MissingKeyError(
        f"A row has no key {name!r}. The model reads {listing(map(repr, names))}, and any of "
        "them may be empty."
    )
