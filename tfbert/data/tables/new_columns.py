"""Writes the user's table as it came, with new columns after its own."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from tfbert.data.tables.column_chunks import iter_rows, transpose_into_chunks
from tfbert.data.tables.origins import ArrowOrigin, SheetOrigin
from tfbert.data.tables.output_columns import choose_output_columns
from tfbert.data.tables.parquet import PARQUET_SUFFIXES
from tfbert.data.tables.parquet_writer import convert_cells, write_beside_origin
from tfbert.data.tables.sheets import XLSX_SUFFIXES, count_unsaved_formulas
from tfbert.data.tables.source import Source
from tfbert.data.tables.table import CHUNK_ROWS, ColumnType, Rows, Table, build_changed_file_error
from tfbert.data.tables.writing import open_output, write_column_chunks
from tfbert.io.console import say, warn
from tfbert.runtime.decoder import Column, list_cells
from tfbert.runtime.errors import counted, listing


class NewChunk(NamedTuple):
    """The places of some rows, and their new columns."""

    places: Sequence[int]
    columns: Sequence[Column]


@dataclass(frozen=True)
class ChunkedCells:
    """New cells that come as columns, and are written as columns wherever the format allows."""

    chunks: Iterable[NewChunk]

    def __iter__(self) -> Iterator[tuple[int, Sequence[object]]]:
        for places, columns in self.chunks:
            yield from zip(places, iter_rows([columns]), strict=True)


@dataclass(frozen=True)
class NewColumns:
    """The columns to write after a table's own."""

    types: Mapping[str, ColumnType]  # by name
    # A row's place and its new cells: first the rows of `top`, and then others in the file's order.
    # A row that is not among these gets empty cells.
    cells: Iterable[tuple[int, Sequence[object]]]
    top: Sequence[int] = ()  # the places of the rows that move to the top
    replaced: Collection[str] = ()  # names that the table has from an earlier output of ours


def write_with_new_columns(
    path: Path, table: Table, new: NewColumns, count: int, output_columns: Sequence[str] = ()
) -> None:
    """Writes every cell of the table as it was before any adapter, and the new columns.

    A workbook that is written as one keeps its other sheets and its formats, and Parquet keeps its
    schema. `count` is the number of rows, for a format that has a limit.

    `output_columns` names the only columns to write, in their order. They are checked before any
    of the new cells is asked for.
    """
    given = table.as_given()
    origin = given.origin
    suffix = Source(path).suffix
    names = _name_input_columns(given.header, new)
    input_names = [name for name in names if name is not None]
    header = [*input_names, *new.types]
    chosen = choose_output_columns(input_names, list(new.types), output_columns)
    chosen_names = [header[index] for index in chosen]
    _warn_of_renamed_columns(given.header, names, written=chosen_names)

    if isinstance(origin, SheetOrigin) and _can_edit(origin, suffix) and not output_columns:
        _write_into_workbook(path, given, origin, names=names, new=new)
    elif isinstance(origin, ArrowOrigin) and suffix in PARQUET_SUFFIXES:
        selection = chosen_names if output_columns else []
        new = _keep_new_columns(new, chosen_names)
        _write_with_schema(path, table, origin, names=names, new=new, selection=selection)
    else:
        _write_values(path, table, names=names, new=new, count=count, chosen=chosen)
        if isinstance(origin, SheetOrigin) and origin.source.suffix in XLSX_SUFFIXES:
            _warn_of_unsaved_formulas(path, origin)
        if isinstance(origin, SheetOrigin) and suffix == ".xlsx":
            others = counted(origin.other_sheets, "other sheet")
            say(
                f"{path} has the table's values, without its formats and the workbook's {others}. "
                "Those are kept only from an .xlsx file that has a header, and with all columns."
            )
    if isinstance(origin, ArrowOrigin) and origin.cut_timestamps:
        say(
            f"{path}: {counted(origin.cut_timestamps, 'timestamp')} got cut to microseconds, "
            f"because {given.path} also has dates that nanoseconds cannot reach."
        )


