"""Dates that are written as text. pandas and dateutil parse them.

Both libraries read each text by itself: they swap the day and the month where only that fits, and
fill in what is missing. Here a column has one order of day and month, and a date needs its year.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

import pandas as pd
from dateutil import parser

TIME_TYPE = "datetime64[us]"  # nanoseconds would not reach the year 9999
_ADVICE = "Write the dates like 2024-03-31"
NO_DATE = f"is no date with a year. {_ADVICE}"
_NO_REAL_DAY = f"is no date. {_ADVICE}"

# pandas would also take a bare year, and the words "now" and "today", for ISO 8601.
_STARTS_LIKE_ISO = r"\d{4}[-/.]\d|\d{8}T"
_QUARTER = re.compile(r"\d{4}-?Q[1-4]", re.IGNORECASE)
# A web server's log has a colon between the year and the hour.
_TIME_OF_DAY = re.compile(
    r":?(?<!\d)(\d\d?:\d\d?(?::\d\d?(?:[.,]\d+)?)?(?:\s*[ap](?:\.?m)?\b\.?)?)", re.IGNORECASE
)
# What dateutil would refuse or misread. A space takes its place.
_NOISE = re.compile(
    r"""
      [年月日년월일]  # the Chinese, Japanese and Korean marks for year, month and day
    | ,(?=\d{4})  # in "March 4,2024", no decimal comma
    | (?:GMT|UTC)(?=[+-]\d)  # it would flip the sign of GMT+0100
    | (?:(?<=[+-]\d{4})|(?<=[+-]\d\d:\d\d))\ [A-Z]{2,5}$  # a zone's name after its offset
    | \[[\w/+-]+\]$ | \([^()]+\)$  # a zone's name in brackets
    """,
    re.VERBOSE,
)
# dateutil takes the parts that a text lacks from a default. Two defaults show which those are.
_DEFAULT = datetime(2000, 1, 1)
_OTHER_DEFAULT = datetime(2004, 3, 1)


class DateError(ValueError):
    """A cell that cannot be read. The message goes on from the cell, as in "is no date"."""

    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(problem)
        self.cell = cell


class AmbiguousDateError(DateError):
    """The column holds dates, but does not show one order of day and month."""


@dataclass(frozen=True)
class _Order:
    """Where the day, the month and the year stand among a date's three numbers."""

    name: str
    day: int
    month: int
    year: int


_DAY_FIRST = _Order("day first", day=0, month=1, year=2)
_MONTH_FIRST = _Order("month first", day=1, month=0, year=2)
_YEAR_FIRST = _Order("year first", day=2, month=1, year=0)


class _Conventions(parser.parserinfo):
    """dateutil's conventions, but for the century of a two-digit year."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Chooses the century as POSIX does. dateutil would go by today's date."""
        if century_specified or year >= 100:
            return year
        return year + (2000 if year < 69 else 1900)


_CONVENTIONS = _Conventions()
_PARSER = parser.parser(_CONVENTIONS)


def parse_texts(texts: pd.Series) -> pd.Series:
    """Returns the time in UTC of each of a column's texts, or raises `DateError`."""
    iso_texts = texts.where(texts.str.match(_STARTS_LIKE_ISO))
    times = _parse_with_pandas(iso_texts, text_format="ISO8601")
    other_texts = texts[times.isna()]
    if other_texts.empty:
        return times
    return times.fillna(_parse_free_form(other_texts))


def has_month_name(text: str) -> bool:
    """Tells whether a text names a month in English, in full or in short."""
    return any(_CONVENTIONS.month(word) for word in re.findall(r"[A-Za-z]+", text))


def _parse_with_pandas(texts: pd.Series, text_format: str) -> pd.Series:
    times = pd.to_datetime(texts, format=text_format, errors="coerce", utc=True)
    return times.dt.tz_localize(None).astype(TIME_TYPE)


def _parse_free_form(texts: pd.Series) -> pd.Series:
    """Parses the day and the time of day apart, and each distinct one only once.

    dateutil is slow, but a million timestamps have only a few thousand days, in any format.
    """
    parts = [_split_time_of_day(text) for text in texts.tolist()]
    cells = pd.DataFrame(parts, index=texts.index, columns=["day", "time_of_day"])

    first_cells = cells["day"].drop_duplicates()
    examples = dict(zip(first_cells, texts[first_cells.index], strict=True))
    midnights = cells["day"].map(_parse_days(examples))

    clock_numbers, clocks = pd.factorize(cells["time_of_day"])
    clock_texts = f"{_DEFAULT:%Y-%m-%d} " + pd.Series(clocks).str.replace(",", ".")
    since_midnight = _parse_with_pandas(clock_texts, text_format="mixed") - _DEFAULT
    return midnights + since_midnight.to_numpy()[clock_numbers]


def _split_time_of_day(text: str) -> tuple[str, str]:
    """Returns the text with midnight in place of its time of day, and that time."""
    parts = _TIME_OF_DAY.split(text, maxsplit=1)
    if len(parts) == 1:
        return text, "00:00"
    before, time_of_day, after = parts
    return f"{before} 00:00 {after}", time_of_day


