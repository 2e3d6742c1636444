"""A table in any format: a header, and rows that are read a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tfbert.console import counted, warn
from tfbert.errors import TfbertError, listing
from tfbert.limits import MOST_CHARACTERS
from tfbert.tables.cells import CellError, label_cell, text_cell, words_cell
from tfbert.tables.columns import matches
from tfbert.tables.options import TableOptions
from tfbert.tables.source import too_long

CHUNK_ROWS, _CHUNK_CHARACTERS = 2048, 2_000_000

# Each with its place in the file, from 1. A row with nothing in it has no cells.
Rows = Iterator[tuple[int, Sequence[object]]]


class Chunk(NamedTuple):
    places: Sequence[int]
    rows: Sequence[Sequence[object]]  # every cell, as the file has it
    columns: list[list[str]]  # the columns that were asked for, as text
    blanks: Sequence[int]  # the places of empty rows above these


@dataclass(frozen=True)
class Table:
    path: Path
    unit: str  # what a row's place counts, such as "line" or "row"
    header: list[str]
    all_rows: Callable[[], Rows]
    options: TableOptions = TableOptions()  # noqa: RUF009  (it is frozen)
    place_names: Sequence[str] = ()  # where a number would not find the row
    holds_only_text: bool = False  # so no cell is a list

    def rows(self) -> Rows:
        return ((place, row) for place, row in self.all_rows() if row)

    def chunks(self, text: Sequence[str], label: str | None = None) -> Iterator[Chunk]:
        """Long texts make short chunks, so a chunk's memory is bounded."""
        as_is = not self.options.has_words
        wanted = [(self.index(name), text_cell if as_is else words_cell) for name in text]
        wanted += [] if label is None else [(self.index(label), label_cell)]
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
            if (longest := max(map(len, texts))) > MOST_CHARACTERS:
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


def warn_of_mended(table: Table, places: Sequence[int]) -> None:
    if places:
        warn(
            f"{table.path}: read half of a surrogate pair as U+FFFD in "
            f"{counted(len(places), 'row')} ({table.places(places)})."
        )


def _chunk(pending: Sequence[tuple[Any, ...]], blanks: Sequence[int]) -> Chunk:
    places, rows, *columns = zip(*pending, strict=True)
    return Chunk(places, rows, list(map(list, columns)), blanks)