def _warn_of_unsaved_formulas(path: Path, origin: SheetOrigin) -> None:
    count = count_unsaved_formulas(origin.source, origin.name)
    if count:
        warn(
            f"{path} has an empty cell for {counted(count, 'formula')} without a saved value. "
            f"To get the values, open {origin.source.path} in a spreadsheet and save it."
        )


def _name_input_columns(header: Sequence[str], new: NewColumns) -> list[str | None]:
    """Returns each column's name in the output, or None for one that a new column replaces."""
    names: list[str | None] = []
    for name in header:
        if name in new.replaced:
            names.append(None)
        elif name in new.types:
            new_name = name
            while new_name in header or new_name in names:
                new_name = f"input_{new_name}"
            names.append(new_name)
        else:
            names.append(name)
    return names


def _warn_of_renamed_columns(
    header: Sequence[str], names: Sequence[str | None], written: Collection[str]
) -> None:
    for old_name, name in zip(header, names, strict=True):
        if name != old_name and name in written:
            warn(f"The input's own column {old_name!r} is written as {name!r}.")


def _keep_new_columns(new: NewColumns, names: Collection[str]) -> NewColumns:
    """Drops the new columns that are not among these, so that no time goes into converting them."""
    kept = [index for index, name in enumerate(new.types) if name in names]
    kept = kept or [0]  # a batch without columns would not tell how many rows it has
    all_types = list(new.types.items())
    chunks = (
        NewChunk(places, [columns[index] for index in kept])
        for places, columns in _iter_chunks(new)
    )
    types = dict(all_types[index] for index in kept)
    return replace(new, types=types, cells=ChunkedCells(chunks))


def _can_edit(origin: SheetOrigin, output_suffix: str) -> bool:
    """Tells whether the output can be an edited copy of the input's workbook."""
    if not origin.header_row:  # there is no row for the names of the new columns
        return False
    if output_suffix == ".xlsm":
        return origin.source.suffix == ".xlsm"
    return output_suffix == ".xlsx" and origin.source.suffix in XLSX_SUFFIXES


def _write_values(
    path: Path,
    table: Table,
    names: Sequence[str | None],
    new: NewColumns,
    count: int,
    chosen: Sequence[int],
) -> None:
    """Writes any format. `chosen` are indices among the input's kept columns and the new ones."""
    given = table.as_given()
    kept = [index for index, name in enumerate(names) if name is not None]
    given_types = given.column_types() or [None] * len(names)
    header = [*(name for name in names if name is not None), *new.types]
    types = [*(given_types[index] for index in kept), *new.types.values()]

    def chunks() -> Iterator[list[Column]]:
        # Where a row is a word, an empty row ends a sentence, and so has to stay.
        given_rows = given.all_rows() if table.has_word_rows else given.rows()
        for rows, new_columns in _pair_up(given, _order_rows(given, given_rows, new.top), new):
            own_columns = [[row[index] if row else None for row in rows] for index in kept]
            columns = [*own_columns, *new_columns]
            yield [columns[index] for index in chosen]

    write_column_chunks(
        path,
        header=[header[index] for index in chosen],
        chunks=chunks(),
        count=count,
        types=[types[index] for index in chosen],
        with_byte_order_mark=given.has_byte_order_mark,
    )


def _order_rows(given: Table, rows: Rows, top: Sequence[int]) -> Rows:
    """Returns the rows at the places `top`, and then all the others."""
    if not top:
        return rows
    on_top: dict[int, Sequence[object]] = dict.fromkeys(top, ())
    for place, row in given.rows():
        if place in on_top:
            on_top[place] = row
    return chain(on_top.items(), ((place, row) for place, row in rows if place not in on_top))


