"""Rows to write, as chunks of columns. A column of floats can then stay an array."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import orjson

from tfbert.data.tables.table import CHUNK_ROWS, Cells
from tfbert.runtime.decoder import Column, list_cells

ColumnChunks = Iterable[Sequence[Column]]


class ColumnRun(NamedTuple):
    """Neighbouring columns of a chunk that are formatted together."""

    start: int  # the index of the first
    columns: list[Column]
    are_floats: bool  # they are all arrays, and no value is infinite or NaN


def transpose_into_chunks(rows: Cells) -> Iterator[list[Column]]:
    """Yields the columns of CHUNK_ROWS rows at a time."""
    remaining = iter(rows)
    while True:
        chunk = list(islice(remaining, CHUNK_ROWS))
        if not chunk:
            return
        yield list(zip(*chunk, strict=True))


def iter_rows(chunks: ColumnChunks) -> Iterator[tuple[Any, ...]]:
    """Yields each row of the chunks, with Python's own floats for those of an array."""
    for columns in chunks:
        yield from zip(*map(list_cells, columns), strict=True)


def split_into_runs(columns: Sequence[Column]) -> Iterator[ColumnRun]:
    """Separates the columns that `format_floats` takes from the others, and keeps their order."""
    start = 0
    for are_floats, neighbours in groupby(columns, _is_finite_array):
        run = ColumnRun(start, list(neighbours), are_floats)
        yield run
        start += len(run.columns)


def format_floats(columns: Sequence[Column], separator: str) -> list[str]:
    """Returns a line for each row of these arrays, with the fewest digits that keep each float.

    orjson does this in less than half the time of Arrow's CSV writer, which also writes 1.0 as 1.
    """
    matrix = np.ascontiguousarray(np.array(columns, np.float64).T)
    text = orjson.dumps(matrix, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    lines = text[2:-2].split("],[")  # the text is [[1.0,2.0],[3.0,4.0]]
    return lines if separator == "," else [line.replace(",", separator) for line in lines]


def _is_finite_array(column: Column) -> bool:
    return isinstance(column, np.ndarray) and bool(np.isfinite(column).all())
