"""A table's columns of dates: which they are, and each row's time. Nothing ambiguous is guessed."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from tfbert.data.dates.numbers import parse_numbers
from tfbert.data.dates.texts import (
    NO_DATE,
    TIME_TYPE,
    AmbiguousDateError,
    DateError,
    has_month_name,
    parse_texts,
)
from tfbert.data.tables.table import SAMPLE_ROWS, Table
from tfbert.io.console import say
from tfbert.kinds.label_spelling import MISSING_VALUE_WORDS
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError, counted

_BLANKS = {"", "-", "nat", *MISSING_VALUE_WORDS}
# Placeholders that no calendar has: 0000-00-00, 99/99/9999, -1, and a spreadsheet's day 0.
_IMPOSSIBLE_PLACEHOLDER = (
    r"(?:0[-0/.:TZ+ ]*|[9/.-]*9999[9/.-]*|-1(?:\.0)?|(?:1900-01-00|0?1/00?/1900|00/01/1900)[0: ]*)$"
)
# The first and last days of common systems, and the days that people type for "never".
_PLACEHOLDER_DAYS = np.array(
    [
        *("1000-01-01", "1601-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1900-01-01"),
        *("1901-01-01", "1904-01-01", "1970-01-01", "2038-01-19", "2049-12-31", "2079-06-06"),
        "2099-12-31",
    ],
    dtype=TIME_TYPE,
)
_POSSIBLE_YEARS = (1000, 2199)
_LIKELY_YEARS = (1900, 2100)
_DAY = np.timedelta64(1, "D")
_MIN_PLACEHOLDER_DISTANCE = 5 * 365 * _DAY

_MAX_DATE_CHARACTERS = 100
_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE]\+?\d+)?"
_WITHOUT_DAY = r"(?:\D*\d{4}\D*|\d{4}\D{1,2}\d\d?\D?|\d\d?\D\d{4})"
# Ids, versions and part numbers seldom have a full year with a day, slashes, or a time of day.
_UNLIKE_AN_ID = re.compile(
    r"\d{4}\D{1,2}\d\d?\D{1,2}\d|\d\D{1,2}\d\d?\D{1,2}\d{4}|\d/\d\d?/\d|\d:\d\d|\d{8}T\d|\d-?Q\d"
)
# These match a heading's words in lower case, with spaces between them.
_DATE_HEADING = re.compile(
    r"""
    ^date\b
    | (?: (?<!i)(?<!man)date  # but not "candidate" or "mandate"
        | time | timestamp | \s(?:at|on)
        | \b(?:created|posted|updated|modified|ts|day|month|quarter|period|year)
      ) (?:\s(?:utc|gmt|local|epoch|unix|s|ms|us|ns))* $
    """,
    re.VERBOSE,
)
_DURATION_HEADING = re.compile(r"(?<!date)(?<!date )time\b")
_MAX_DURATION = 10**6


def read_dates(table: Table, column: str, flag: str) -> pd.Series:
    """Returns each row's time in UTC, by its place. An empty cell or a placeholder gives NaT."""
    cells = _read_cells(table, column, flag)
    try:
        times = _parse_column(cells)
    except DateError as error:
        raise TfbertError(_describe(error, table=table, column=column, cells=cells)) from None
    _print_missing_days(table, column=column, cells=cells[times.notna()])
    return times


def read_dates_or_texts(table: Table, column: str, flag: str) -> pd.Series:
    """Returns each row's time if the column plainly holds dates, and otherwise each row's text."""
    cells = _read_cells(table, column, flag)
    if not _holds_dates(column, cells.drop_duplicates().head(SAMPLE_ROWS)):
        return cells.astype(object)
    try:
        times = _parse_column(cells)
    except DateError as error:
        problem = _describe(error, table=table, column=column, cells=cells)
        say(f"{problem} Until then, {flag} takes the column as text.")
        return cells.astype(object)
    _print_missing_days(table, column=column, cells=cells[times.notna()])
    return times


def find_date_columns(table: Table, among: Sequence[int]) -> list[str]:
    """Returns the names of those of these columns whose first rows plainly hold dates."""
    rows = [row for _, row in islice(table.rows(), SAMPLE_ROWS)]
    names = []
    for index in among:
        cells = pd.Series([_cell_text(row[index]) for row in rows], dtype=str)
        if _holds_dates(table.header[index], cells):
            names.append(table.header[index])
    return names


