"""A table in any format: a header, and rows that are read again whenever they are needed.

A row is known by its place, which is its position in the file, such as its line. Places count
from 1.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from tfbert.data.tables.header import find_columns, has_columns, split_dotted_name
from tfbert.data.tables.origins import ArrowOrigin, SheetOrigin
from tfbert.data.tables.source import build_too_long_error
from tfbert.io.console import warn
from tfbert.runtime.cells import (
    CellError,
    as_text,
    get_nested,
    read_label_cell,
    read_text_cell,
    read_words_cell,
)
from tfbert.runtime.errors import TfbertError, counted, list_quoted, listing
from tfbert.runtime.limits import MAX_CELL_CHARACTERS
from tfbert.settings.table import TableOptions

CHUNK_ROWS = 2048
_MAX_CHUNK_CHARACTERS = 2_000_000  # a chunk of long texts ends early, to bound its memory
SAMPLE_ROWS = 200  # the first rows, from which a column's contents are guessed
_MAX_LISTED_PLACES = 5

# Each row's place and cells. A row with nothing in it has no cells.
Rows = Iterator[tuple[int, Sequence[object]]]
Cells = Iterable[Sequence[object]]  # the rows of a table to write
ColumnType: TypeAlias = "pa.DataType | None"  # in Parquet. None leaves it to the cells
CellMaker = Callable[[int, Sequence[Any]], Any]  # makes a new cell from a row's place and cells


class Chunk(NamedTuple):
    """Some consecutive rows of a table."""

    places: Sequence[int]
    rows: Sequence[Sequence[object]]  # every cell, as the file has it
    columns: list[list[str]]  # the columns that were asked for, as text
    blanks: Sequence[int]  # the places of the empty rows since the previous chunk


class PlaceInPart(NamedTuple):
    """Where a row stands in a table that is stored as several files."""

    path: Path
    name: str  # the part's path within the table's folder
    unit: str
    number: int


class ReviewColumns(NamedTuple):
    """The names of the two columns that `review` adds."""

    suggestion: str
    reason: str


@dataclass(frozen=True)
class Table:
    """A table as it came, or as an adapter has made it fit for training.

    An adapter changes cells through `adapt`, so that `as_given` still has the user's own. A row
    has the same place in both.
    """

    path: Path
    unit: str  # what a row's place counts, such as "line" or "row"
    header: list[str]
    all_rows: Callable[[], Rows]  # reads them from the start, the empty ones too
    options: TableOptions = TableOptions()  # noqa: RUF009  (it is frozen)
    place_names: Sequence[str] = ()  # for messages, where a number would not find the row
    holds_only_text: bool = False  # so no cell is a list

    # Only for a table that is stored in parts.
    find_in_part: Callable[[int], PlaceInPart] | None = None  # takes a row's place
    part_starts: Collection[int] = ()  # the place of each part's first row
    partition_columns: Sequence[str] = ()  # the last columns, which the parts' folders name

    # What a tool's export says of itself.
    # The columns that stand in for "text" and "label", under those two keys.
    default_columns: Mapping[str, str] = field(default_factory=dict)
    # Warnings by a row's place. Each is worded to follow "in 3 rows, ".
    notes: Mapping[int, str] = field(default_factory=dict)
    is_multilabel: bool = False
    is_reviewed: bool = False  # `review` wrote the file
    review_columns: ReviewColumns | None = None  # where its marks are, if they are still there

    # What writing the table again needs.
    unadapted: "Table | None" = None
    extra_headers: Sequence[int] = ()  # the places of given rows that are no examples
    has_word_rows: bool = False  # a row is a sentence, and was given as a row for each word
    origin: ArrowOrigin | SheetOrigin | None = None
    column_types: Callable[[], Sequence[ColumnType]] = tuple  # empty if the format has none
    has_byte_order_mark: bool = False

    def has(self, *names: str) -> bool:
        """Tells whether the table has all of these columns."""
        return has_columns(self.header, names)

    def index(self, name: str) -> int:
        """Returns the index of a column that the table has, and refuses an ambiguous name."""
        indices = find_columns(self.header, name)
        if len(indices) > 1:
            raise TfbertError(
                f"{self.path} has {len(indices)} columns called {name!r}. Rename one."
            )
        return indices[0]

    def rows(self) -> Rows:
        """Yields the place and the cells of each row that is not empty."""
        return ((place, row) for place, row in self.all_rows() if row)

    def has_rows(self) -> bool:
        """Tells whether any row is not empty."""
        return next(self.rows(), None) is not None

    def chunks(self, text: Sequence[str], label: str | None = None) -> Iterator[Chunk]:
        """Yields the rows in chunks, with the text columns and any label column as strings."""
        # Where a text may be a list of words, even a string has to be parsed.
        keeps_strings = not self.options.has_words
        read_text = read_text_cell if keeps_strings else read_words_cell
        readers = [(self.index(name), read_text) for name in text]
        if label is not None:
            readers.append((self.index(label), read_label_cell))

        pending: list[tuple[Any, ...]] = []
        blanks = []
        characters = 0
        for place, row in self.all_rows():
            if not row:
                blanks.append(place)
                continue
            strings = []
            for index, read_cell in readers:
                cell = row[index]
                if keeps_strings and isinstance(cell, str):
                    strings.append(cell)
                    continue
                try:
                    strings.append(read_cell(cell, self.options.encoding))
                except CellError as error:
                    raise self._build_cell_error(place, self.header[index], error) from None
            longest = max(map(len, strings))
            if longest > MAX_CELL_CHARACTERS:
                raise build_too_long_error(f"{self.place(place)}: a cell")

            pending.append((place, row, *strings))
            characters += longest
            if len(pending) == CHUNK_ROWS or characters > _MAX_CHUNK_CHARACTERS:
                yield _build_chunk(pending, blanks)
                pending = []
                blanks = []
                characters = 0
        if pending:
            yield _build_chunk(pending, blanks)

    def column(self, name: str) -> list[str]:
        """Reads a whole column as text."""
        texts = []
        for chunk in self.chunks([name]):
            texts += chunk.columns[0]
        return texts

    def cells(self, name: str, flag: str) -> dict[int, Any]:
        """Reads a column's cells as the file has them, by each row's place.

        `flag` is what asked for the column, and is named in the error if there is none.
        """
        table = self.with_nested([name])
        if not table.has(name):
            columns = list_quoted(self.header, 20)
            raise TfbertError(f"{self.path} has no column {name!r}, for {flag}. It has {columns}.")
        index = table.index(name)
        return {place: row[index] for place, row in table.rows()}

    def first_cells(self, name: str) -> list[Any]:
        """Returns a column's cells in the first rows, without those that are blank."""
        index = self.index(name)
        cells = (row[index] for _, row in islice(self.rows(), SAMPLE_ROWS))
        return [cell for cell in cells if as_text(cell).strip()]

    def place(self, row: int) -> str:
        """Describes a row's place for a message, as in "reviews.csv, line 3"."""
        if self.find_in_part:
            found = self.find_in_part(row)
            return f"{found.path}, {found.unit} {found.number}"
        return f"{self.path}, {self.places([row])}"

    def places(self, rows: Iterable[int]) -> str:
        """Describes the places of some rows for a message, as in "line 3, 8"."""
        if self.find_in_part:
            return _list_places_in_parts(list(rows), self.find_in_part)
        if self.place_names:
            names = (self.place_names[place - 1] for place in rows)
            return f"{self.unit} {list_quoted(names, _MAX_LISTED_PLACES)}"
        return f"{self.unit} {listing(rows, _MAX_LISTED_PLACES)}"

    def as_given(self) -> "Table":
        """Returns the table as it came, before any adapter."""
        return self if self.unadapted is None else self.unadapted

    def adapt(self, **changes: Any) -> "Table":
        """Returns a table with other rows or columns, which remembers the one that was given."""
        return replace(self, unadapted=self.as_given(), **changes)

    def with_columns(self, columns: Mapping[str, CellMaker]) -> "Table":
        """Adds or replaces columns whose cells are computed from each row."""
        if not columns:
            return self
        new_names = [name for name in columns if name not in self.header]
        header = [*self.header, *new_names]
        makers = [(header.index(name), make_cell) for name, make_cell in columns.items()]

        def rows() -> Rows:
            for place, row in self.all_rows():
                if not row:
                    yield place, []
                    continue
                padding = [None] * (len(header) - len(row))
                cells = [*row, *padding]
                for index, make_cell in makers:
                    try:
                        cells[index] = make_cell(place, row)
                    except CellError as error:
                        raise self._build_cell_error(place, header[index], error) from None
                yield place, cells

        return self.adapt(header=header, all_rows=rows, holds_only_text=False)

    def with_cells(self, columns: Mapping[str, Mapping[int, Any]]) -> "Table":
        """Adds or replaces columns whose cells are given by each row's place."""
        makers = {name: partial(_get_cell_by_place, cells) for name, cells in columns.items()}
        return self.with_columns(makers)

    def without_columns(self, indices: Collection[int]) -> "Table":
        """Drops the columns at these indices."""
        if not indices:
            return self
        kept = [index for index in range(len(self.header)) if index not in indices]

        def rows() -> Rows:
            for place, row in self.all_rows():
                yield place, [row[index] for index in kept] if row else ()

        return self.adapt(header=[self.header[index] for index in kept], all_rows=rows)

    def with_nested(self, names: Iterable[str]) -> "Table":
        """Adds a column for each name such as `data.content` that leads to a value in some row."""
        table = self
        for name in names:
            if "." not in name or self.has(name):
                continue
            for column, keys in split_dotted_name(name):
                if not self.has(column):
                    continue
                get_value = partial(_get_nested_value, self.index(column), keys)
                wider_table = table.with_columns({name: get_value})
                if any(_has_value(row[-1]) for _, row in wider_table.rows()):
                    table = wider_table
                    break
        return table

    def _build_cell_error(self, place: int, column: str, error: CellError) -> TfbertError:
        return TfbertError(f"{self.place(place)}: {column!r} {error}.")


