"""Makes one table of many parts, which are read one after another.

A row's place is its number among the rows of all parts. Messages turn it back into the part, and
the line or the row there.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from pathlib import Path

import pyarrow as pa

from tfbert.data.tables.dataset_features import apply_features, read_features
from tfbert.data.tables.header import MissingColumnsError
from tfbert.data.tables.parquet import build_arrow_table
from tfbert.data.tables.parts.columns import (
    build_other_columns_error,
    check_same_layout,
    join_json_keys,
    line_up,
)
from tfbert.data.tables.parts.finding import (
    PartFiles,
    find_parts,
    read_partition,
    refuse_mixed_splits,
)
from tfbert.data.tables.parts.opening import JSON_LINES, PARQUET, Part, open_part
from tfbert.data.tables.parts.parquet_parts import join_origins
from tfbert.data.tables.parts.stale_files import refuse_stale_parts, refuse_unfinished_export
from tfbert.data.tables.table import PlaceInPart, Table
from tfbert.io.console import warn
from tfbert.runtime.errors import TfbertError, counted, list_quoted
from tfbert.settings.table import TableOptions


def read_parts(path: Path, names: Sequence[str], options: TableOptions) -> Table:
    """Returns the table in a folder of parts or a pattern. `names` are as in `read_table`."""
    files = _find_checked_parts(path)
    parts = _open_parts(files, names, options)
    if not parts:
        raise TfbertError(f"{path} has no rows in its {counted(len(files.parts), 'part')}.")

    first = parts[0]
    if first.format == PARQUET:
        origin = join_origins(parts)
        table = build_arrow_table(path, origin)
    elif first.format == JSON_LINES:
        table = _join_text_parts(path, parts, join_json_keys(parts, text=names[0]))
    else:
        table = _join_text_parts(path, parts, first.table.header)
        table = replace(
            table,
            holds_only_text=True,
            column_types=partial(_list_text_types, len(table.header)),
            has_byte_order_mark=first.table.has_byte_order_mark,
        )

    last_places = list(accumulate(part.row_count for part in parts))
    find_in_part = partial(_find_in_part, files.root, parts, last_places)
    table = replace(
        table,
        find_in_part=find_in_part,
        part_starts={place + 1 for place in [0, *last_places[:-1]]},
        partition_columns=list(first.partition),
    )
    if first.format == PARQUET:
        table = apply_features(table, read_features(origin.schema), options)
    return table


def _find_checked_parts(path: Path) -> PartFiles:
    files = find_parts(path)
    if not files.parts:
        raise TfbertError(f"{path} matches no file of a table. Check the pattern.")
    refuse_stale_parts(files.parts)
    refuse_unfinished_export(files.root)
    if path.is_dir():  # a pattern says which files are meant
        refuse_mixed_splits(files)
    if files.others:
        names = list_quoted((file.relative_to(files.root) for file in files.others), 4)
        warn(f"{path}: left out what is not named like a part of a table: {names}.")
    return files


def _open_parts(files: PartFiles, names: Sequence[str], options: TableOptions) -> list[Part]:
    """Opens the parts that have rows, and checks each against the first."""
    parts: list[Part] = []
    for path in files.parts:
        try:
            part = open_part(path, read_partition(path, files.root), names, options)
        except MissingColumnsError as error:
            if not parts:
                raise
            header = [str(cell) for cell in error.header]
            if sorted(header) == sorted(parts[0].table.header):
                raise  # what it lacks is the first part's partition
            raise build_other_columns_error(path, header, parts[0]) from None
        if part is None:
            continue
        if parts:
            check_same_layout(part, parts[0])
        parts.append(part)
    return parts


def _join_text_parts(path: Path, parts: Sequence[Part], header: Sequence[str]) -> Table:
    """Returns a table with these columns of the files, and then those of the partition."""
    partition_names = list(parts[0].partition)

    def read_cells() -> Iterator[Sequence[object]]:
        for part in parts:
            indices = line_up(part.table.header, header)
            partition_cells = [part.partition[name] for name in partition_names]
            for _, row in part.table.all_rows():
                if not row:
                    yield row
                    continue
                cells = [None if index is None else row[index] for index in indices]
                yield cells + partition_cells

    return Table(
        path,
        unit="row",
        header=[*header, *partition_names],
        all_rows=lambda: enumerate(read_cells(), 1),
    )


def _list_text_types(count: int) -> list[pa.DataType]:
    return [pa.string()] * count


def _find_in_part(
    root: Path, parts: Sequence[Part], last_places: Sequence[int], place: int
) -> PlaceInPart:
    """Finds a row in its part. A text file is read again, so that no row's line has to be kept."""
    index = bisect_left(last_places, place)
    part = parts[index]
    number = place - (last_places[index] - part.row_count)
    if part.format != PARQUET:
        number, _ = next(islice(part.table.all_rows(), number - 1, None))
    name = part.table.path.relative_to(root).as_posix()
    return PlaceInPart(part.table.path, name, part.table.unit, number)
