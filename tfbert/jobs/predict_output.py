"""The file that `predict` writes: the user's table with new columns, or run_squad.py's JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tfbert.data.tables.new_columns import (
    ChunkedCells,
    NewChunk,
    NewColumns,
    write_with_new_columns,
)
from tfbert.data.tables.table import ColumnType, Table
from tfbert.data.tables.writing import holds_lists
from tfbert.io.console import progress
from tfbert.io.json_and_toml import write_json
from tfbert.jobs.column_predictor import ColumnPredictor
from tfbert.jobs.predict_column_types import choose_column_types
from tfbert.kinds import kind_of
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task

# One row at a time: its place, and its cells in the new columns.
_Rows = Iterable[tuple[int, Sequence[Any]]]


@dataclass(frozen=True)
class InputSummary:
    """What has to be known of all rows before the first is written."""

    row_count: int
    are_words: set[bool]  # of the texts that are not empty: whether they are lists of words
    shows_progress: bool  # tasks with other texts advance in step, so one bar stands for all


class PredictedRows(NamedTuple):
    """The new columns of some tasks. The rows are predicted as they are read."""

    table: Table
    types: dict[str, ColumnType]  # by name
    rows: _Rows
    row_count: int


def predict_rows(
    predictor: ColumnPredictor, table: Table, summary: InputSummary, output_file: Path
) -> PredictedRows:
    """Returns the predictor's columns, with a row for each of the table's rows as it came.

    Where the file's format has no lists, a list becomes JSON.
    """
    types: dict[str, ColumnType] = {}
    for plan in predictor.plans.values():
        names = [name.removeprefix(plan.prefix) for name in predictor.make_empty_columns(plan)]
        own_types = choose_column_types(plan.task, names, summary.are_words)
        types |= {plan.prefix + name: column_type for name, column_type in own_types.items()}

    first_plan = next(iter(predictor.plans.values()))
    task = first_plan.task
    chunks = _predict_chunks(predictor, table, task, summary)
    if not holds_lists(output_file):
        # The tags of a sentence are no cell where they are spread over its words' rows.
        spreads_tags = table.has_word_rows and kind_of(task).per_token
        chunks = _format_lists(chunks, list(types.values()), first_column=int(spreads_tags))
    rows: _Rows = ChunkedCells(chunks)
    if not table.has_word_rows:
        return PredictedRows(table, types, rows, summary.row_count)

    has_tags = kind_of(task).per_token
    prediction_type = types[f"{first_plan.prefix}prediction"]
    if has_tags and prediction_type is not None:  # one tag, and no list of them
        types[f"{first_plan.prefix}prediction"] = prediction_type.value_type
    rows = _spread_over_words(table, task, rows, has_tags=has_tags)
    return PredictedRows(table, types, rows, sum(1 for _ in table.as_given().all_rows()))


def write_predictions(
    output_file: Path, parts: Sequence[PredictedRows], output_columns: Sequence[str]
) -> None:
    """Writes the table as it came and the new columns or, if any are named, only those columns."""
    first = parts[0]
    types = {name: column_type for part in parts for name, column_type in part.types.items()}
    rows = first.rows if len(parts) == 1 else _join_rows(parts)
    new_columns = NewColumns(types, rows)
    write_with_new_columns(
        output_file, first.table, new_columns, first.row_count, output_columns=output_columns
    )


def write_squad_json(output_file: Path, table: Table, entries: Iterable[Any]) -> None:
    """Writes each row's entry under the row's id. The ids are checked before any entry is made."""
    ids = table.column("id") if table.has("id") else None
    if ids is None or "" in ids or len(set(ids)) < len(ids):
        raise TfbertError(
            f"{output_file.name} holds each answer under its `id`, and not every row of "
            f"{table.path} has one of its own. Add them, or write another file, such as out.jsonl."
        )
    write_json(output_file, dict(zip(ids, entries, strict=True)))


def _predict_chunks(
    predictor: ColumnPredictor, table: Table, task: Task, summary: InputSummary
) -> Iterator[NewChunk]:
    texts = ((chunk.places, chunk.columns) for chunk in table.chunks(task.text))
    bar = progress("Predicting", summary.row_count) if summary.shows_progress else nullcontext()
    with bar as advance:
        for places, columns in predictor.predict(texts):
            yield NewChunk(places, list(columns.values()))
            if advance:
                advance(len(places), "")


def _join_rows(parts: Sequence[PredictedRows]) -> _Rows:
    """Puts the cells of all parts side by side."""
    for rows in zip_longest(*(part.rows for part in parts), fillvalue=(None, ())):
        places = {place for place, _ in rows}
        if len(places) > 1:
            raise TfbertError(
                f"The run's tasks read different rows of {parts[0].table.path}, so their "
                "predictions cannot stand side by side. Name one with --task."
            )
        yield rows[0][0], [cell for _, cells in rows for cell in cells]  # type: ignore[misc]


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


def _format_lists(
    chunks: Iterable[NewChunk], types: Sequence[ColumnType], first_column: int
) -> Iterator[NewChunk]:
    """Turns each list into JSON, in the columns from `first_column` on."""
    for places, columns in chunks:
        formatted = list(columns)
        for index, column_type in enumerate(types[first_column:], first_column):
            if column_type is None or pa.types.is_list(column_type):
                formatted[index] = list(map(_format_list, columns[index]))
        yield NewChunk(places, formatted)


def _format_list(cell: object) -> object:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else cell
