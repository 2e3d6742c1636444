"""Reading a user's table, in whichever format it comes, a chunk of rows at a time."""

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyarrow import ArrowException, parquet

from tfbert.errors import TfbertError, listing
from tfbert.settings.checks import DataFrame
from tfbert.tables.columns import (
    HEADER_SEARCH_ROWS,
    MissingColumnsError,
    empty_table,
    find_header,
    is_empty,
    matches,
    print_title,
)
from tfbert.tables.delimited import read_delimited
from tfbert.tables.lines import MOST_CHARACTERS, not_whole, read_lines, too_long

FRAME = Path("DataFrame")  # stands for a file's name, in messages and manifests
_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".7z")
_CHUNK_ROWS, _CHUNK_CHARACTERS = 2048, 2_000_000

Rows = Iterator[tuple[int, Sequence[object]]]  # each with its place in the file, from 1


class Chunk(NamedTuple):
    places: Sequence[int]
    rows: Sequence[Sequence[object]]  # every cell, as the file has it
    columns: list[list[str]]  # the columns that were asked for, as text


@dataclass(frozen=True)
class Table:
    path: Path
    unit: str  # what a row's place counts: "line" or "row"
    header: list[str]
    rows: Callable[[], Rows]

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Long texts make short chunks, so a chunk's memory is bounded."""
        indices, pending, size = list(map(self._index, names)), [], 0
        for place, row in self.rows():
            texts = [as_text(row[index]) for index in indices]
            if (longest := max(map(len, texts))) > MOST_CHARACTERS:
                raise too_long(f"{self.place(place)}: a cell")
            pending.append((place, row, *texts))
            size += longest
            if len(pending) == _CHUNK_ROWS or size > _CHUNK_CHARACTERS:
                yield _chunk(pending)
                pending, size = [], 0
        if pending:
            yield _chunk(pending)

    def column(self, name: str) -> list[str]:
        return [cell for chunk in self.chunks([name]) for cell in chunk.columns[0]]

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {row}"

    def _index(self, name: str) -> int:
        found = matches(self.header, name)
        if len(found) > 1:
            raise TfbertError(f"{self.path} has {len(found)} columns called {name!r}. Rename one.")
        return found[0]


def _chunk(pending: Sequence[tuple[Any, ...]]) -> Chunk:
    places, rows, *columns = zip(*pending, strict=True)
    return Chunk(places, rows, list(map(list, columns)))


def as_text(cell: object) -> str:
    """A missing value, None or NaN, is the empty string."""
    return "" if cell is None or cell != cell else str(cell)


def has_table_name(path: Path) -> bool:
    return _suffix(path) in (".csv", ".tsv", *_PARQUET, *_WORKBOOK, *_JSON_LINES)


def read_table(
    data: str | Path | DataFrame, names: Sequence[str], encoding: str = "utf-8"
) -> Table:
    """The table that has the named columns. A file's empty rows are left out."""
    is_frame = isinstance(data, DataFrame)
    table = frame_table(data) if is_frame else _read_file(Path(str(data)), names, encoding)
    if next(table.rows(), None) is None:
        raise empty_table(table.path)
    if find_header([table.header], names) is None:
        raise MissingColumnsError(table.path, [table.header], names)
    return table


def frame_table(frame: pd.DataFrame) -> Table:
    """As in a Parquet file, an index that has a name counts as a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    cells = (frame.reset_index(named) if named else frame).astype(object)
    cells = cells.where(cells.notna(), None)
    header = list(map(str, cells.columns))
    return Table(FRAME, "row", header, lambda: enumerate(cells.itertuples(False, None), 1))


def save_frame(frame: DataFrame, path: Path) -> None:
    """As a Parquet file that reads as the same table. A column may mix types, so all are text."""
    table = frame_table(frame)
    rows = [list(map(as_text, row)) for _, row in table.rows()]
    pd.DataFrame(rows, columns=table.header).to_parquet(path)


def _read_file(path: Path, names: Sequence[str], encoding: str) -> Table:
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe, and a table is read more than once"
        problem = f"is {kind}" if path.exists() else "does not exist"
        raise TfbertError(f"{path} {problem}. Give --data the path of a table's file.")
    if _suffix(path) in _UNREAD:
        raise TfbertError(f"{path} is a {_suffix(path)} file. Save the table as .csv or .xlsx.")
    if _suffix(path) in _PARQUET:
        return _read_parquet(path)
    if _suffix(path) in _WORKBOOK:
        return _read_workbook(path, names)
    if _suffix(path) in _JSON_LINES:
        return _read_json_lines(path, encoding)
    return Table(path, "line", *read_delimited(path, encoding, names))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_parquet(path: Path) -> Table:
    try:
        schema = parquet.read_schema(path)
    except ArrowException as error:
        raise not_whole(path, error) from error
    stored = [name for name in schema.names if not name.startswith("__index_level_")]
    # pandas keeps an index of evenly spaced numbers, such as ids, in the metadata alone.
    spaced = {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"]
    }

    def cells() -> Iterator[Sequence[object]]:
        try:
            for batch in parquet.ParquetFile(path).iter_batches(_CHUNK_ROWS, columns=stored):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except ArrowException as error:
            raise not_whole(path, error) from error

    def rows() -> Rows:
        for n, row in enumerate(cells()):
            yield n + 1, (*(index[n] for index in spaced.values()), *row)

    return Table(path, "row", [*spaced, *stored], rows)


def _read_json_lines(path: Path, encoding: str) -> Table:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if not line.strip():
                continue
            try:
                fields = json.loads(line)
            except ValueError:
                fields = None
            if not isinstance(fields, dict):
                raise TfbertError(
                    f"{path}, line {number} is not a JSON object. JSON Lines has one on each line."
                )
            yield number, fields

    header = list(dict.fromkeys(key for _, fields in objects() for key in fields))
    return Table(path, "line", header, lambda: ((n, [*map(o.get, header)]) for n, o in objects()))


def _read_workbook(path: Path, names: Sequence[str]) -> Table:
    try:
        frames = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    except (ValueError, zipfile.BadZipFile) as error:
        raise not_whole(path, error) from error
    sheets = {name: frame.to_numpy().tolist() for name, frame in frames.items()}
    tops = {name: rows[:HEADER_SEARCH_ROWS] for name, rows in sheets.items()}
    found = {name: i for name, top in tops.items() if (i := find_header(top, names)) is not None}
    if len(found) > 1:
        raise TfbertError(
            f"{path} has the columns on several sheets ({listing(found)}). Save one by itself."
        )
    if not found:
        rows = [row for top in tops.values() for row in top]
        raise MissingColumnsError(path, rows, names) if rows else empty_table(path)
    [(name, index)] = found.items()
    header, *body = sheets[name][index:]
    print_title(path, "row", index + 1, sheets[name][:index])
    filled = [(n, row) for n, row in enumerate(body, index + 2) if not is_empty(row)]
    return Table(path, "row", list(map(str, header)), lambda: iter(filled))
