"""Times in Parquet and Arrow files that Python's `datetime` cannot hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

# Nanoseconds in 64 bits reach from the year 1677 to 2262.
_MAX_MICROSECONDS = 2**63 // 1000 - 1


@dataclass(frozen=True)
class Int96Reading:
    """How to read a file's INT96 timestamps, which have both nanoseconds and any year."""

    unit: str = "us"
    cut_timestamps: int = 0  # how many lose their nanoseconds in that unit


def choose_int96_unit(file: IO[bytes]) -> Int96Reading:
    """Chooses nanoseconds if a timestamp has any, and no date such as 9999-12-31 rules them out."""
    coarse = parquet.ParquetFile(file, coerce_int96_timestamp_unit="us")
    fine = parquet.ParquetFile(file, coerce_int96_timestamp_unit="ns")
    paths = [column.path for column in coarse.schema if column.physical_type == "INT96"]
    with_nanoseconds = 0
    has_far_date = False
    for group in range(coarse.num_row_groups):
        coarse_times = _read_timestamps(coarse, group, paths)
        fine_times = _read_timestamps(fine, group, paths)
        for microseconds, nanoseconds in zip(coarse_times, fine_times, strict=True):
            # A far date overflows on both sides alike.
            with_nanoseconds += int(np.count_nonzero(nanoseconds != microseconds * 1000))
            has_far_date |= bool((np.abs(microseconds) > _MAX_MICROSECONDS).any())
    if with_nanoseconds and not has_far_date:
        return Int96Reading(unit="ns")
    return Int96Reading(unit="us", cut_timestamps=with_nanoseconds)


def _read_timestamps(file: parquet.ParquetFile, group: int, paths: list[str]) -> list[np.ndarray]:
    columns = file.read_row_group(group, columns=paths).columns
    return [times for column in columns for times in _find_timestamps(column.combine_chunks())]


def _find_timestamps(array: pa.Array) -> Iterator[np.ndarray]:
    """Yields an array's timestamps as integers, also those within lists and objects."""
    if pa.types.is_timestamp(array.type):
        yield array.drop_null().cast(pa.int64()).to_numpy()
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _find_timestamps(child)
    elif pa.types.is_nested(array.type):
        yield from _find_timestamps(array.values)


def convert_column(column: pa.Array) -> list[Any]:
    """Returns a column's cells in Python's types. A time beyond their range becomes text."""
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):
        return [_convert_cell(cell) for cell in column]


def _convert_cell(cell: pa.Scalar) -> Any:
    try:
        return cell.as_py()
    except (OverflowError, ValueError):
        if pa.types.is_timestamp(cell.type):
            time = np.datetime64(cell.value, cell.type.unit)
            return f"{time}Z" if cell.type.tz else str(time)
        if pa.types.is_date(cell.type):
            return str(np.datetime64(cell.value, "D" if pa.types.is_date32(cell.type) else "ms"))
        if pa.types.is_duration(cell.type):
            return str(np.timedelta64(cell.value, cell.type.unit))
        if pa.types.is_struct(cell.type):
            return {name: _convert_cell(value) for name, value in cell.items()}
        if pa.types.is_nested(cell.type):
            return convert_column(cell.values)
        raise
