"""A table in any format: a header among its first rows, and rows that are read in chunks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from tfbert.data.tables.origins import ArrowOrigin, SheetOrigin
from tfbert.data.tables.source import too_long
from tfbert.io.console import say, warn
from tfbert.runtime.cells import (
    CellError,
    as_text,
    get_nested,
    read_label_cell,
    read_text_cell,
    read_words_cell,
)
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.limits import MAX_CELL_CHARACTERS
from tfbert.settings.table import TableOptions

Cells = Iterable[Sequence[object]]  # the rows of a table to write
ColumnType: TypeAlias = "pa.DataType | None"  # in Parquet. None leaves it to the cells

CHUNK_ROWS, _CHUNK_CHARACTERS = 2048, 2_000_000

# Each with its place in the file, from 1. A row with nothing in it has no cells.
Rows = Iterator[tuple[int, Sequence[object]]]

HEADER_SEARCH_ROWS, ROWS_TO_SEE = 50, 200


class Chunk(NamedTuple):
    places: Sequence[int]
    rows: Sequence[Sequence[object]]  # every cell, as the file has it
    columns: list[list[str]]  # the columns that were asked for, as text
    blanks: Sequence[int]  # the places of empty rows above these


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
    all_rows: Callable[[], Rows]
    options: TableOptions = TableOptions()  # noqa: RUF009  (it is frozen)
    place_names: Sequence[str] = ()  # where a number would not find the row
    holds_only_text: bool = False  # so no cell is a list
    # What a tool's export says of itself. A note follows "in 3 rows, ", and is under a row's place.
    usual: Mapping[str, str] = field(default_factory=dict)  # the columns of its `text` and `label`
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

    def as_given(self) -> "Table":
        """Returns the table as it came, before any adapter."""
        return self.unadapted or self

    def adapt(self, **changes: Any) -> "Table":
        """Returns a table with other rows or columns, which remembers the one that was given."""
        return replace(self, unadapted=self.as_given(), **changes)

    def rows(self) -> Rows:
        return ((place, row) for place, row in self.all_rows() if row)

    def chunks(self, text: Sequence[str], label: str | None = None) -> Iterator[Chunk]:
        """Long texts make short chunks, so a chunk's memory is bounded."""
        as_is = not self.options.has_words
        wanted = [(self.index(name), read_text_cell if as_is else read_words_cell) for name in text]
        wanted += [] if label is None else [(self.index(label), read_label_cell)]
        pending: list[tuple[Any, ...]] = []
        blanks, size = [], 0
        for place, row in self.all_rows():
            if not row:
                blanks.append(place)
                continue
            texts = [
                cell
                if isinstance(cell := row[n], str) and as_is
                else self._converted(read, cell, n, place)
                for n, read in wanted
            ]
            if (longest := max(map(len, texts))) > MAX_CELL_CHARACTERS:
                raise too_long(f"{self.place(place)}: a cell")
            pending.append((place, row, *texts))
            size += longest
            if len(pending) == CHUNK_ROWS or size > _CHUNK_CHARACTERS:
                yield _chunk(pending, blanks)
                pending, blanks, size = [], [], 0
        if pending:
            yield _chunk(pending, blanks)

    def column(self, name: str) -> list[str]:
        return [cell for chunk in self.chunks([name]) for cell in chunk.columns[0]]

    def cells(self, name: str, flag: str) -> dict[int, Any]:
        """The column that a flag names, as the file has it, by each row's place."""
        if not (table := self.with_nested([name])).has(name):
            known = listing(map(repr, self.header), 20)
            raise TfbertError(f"{self.path} has no column {name!r}, for {flag}. It has {known}.")
        index = table.index(name)
        return {place: row[index] for place, row in table.rows()}

    def has(self, *names: str) -> bool:
        return all(matches(self.header, name) for name in names)

    def first_cells(self, name: str) -> list[Any]:
        """Of a column's first rows, those that hold anything."""
        index = self.index(name)
        cells = (row[index] for _, row in islice(self.rows(), ROWS_TO_SEE))
        return [cell for cell in cells if as_text(cell).strip()]

    def with_columns(self, columns: Mapping[str, Callable[[int, Sequence[Any]], Any]]) -> "Table":
        """Each is made from a row's place and its cells, and replaces any column of its name."""
        header = [*self.header, *(name for name in columns if name not in self.header)]
        made = [(header.index(name), make) for name, make in columns.items()]

        def rows() -> Rows:
            for place, row in self.all_rows():
                cells = [*row, *[None] * (len(header) - len(row))] if row else []
                try:
                    for index, make in made if row else ():
                        cells[index] = make(place, row)
                except CellError as error:
                    raise TfbertError(f"{self.place(place)}: {header[index]!r} {error}.") from None
                yield place, cells

        return self.adapt(header=header, all_rows=rows, holds_only_text=False) if made else self

    def with_cells(self, columns: Mapping[str, Mapping[int, Any]]) -> "Table":
        """Adds or replaces columns whose cells are given by each row's place."""
        makers = {name: partial(_look_up, cells) for name, cells in columns.items()}
        return self.with_columns(makers)

    def without_columns(self, indices: Collection[int]) -> "Table":
        if not indices:
            return self
        kept = [index for index in range(len(self.header)) if index not in indices]

        def rows() -> Rows:
            for place, row in self.all_rows():
                yield place, [row[index] for index in kept] if row else ()

        return self.adapt(header=[self.header[index] for index in kept], all_rows=rows)

    def with_nested(self, names: Iterable[str]) -> "Table":
        """With a column for each name such as `data.content` that leads to anything."""
        table = self
        for name in (name for name in names if "." in name and not self.has(name)):
            for root, path in (each for each in dotted(name) if self.has(each[0])):
                wider = table.with_columns({name: partial(_inside, self.index(root), path)})
                if any(_holds_any(row[-1]) for _, row in wider.rows()):
                    table = wider
                    break
        return table

    def place(self, row: int) -> str:
        return f"{self.path}, {self.places([row])}"

    def places(self, rows: Iterable[int]) -> str:
        """Such as "line 3, 8"."""
        names = (self.place_names[n - 1] if self.place_names else n for n in rows)
        return f"{self.unit} {listing(names, 5)}"

    def index(self, name: str) -> int:
        found = matches(self.header, name)
        if len(found) > 1:
            raise TfbertError(f"{self.path} has {len(found)} columns called {name!r}. Rename one.")
        return found[0]

    def _converted(self, read: Callable[[Any, str], str], cell: Any, n: int, place: int) -> str:
        try:
            return read(cell, self.options.encoding)
        except CellError as error:
            raise TfbertError(f"{self.place(place)}: {self.header[n]!r} {error}.") from None


