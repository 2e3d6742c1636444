"""Texts as a Python caller hands them over: strings, tuples of strings, dicts or a DataFrame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from tfbert.data.tables.adapting import require_columns
from tfbert.data.tables.dataframes import read_dataframe
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.texts import name_text_columns
from tfbert.settings.table import TableOptions

TextData: TypeAlias = Iterable[str | Sequence[str] | Mapping[str, Any]] | pd.DataFrame


class TextFrame(NamedTuple):
    """A caller's data as a DataFrame, and the names of the columns that hold its texts."""

    frame: pd.DataFrame
    text_columns: Sequence[str]
    has_words: bool = False  # a cell may be a list of words

    def iter_chunks(self) -> Iterator[list[list[str]]]:
        """Yields the text columns as strings, some rows at a time."""
        if len(self.frame) == 0:
            return
        table = replace(read_dataframe(self.frame), options=TableOptions(has_words=self.has_words))
        table = table.with_nested(self.text_columns)
        require_columns(table, self.text_columns)
        for chunk in table.chunks(self.text_columns):
            yield chunk.columns


def build_text_frame(
    data: TextData, text_columns: Sequence[str] = (), *, has_words: bool = False
) -> TextFrame:
    """Puts any form of data into a DataFrame. A Series keeps its index.

    `text_columns` apply to a DataFrame and to dicts. Strings and tuples have no names, and get the
    default ones. With `has_words`, a list is the words of one text, and not a pair of texts.
    """
    if isinstance(data, pd.DataFrame):
        return TextFrame(data, text_columns, has_words)
    if isinstance(data, str | bytes | dict) or not isinstance(data, Iterable):
        raise TfbertError(
            f"The data is a {type(data).__name__}. Give a list of strings, pairs or dicts, or a "
            "DataFrame."
        )

    index = data.index if isinstance(data, pd.Series) else None
    items: list[Any] = list(data)
    if items and all(isinstance(item, Mapping) for item in items):
        return TextFrame(pd.DataFrame(items, index=index, dtype=object), text_columns, has_words)

    rows = [_split_into_cells(item, has_words=has_words) for item in items]
    names = name_text_columns(_count_columns(items, rows))
    cells = make_object_array(chain.from_iterable(rows)).reshape(-1, len(names))
    frame = pd.DataFrame(cells, index=index, columns=pd.Index(names, dtype=object), dtype=object)
    return TextFrame(frame, names, has_words)


def _split_into_cells(item: Any, *, has_words: bool) -> tuple[Any, ...]:
    if not pd.api.types.is_list_like(item):
        return (item,)
    if has_words:
        return (list(item),)
    return tuple(item)


def _count_columns(items: Sequence[Any], rows: Sequence[tuple[Any, ...]]) -> int:
    """Returns how many texts each row has, and refuses a list whose items differ in their form."""
    if not rows:
        return 1
    widths = {len(row) for row in rows}
    has_bytes_or_dict = any(isinstance(value, bytes | Mapping) for value in chain(items, *rows))
    if len(widths) > 1 or widths == {0} or has_bytes_or_dict:
        raise TfbertError(
            "Give a list in which all are strings, all are dicts, or all are tuples of as many "
            "strings, such as pairs."
        )
    return widths.pop()