def choose_default_columns(texts: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Chooses an export's `default_columns` among those that may hold its text and its label.

    A column with the default name wins. Otherwise there is a choice only if there is one candidate.
    """
    chosen = {}
    for default_name, candidates in (("text", texts), ("label", labels)):
        if default_name in candidates:
            chosen[default_name] = default_name
        elif len(candidates) == 1:
            chosen[default_name] = candidates[0]
    return chosen


def build_no_rows_error(path: Path) -> TfbertError:
    """Returns the error for a table that has no rows below its header."""
    return TfbertError(f"{path} has no rows. A table needs a header, and rows below it.")


def build_changed_file_error(path: Path) -> TfbertError:
    """Returns the error for a table in which a later pass does not find the rows of the first."""
    return TfbertError(f"{path} changed while it was read. Run the command again.")


def warn_of_repaired_surrogates(table: Table, places: Sequence[int]) -> None:
    """Warns that these rows, if there are any, held half of a surrogate pair."""
    if places:
        warn(
            f"{table.path}: read half of a surrogate pair as U+FFFD in "
            f"{counted(len(places), 'row')} ({table.places(places)})."
        )


def _list_places_in_parts(places: Sequence[int], find_in_part: Callable[[int], PlaceInPart]) -> str:
    """Describes the first places, as in "line 3, 8 of 'a.csv'; line 2 of 'b.csv' and 4 more"."""
    listed = [find_in_part(place) for place in places[:_MAX_LISTED_PLACES]]
    descriptions = []
    for (name, unit), group in groupby(listed, key=lambda found: (found.name, found.unit)):
        numbers = listing(found.number for found in group)
        descriptions.append(f"{unit} {numbers} of {name!r}")
    unlisted_count = len(places) - len(listed)
    ending = f" and {unlisted_count:,} more" if unlisted_count else ""
    return "; ".join(descriptions) + ending


def _build_chunk(pending: Sequence[tuple[Any, ...]], blanks: Sequence[int]) -> Chunk:
    """Transposes tuples of a place, a row and its strings into a chunk."""
    places, rows, *columns = zip(*pending, strict=True)
    return Chunk(places, rows, [list(column) for column in columns], blanks)


def _get_cell_by_place(cells: Mapping[int, Any], place: int, row: Sequence[Any]) -> Any:
    return cells.get(place)


def _get_nested_value(index: int, keys: Sequence[str], place: int, row: Sequence[Any]) -> Any:
    return get_nested(row[index], keys)


def _has_value(cell: Any) -> bool:
    """Tells whether a cell is more than None, or than lists that hold only None."""
    if isinstance(cell, list):
        return any(_has_value(item) for item in cell)
    return cell is not None