def usual_columns(texts: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """For a table's `usual`: of each, that with the default name, or else the only one."""
    choices = {"text": texts, "label": labels}
    chosen = {role: [role] if role in names else names for role, names in choices.items()}
    return {role: names[0] for role, names in chosen.items() if len(names) == 1}


def dotted(name: str) -> list[tuple[str, list[str]]]:
    """Each way to read a name as a column's and some keys within it."""
    parts = name.split(".")
    return [(".".join(parts[:n]), parts[n:]) for n in range(len(parts) - 1, 0, -1)]


def _look_up(cells: Mapping[int, Any], place: int, row: Sequence[Any]) -> Any:
    return cells.get(place)


def _inside(index: int, path: Sequence[str], place: int, row: Sequence[Any]) -> Any:
    return get_nested(row[index], path)


def _holds_any(value: Any) -> bool:
    return any(map(_holds_any, value)) if isinstance(value, list) else value is not None


def warn_of_mended(table: Table, places: Sequence[int]) -> None:
    if places:
        warn(
            f"{table.path}: read half of a surrogate pair as U+FFFD in "
            f"{counted(len(places), 'row')} ({table.places(places)})."
        )


def _chunk(pending: Sequence[tuple[Any, ...]], blanks: Sequence[int]) -> Chunk:
    places, rows, *columns = zip(*pending, strict=True)
    return Chunk(places, rows, list(map(list, columns)), blanks)


def matches(header: Sequence[object], name: str) -> list[int]:
    """Where `name` stands. Case and outer spaces count only when they tell columns apart."""
    exact = [i for i, cell in enumerate(header) if str(cell) == name]
    key = name.strip().casefold()
    return exact or [i for i, cell in enumerate(header) if str(cell).strip().casefold() == key]


def find_header(rows: Sequence[Sequence[object]], names: Sequence[str]) -> int | None:
    """The first row that holds all the names. Any rows above it are a title."""
    return next((i for i, row in enumerate(rows) if all(matches(row, n) for n in names)), None)


def print_title(path: Path, unit: str, header: int, above: Sequence[Sequence[object]]) -> None:
    if count := sum(not is_empty(row) for row in above):
        say(f"{path}: the header is {unit} {header}. Left out {counted(count, unit)} above it.")


def is_empty(row: Sequence[object]) -> bool:
    return not any(str(cell).strip() for cell in row)


def refuse_second_header(path: Path, first: Sequence[object], columns: Sequence[str]) -> None:
    if find_header([first], columns) is not None:
        raise TfbertError(f"{path} has a header of its own, so drop --columns.")


class MissingColumnsError(TfbertError):
    def __init__(
        self,
        path: Path,
        rows: Sequence[Sequence[object]],
        names: Sequence[str],
        is_sure: bool = False,
        first_line: str | None = None,
        hint: str = "",
    ) -> None:
        """The one row `is_sure` to be the header. Only a delimited file has a `first_line`."""
        # Where no row has any of the names, the widest near the top is most likely the header.
        header = max(rows, key=lambda row: sum(bool(matches(row, n)) for n in names))
        if not (is_known := any(matches(header, name) for name in names)):
            # A header's first cell is empty above an index.
            header = max(rows[:5], key=lambda row: (sum(c != "" for c in row[1:]), any(row)))
        self.header = header
        self.top_rows = rows
        self.missing = [name for name in names if not matches(header, name)]
        parts = [f"{path} has no column {' or '.join(map(repr, self.missing))}."]
        shown = listing((repr(str(cell)[:40]) for cell in header), 20)
        if is_unsplit := first_line is not None and len(rows[0]) == 1 and not is_known:
            parts.append(f"Line 1 is {str(first_line).strip()[:100]!r}.")
            parts.append("If it holds several columns, give --separator what stands between them.")
            parts += [f"If it is a title, the columns are {shown}."] if header[1:] else []
        else:
            parts.append(f"Its columns are {shown}.")
        parts.append("--text and --label, or the task file, name the columns to use.")
        parts += [hint] if hint else []
        if not (is_sure or is_known):
            parts.append("If the file has no header, name all its columns with --columns.")
        if first_line is not None and not (is_unsplit or is_known):
            parts.append("If it is split in the wrong places, give --separator.")
        super().__init__(" ".join(parts))


def empty_table(path: Path) -> TfbertError:
    return TfbertError(f"{path} has no rows. A table needs a header, and rows below it.")