def _read_cells(table: Table, column: str, flag: str) -> pd.Series:
    cells = table.cells(column, flag)
    return pd.Series([_cell_text(cell) for cell in cells.values()], index=list(cells), dtype=str)


def _cell_text(cell: Any) -> str:
    return cell.isoformat() if isinstance(cell, date) else as_text(cell).strip()


def _describe(error: DateError, table: Table, column: str, cells: pd.Series) -> str:
    place = table.place(int(cells.index[cells == error.cell][0]))
    return f"{place}: {error.cell[:40]!r} under {column!r} {error}."


def _print_missing_days(table: Table, column: str, cells: pd.Series) -> None:
    """Counts the months and quarters that stand among full dates, as their order is unsure."""
    lacks_day = cells.str.fullmatch(_WITHOUT_DAY)
    if lacks_day.any() and not lacks_day.all():
        say(
            f"{table.path}: {column!r} has only a month or a quarter in "
            f"{counted(lacks_day.sum(), 'row')} ({table.places(cells.index[lacks_day])}). "
            "Each is taken as its first day."
        )


def _distinct_texts(cells: pd.Series) -> pd.Series:
    """Returns each text that should be a date, once."""
    texts = cells.drop_duplicates()
    is_blank = texts.str.lower().isin(_BLANKS) | texts.str.match(_IMPOSSIBLE_PLACEHOLDER)
    return texts[~is_blank]


def _parse_column(cells: pd.Series) -> pd.Series:
    """Returns each cell's time, or raises `DateError`."""
    texts = _distinct_texts(cells)
    is_number = texts.str.fullmatch(_NUMBER)
    if is_number.sum() > len(texts) / 2:
        times = parse_numbers(texts.where(is_number).astype(float))
    else:
        times = parse_texts(texts)
    if times.isna().any():
        raise DateError(texts[times.isna()].iloc[0], NO_DATE)
    times = times.mask(_find_placeholders(times))
    return times.set_axis(texts).reindex(cells).set_axis(cells.index)


def _find_placeholders(times: pd.Series) -> pd.Series:
    """Marks the times that a program wrote for "no date".

    A day such as 1970-01-01 may be a real one. It is a placeholder only if it lies far from all
    the other dates.
    """
    is_placeholder = ~times.dt.year.between(*_POSSIBLE_YEARS)
    # A time zone may have moved a placeholder into the day before or after.
    suspects = {
        day: times.between(day - _DAY, day + 2 * _DAY, inclusive="left")
        for day in _PLACEHOLDER_DAYS
    }
    is_suspect = np.any(list(suspects.values()), axis=0)
    real_times = times[~is_placeholder & ~is_suspect].to_numpy()
    if not is_suspect.any() or len(real_times) == 0:
        return is_placeholder

    min_distance = _MIN_PLACEHOLDER_DISTANCE
    gaps = np.diff(np.unique(real_times))
    if len(gaps):  # in a column of decades, 1970 is no further away than any other
        min_distance = max(min_distance, 2 * np.median(gaps))
    for day, is_near_day in suspects.items():
        if is_near_day.any() and np.abs(real_times - day).min() > min_distance:
            is_placeholder |= is_near_day
    return is_placeholder


def _holds_dates(heading: str, cells: pd.Series) -> bool:
    """Tells dates from ids, amounts and versions, many of which a parser would take for dates."""
    texts = _distinct_texts(cells)
    if texts.empty or texts.str.len().max() > _MAX_DATE_CHARACTERS:
        return False
    if not _is_date_heading(heading, texts) and not all(map(_is_unlike_an_id, texts)):
        return False
    try:
        times = _parse_column(texts)
    except DateError as error:
        return isinstance(error, AmbiguousDateError)
    return bool(times.dt.year.between(*_LIKELY_YEARS).sum() > times.count() / 2)


def _is_date_heading(heading: str, texts: pd.Series) -> bool:
    """Tells whether a heading such as `createdAt` names the time of an event."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    words = " ".join(re.findall(r"[a-z]+", spaced.lower()))
    if _DURATION_HEADING.search(words):
        are_durations = pd.to_numeric(texts, errors="coerce").max() < _MAX_DURATION
        if are_durations:
            return False
    return bool(_DATE_HEADING.search(words))


def _is_unlike_an_id(text: str) -> bool:
    return bool(_UNLIKE_AN_ID.search(text)) or has_month_name(text)
