"""A column of dates, as people and programs write them. Nothing that is ambiguous is guessed."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from tfbert.data.tables.table import ROWS_TO_SEE, Table
from tfbert.kinds.labels import NO_VALUE
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError

_CURE = "Write the dates like 2024-03-31"
_BLANK = {"", "-", "nat", *NO_VALUE}
_THREE_NUMBERS = r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)(?!\d),?(.*)$"
_YEAR_FIRST = r"^(\d{4}) ?[./年년] ?(\d\d?) ?[./月월] ?(\d\d?)(?!\d)[.日일]?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# pandas would fill in a missing year, and read a month's name alone or any number as a date.
_HAS_YEAR = rf"^\d{{4}}-(?:\d|q)|^(?=.*{_MONTH}).*\b\d{{4}}\b|^\d\d?[ -]{_MONTH}\w*[ -]\d\d\b"
_ZONE_NAME = r"(?<=:\d\d| [AP]M) (?!GMT|OCT)[A-Z]{1,3}T\b"
# By how the day, the month and the year are ordered.
_ORDERS = {"day first": (2, 1, 0), "month first": (2, 0, 1), "year first": (0, 1, 2)}
# Numbers are dates only under such a heading, unless the user says that they are.
_NAMED_LIKE_DATES = re.compile(r"time(stamp)?$|date|created|posted|_at$|^(ts|day|year)$", re.I)


class _DateError(ValueError):
    def __init__(self, cell: str, problem: str, is_ambiguous: bool = False) -> None:
        super().__init__(problem)
        self.cell, self.is_ambiguous = cell, is_ambiguous


def read_dates(table: Table, column: str, flag: str) -> pd.Series:
    """Each row's time in UTC, by its place. An empty cell has none."""
    cells = pd.Series({n: _text(cell) for n, cell in table.cells(column, flag).items()})
    try:
        return _parsed(cells)
    except _DateError as error:
        place = table.place(int(cells.index[cells == error.cell][0]))
        raise TfbertError(f"{place}: {error.cell[:40]!r} under {column!r} {error}.") from None


def date_columns(table: Table, among: Sequence[int]) -> list[str]:
    """Those of these columns whose first rows plainly hold dates."""
    rows, found = [row for _, row in islice(table.rows(), ROWS_TO_SEE)], []
    for n in among:
        cells = pd.Series([_text(row[n])[:60] for row in rows], dtype=str)
        filled = cells[~cells.str.lower().isin(_BLANK)]
        are_numbers = filled.str.fullmatch(r"\d+(\.\d+(\.\d\d?)?)?").all()  # or versions
        if filled.empty or (are_numbers and not _NAMED_LIKE_DATES.search(table.header[n].strip())):
            continue
        try:
            _parsed(filled)
        except _DateError as error:
            if not error.is_ambiguous:
                continue
        found.append(table.header[n])
    return found


def _text(cell: Any) -> str:
    return cell.isoformat() if isinstance(cell, date) else as_text(cell).strip()


def _parsed(cells: pd.Series) -> pd.Series:
    texts = pd.Series(cells[~cells.str.lower().isin(_BLANK)].unique(), dtype=str)
    numbers = pd.to_numeric(texts, errors="coerce")
    times = _of_numbers(numbers) if numbers.notna().mean() > 0.5 else _of_texts(texts)
    if times.isna().any():
        raise _DateError(texts[times.isna()].iloc[0], f"is no date with a year. {_CURE}")
    return times.dt.tz_localize(None).set_axis(texts).reindex(cells).set_axis(cells.index)


def _of_numbers(numbers: pd.Series) -> pd.Series:
    """Years, a spreadsheet's days, digits such as 20240331, or Unix time in any unit."""
    usual = numbers.median()
    for digits in ("%Y", "%Y%m", "%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"):
        if 1900 <= usual / 10 ** (len(digits) - 2) < 2100:
            texts = numbers.map("{:.0f}".format)
            return pd.to_datetime(texts, format=digits, errors="coerce", utc=True)
    if 10_000 < usual < 80_000:
        seconds = (numbers - 25_569) * 86_400
    else:
        seconds = numbers / 1000 ** np.ceil(np.log10(max(usual, 1e10) / 1e10) / 3)
    is_likely = (usual > 1e8 or 10_000 < usual < 80_000) & (seconds.abs() < 9e9)
    return pd.to_datetime(seconds.where(is_likely), unit="s", utc=True)


def _of_texts(texts: pd.Series) -> pd.Series:
    plain = texts.str.replace(_YEAR_FIRST, r"\1-\2-\3 ", regex=True)
    if len(parts := texts.str.extract(_THREE_NUMBERS).dropna()):
        plain[parts.index] = _in_one_order(parts, texts).dt.strftime("%Y-%m-%d") + parts[3]
    # A few hours do not matter to a split, and a zone's letters stand for several zones.
    plain = plain.str.replace(_ZONE_NAME, "", regex=True).str.strip()
    plain = plain.where(plain.str.contains(_HAS_YEAR, case=False))
    times = pd.to_datetime(plain, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    others = pd.to_datetime(plain[times.isna()], format="mixed", errors="coerce", utc=True)
    return times.fillna(others.dt.as_unit("us"))


def _in_one_order(parts: pd.DataFrame, texts: pd.Series) -> pd.Series:
    """Days such as 03/04/2024. The whole column must show which number is the month."""
    numbers, readings = parts[[0, 1, 2]].astype(int), {}
    for order, (year, month, day) in _ORDERS.items():
        years = numbers[year] + np.select([numbers[year] < 69, numbers[year] < 100], [2000, 1900])
        fields = pd.DataFrame({"year": years, "month": numbers[month], "day": numbers[day]})
        readings[order] = pd.to_datetime(fields.clip(upper=9999), errors="coerce")
    possible = {order: days for order, days in readings.items() if days.notna().all()}
    if not possible:
        by_day, by_month = (readings[order].isna() for order in ("day first", "month first"))
        if (by_day & by_month).any():
            raise _DateError(texts[(by_day & by_month).idxmax()], f"is no date. {_CURE}")
        other = f"has the month first, and {texts[by_month.idxmax()]!r} the day"
        raise _DateError(texts[by_day.idxmax()], f"{other}. {_CURE}", is_ambiguous=True)
    # Read as years, the days of a month would spread over decades.
    if "year first" in possible and len(possible) > 1:
        spans = {order: (days.max() - days.min()).days for order, days in possible.items()}
        most = 2 * min(spans.values()) + 2 * 366
        possible = {order: days for order, days in possible.items() if spans[order] <= most}
    (order, days), *rivals = possible.items()
    for rival, others in rivals:
        if (differs := days != others).any():
            row = differs.idxmax()
            problem = (
                f"is {days[row]:%d %B %Y} with the {order}, and {others[row]:%d %B %Y} with the "
                f"{rival}, and no row tells which. {_CURE}"
            )
            raise _DateError(texts[row], problem, is_ambiguous=True)
    return days