def _pair_up(
    given: Table, rows: Rows, new: NewColumns
) -> Iterator[tuple[list[Sequence[object]], Sequence[Column]]]:
    """Yields some rows at a time, with their new columns.

    A row that is no example, such as a header, has no new cells.
    """
    for places, columns in _iter_chunks(new):
        own_rows = []
        positions = []  # of the examples among those rows
        for example_place in places:
            for place, row in rows:
                own_rows.append(row)
                if place == example_place:
                    break
            else:
                raise build_changed_file_error(given.path)
            positions.append(len(own_rows) - 1)
        if len(own_rows) > len(places):
            columns = [_spread_cells(column, positions) for column in columns]
        yield own_rows, columns

    while True:
        own_rows = [row for _, row in islice(rows, CHUNK_ROWS)]
        if not own_rows:
            return
        yield own_rows, [[None] * len(own_rows)] * len(new.types)


def _spread_cells(column: Column, positions: Sequence[int]) -> list[object]:
    """Returns the cells at these rising positions, with empty cells between them."""
    cells: list[object] = [None] * (positions[-1] + 1)
    for position, cell in zip(positions, list_cells(column), strict=True):
        cells[position] = cell
    return cells


def _iter_chunks(new: NewColumns) -> Iterator[NewChunk]:
    if isinstance(new.cells, ChunkedCells):
        yield from new.cells.chunks
        return
    for places, *columns in transpose_into_chunks((place, *cells) for place, cells in new.cells):
        yield NewChunk(list_cells(places), columns)


def _write_with_schema(
    path: Path,
    table: Table,
    origin: ArrowOrigin,
    names: Sequence[str | None],
    new: NewColumns,
    selection: Sequence[str],
) -> None:
    """Writes Parquet, in which the input's columns keep their types and metadata."""
    given = table.as_given()
    changed = {old: name for old, name in zip(given.header, names, strict=True) if name != old}
    top = [place - 1 for place in new.top]
    # Only further headers lack new cells, as such a file has no empty rows.
    header_rows = [[None] * len(new.types)] * len(table.extra_headers)
    chunks = chain(
        transpose_into_chunks(header_rows), (columns for _, columns in _iter_chunks(new))
    )
    types = list(new.types.values())
    with (
        open_output(path) as file,
        convert_cells(list(new.types), types, chunks, scratch=path.resolve().parent) as added,
    ):
        write_beside_origin(file, origin, names=changed, top=top, added=added, selection=selection)


def _write_into_workbook(
    path: Path, given: Table, origin: SheetOrigin, names: Sequence[str | None], new: NewColumns
) -> None:
    """Writes a copy of the input's workbook, in which only the table's sheet is edited."""
    from tfbert.data.tables.xlsx_editor import WorkbookEditor  # openpyxl is slow to import

    editor = WorkbookEditor(origin, given.header)
    places = [place for place, _ in given.rows()]
    on_top = set(new.top)
    order = [*new.top, *(place for place in places if place not in on_top)]
    new_rows = dict(zip(order, places, strict=True))
    editor.move_rows(new_rows)

    columns = {}
    for column, old_name, name in zip(origin.columns, given.header, names, strict=True):
        if name is None:
            columns[old_name] = column
        else:
            editor.rename_column(column, name)
    added = [name for name in new.types if name not in columns]
    columns.update(zip(added, editor.add_columns(added), strict=True))
    in_order = [columns[name] for name in new.types]
    for place, cells in new.cells:
        editor.write_cells(new_rows[place], in_order, cells)

    with open_output(path) as file:
        losses = editor.save(file, with_macros=Source(path).suffix == ".xlsm")
    for change, count in losses.changed_cells.items():
        say(f"{path}: {counted(count, 'cell')} {change}.")
    if losses.left_in_place:
        parts = listing(counted(count, noun) for noun, count in losses.left_in_place.items())
        say(f"{path}: {parts} stayed in place while the rows moved.")
    if losses.has_lost_macros:
        say(f"{path} lacks the workbook's macros. To keep them, end its name in .xlsm.")
