"""Texts as a caller hands them over in Python: strings, pairs of strings or a DataFrame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tfbert.errors import TfbertError
from tfbert.tables.arrays import objects
from tfbert.tables.options import TableOptions
from tfbert.tables.reading import read_table
from tfbert.tasks import TEXT_COLUMNS

Data: TypeAlias = Iterable[str] | Iterable[Sequence[str]] | pd.DataFrame


def framed(
    data: Data, names: Sequence[str], has_words: bool = False
) -> tuple[pd.DataFrame, Sequence[str]]:
    """The data as a DataFrame, and its text columns. `names` are those of one that is given.

    With `has_words`, a list is the words of one text, and not a pair.
    """
    if isinstance(data, pd.DataFrame):
        return data, names
    if isinstance(data, str | bytes | dict) or not isinstance(data, Iterable):
        raise TfbertError(
            f"The data is a {type(data).__name__}. Give a list of strings or pairs, or a DataFrame."
        )

    def cells(each: Any) -> tuple[Any, ...]:
        if not pd.api.types.is_list_like(each):
            return (each,)
        return (list(each),) if has_words else tuple(each)

    rows = list(map(cells, data))
    widths = set(map(len, rows)) or {1}
    if widths not in ({1}, {2}) or any(isinstance(cell, bytes) for row in rows for cell in row):
        raise TfbertError("Give a list in which all are strings, or all are pairs of strings.")
    index, names = data.index if isinstance(data, pd.Series) else None, TEXT_COLUMNS[: widths.pop()]
    return pd.DataFrame(_cells(rows, len(names)), index, pd.Index(names, object), object), names


def text_chunks(
    frame: pd.DataFrame, names: Sequence[str], has_words: bool = False
) -> Iterator[list[list[str]]]:
    """The named columns as text, some rows at a time."""
    if len(frame):
        table = read_table(frame, names, TableOptions(has_words=has_words))
        yield from (chunk.columns for chunk in table.chunks(names))


def _cells(rows: Sequence[Sequence[Any]], width: int) -> np.ndarray:
    return objects(cell for row in rows for cell in row).reshape(-1, width)


def as_frame(columns: Mapping[str, Sequence[Any]], index: pd.Index) -> pd.DataFrame:
    """pandas' own constructor takes longer for 77 columns of floats than the model for a text."""
    cells = list(columns.values())
    floats = [n for n, own in enumerate(cells) if len(own) and type(own[0]) is float]
    values = np.array([cells[n] for n in floats]).reshape(len(floats), len(index))
    frame = pd.DataFrame(values.T, index, np.array(floats, int), copy=False)
    for place in sorted(set(range(len(cells))) - set(floats)):
        frame.insert(place, place, cells[place])
    frame.columns = pd.Index(list(columns))
    return frame