def _parse_days(examples: dict[str, str]) -> pd.Series:
    """Returns the time of each day's text. `examples` has a cell for each, to quote in an error."""
    times = {}
    needs_order = {}
    for day, cell in examples.items():
        if _needs_order(day):
            needs_order[day] = cell
            continue
        time = _parse_unambiguous(day)
        if time is None:
            raise DateError(cell, NO_DATE)
        times[day] = _to_utc(time)
    if needs_order:
        times |= _parse_in_one_order(needs_order).to_dict()
    return pd.Series(times, dtype=TIME_TYPE)


def _date_numbers(text: str) -> list[str]:
    """Returns the first three numbers of a text, apart from its time of day."""
    return re.findall(r"\d+", _TIME_OF_DAY.sub(" ", text))[:3]


def _needs_order(text: str) -> bool:
    """Tells whether only the rest of the column can show which number is the month."""
    numbers = _date_numbers(text)
    return len(numbers) == 3 and len(numbers[0]) <= 2 and not has_month_name(text)


def _parse_unambiguous(text: str) -> datetime | None:
    """Parses a date with a month's name or a full year. A month or quarter is its first day."""
    if _QUARTER.fullmatch(text):
        return datetime(int(text[:4]), month=3 * int(text[-1]) - 2, day=1)
    has_full_year = any(len(number) in (4, 8, 12, 14) for number in _date_numbers(text))
    if not has_full_year and not has_month_name(text):
        return None
    time = _parse_with_dateutil(text)
    is_filled_in = time != _parse_with_dateutil(text, default=_OTHER_DEFAULT)
    return None if is_filled_in else time


def _parse_in_order(text: str, order: _Order) -> datetime | None:
    """Parses a date of three numbers, unless it is no date in this order."""
    time = _parse_with_dateutil(text, order=order)
    if time is None:
        return None
    # To dateutil the order is only a preference.
    numbers = [int(number) for number in _date_numbers(text)]
    written = (numbers[order.day], numbers[order.month], numbers[order.year] % 100)
    if written != (time.day, time.month, time.year % 100):
        return None
    return _to_utc(time)


def _parse_with_dateutil(
    text: str, order: _Order = _MONTH_FIRST, default: datetime = _DEFAULT
) -> datetime | None:
    try:
        return _PARSER.parse(
            _NOISE.sub(" ", text),
            default=default,
            dayfirst=order is _DAY_FIRST,
            yearfirst=order is _YEAR_FIRST,
            # Only an offset counts, because a zone's letters may stand for several zones.
            tzinfos=lambda name, offset: offset,
        )
    except (ValueError, ArithmeticError):
        return None


def _to_utc(time: datetime) -> datetime | None:
    """Returns the time in UTC, without a zone. A time that has no offset is taken as UTC."""
    try:
        if time.tzinfo is not None:
            time = time.astimezone(UTC)
    except OverflowError:
        pass  # a placeholder in the year 1 or 9999, whose hour does not matter
    except ValueError:
        return None  # an offset of a day or more
    return time.replace(tzinfo=None)


def _parse_in_one_order(examples: dict[str, str]) -> pd.Series:
    """Parses days such as 03/04/2024, in the one order that fits them all."""
    orders = [_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST]
    rows = []
    for day, cell in examples.items():
        row = [_parse_in_order(day, order) for order in orders]
        if not any(row):
            raise DateError(cell, _NO_REAL_DAY)
        rows.append(row)
    names = [order.name for order in orders]
    readings = pd.DataFrame(rows, index=list(examples), columns=names, dtype=TIME_TYPE)

    possible = readings.dropna(axis="columns")
    if possible.empty:
        raise _mixed_orders_error(readings, examples)
    if _is_year_first_unlikely(possible):
        possible = possible.drop(columns=_YEAR_FIRST.name)

    chosen, *rivals = possible.columns
    for rival in rivals:
        differs = possible[chosen] != possible[rival]
        if differs.any():
            day = differs.idxmax()
            raise AmbiguousDateError(
                examples[day],
                f"is {possible[chosen][day]:%d %B %Y} with the {chosen}, and "
                f"{possible[rival][day]:%d %B %Y} with the {rival}, and no row tells which. "
                f"{_ADVICE}",
            )
    return possible[chosen]


def _is_year_first_unlikely(readings: pd.DataFrame) -> bool:
    """Tells whether the days of a month, read as years, have spread the dates over decades.

    A short span never speaks for the year first: monthly dates such as 15.01.19 have one too.
    """
    if _YEAR_FIRST.name not in readings:
        return False
    year_first = readings[_YEAR_FIRST.name].dt
    is_monthly = year_first.is_month_start.all() or year_first.is_month_end.all()
    span_days = (readings.max() - readings.min()).dt.days
    is_spread = span_days[_YEAR_FIRST.name] > 2 * span_days.min() + 2 * 366
    return bool(is_spread and not is_monthly)


def _mixed_orders_error(readings: pd.DataFrame, examples: dict[str, str]) -> DateError:
    """Names a cell that breaks the order of the others."""
    not_day_first = readings[_DAY_FIRST.name].isna()
    not_month_first = readings[_MONTH_FIRST.name].isna()
    neither = not_day_first & not_month_first
    if neither.any():
        return DateError(examples[neither.idxmax()], _NO_REAL_DAY)
    month_first = examples[not_day_first.idxmax()]
    day_first = examples[not_month_first.idxmax()]
    problem = f"has the month first, and {day_first!r} the day. {_ADVICE}"
    return AmbiguousDateError(month_first, problem)
