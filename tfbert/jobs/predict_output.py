"""The file that `predict` writes: the user's table with new columns, or run_squad.py's JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from tfbert.data.tables.new_columns import NewColumns, write_with_new_columns
from tfbert.data.tables.table import Table
from tfbert.data.tables.writing import holds_lists
from tfbert.io.json_and_toml import write_json
from tfbert.jobs.predict_column_types import choose_column_types
from tfbert.kinds import kind_of
from tfbert.runtime.decoder import Columns
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task

# Some rows at a time: their places in the table, and the new columns.
_Chunks = Iterable[tuple[Sequence[int], Columns]]
# One row at a time: its place, and its cells in the new columns.
_Rows = Iterator[tuple[int, Sequence[Any]]]


@dataclass(frozen=True)
class InputSummary:
    """What has to be known of all rows before the first is written."""

    row_count: int
    are_words: set[bool]  # of the texts that are not empty: whether they are lists of words


def write_predictions(
    output_file: Path,
    table: Table,
    task: Task,
    chunks: _Chunks,
    *,
    names: Sequence[str],
    summary: InputSummary,
) -> None:
    """Writes the table as it came, followed by the columns of these names, as the chunks arrive."""
    types = choose_column_types(task, names, summary.are_words)
    rows = _split_into_rows(chunks)
    row_count = summary.row_count

    if table.has_word_rows:
        has_tags = kind_of(task).per_token
        rows = _spread_over_words(table, task, rows, has_tags=has_tags)
        row_count = sum(1 for _ in table.as_given().all_rows())
        if has_tags and types["prediction"] is not None:
            types["prediction"] = types["prediction"].value_type  # one tag, and no list of them

    may_hold_lists = any(
        column_type is None or pa.types.is_list(column_type) for column_type in types.values()
    )
    if may_hold_lists and not holds_lists(output_file):
        rows = ((place, list(map(_format_list, cells))) for place, cells in rows)
    write_with_new_columns(output_file, table, NewColumns(types, rows), row_count)


def write_squad_json(output_file: Path, table: Table, entries: Iterable[Any]) -> None:
    """Writes each row's entry under the row's id. The ids are checked before any entry is made."""
    ids = table.column("id") if table.has("id") else None
    if ids is None or "" in ids or len(set(ids)) < len(ids):
        raise TfbertError(
            f"{output_file.name} holds each answer under its `id`, and not every row of "
            f"{table.path} has one of its own. Add them, or write another file, such as out.jsonl."
        )
    write_json(output_file, dict(zip(ids, entries, strict=True)))


def _split_into_rows(chunks: _Chunks) -> _Rows:
    for places, columns in chunks:
        yield from zip(places, zip(*columns.values(), strict=True), strict=True)


def _spread_over_words(table: Table, task: Task, sentences: _Rows, *, has_tags: bool) -> _Rows:
    """Gives each word's row its own tag, or else its sentence's prediction."""
    text_index = table.index(task.text[0])
    word_counts = (len(row[text_index]) for _, row in table.rows())  # type: ignore[arg-type]
    word_places = (
        place for place, _ in table.as_given().rows() if place not in table.extra_headers
    )
    for word_count, (_, cells) in zip(word_counts, sentences, strict=True):
        prediction, *other_cells = cells
        predictions = chain(prediction, repeat(None)) if has_tags else repeat(prediction)
        for place in islice(word_places, word_count):
            yield place, [next(predictions), *other_cells]


def _format_list(cell: object) -> object:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else cell
