"""Dates that are written as numbers: digits such as 20240331, a spreadsheet's days, or Unix time.

The size of a column's median tells which of these it holds.
"""

import numpy as np
import pandas as pd

from tfbert.data.dates.texts import TIME_TYPE

_DIGIT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_DAY_OF_1970 = 25_569
_SECONDS_IN_A_DAY = 86_400
_UNITS_IN_A_SECOND = (1, 10**3, 10**6, 10**9)

# In Unix seconds.
_YEAR_1 = -62_135_683_200
_YEAR_1973 = 10**8
_YEAR_1990 = 631_152_000
_YEAR_2100 = 4_102_444_800
_YEAR_2286 = 10**10
_YEAR_10000 = 253_402_387_200


def parse_numbers(numbers: pd.Series) -> pd.Series:
    """Returns the time in UTC of each of a column's numbers, or NaT where a number is none."""
    median = numbers.quantile(0.5, interpolation="lower")
    for digits, digit_format in _DIGIT_FORMATS.items():
        starts_with_year = 1900 <= median / 10 ** (digits - 4) < 2100
        if starts_with_year:
            return _parse_digits(numbers, digits=digits, digit_format=digit_format)
    if 10_000 < median < 80_000:  # the years 1927 to 2118
        return _from_seconds((numbers - _SPREADSHEET_DAY_OF_1970) * _SECONDS_IN_A_DAY)
    if median > _YEAR_1973:
        return _from_seconds(_unix_seconds(numbers, median=median))
    return pd.Series(pd.NaT, index=numbers.index, dtype=TIME_TYPE)


def _parse_digits(numbers: pd.Series, digits: int, digit_format: str) -> pd.Series:
    texts = numbers.map(f"{{:0{digits}.0f}}".format)
    times = pd.to_datetime(texts, format=digit_format, errors="coerce").astype(TIME_TYPE)
    # pandas 2 cannot parse the years of these placeholders.
    times[texts.str.startswith("9999")] = np.datetime64("9999-12-31")
    return times


def _unix_seconds(numbers: pd.Series, median: float) -> pd.Series:
    """Converts Unix times to seconds. A table that several programs wrote may mix their units."""
    fitting_units = [unit for unit in _UNITS_IN_A_SECOND if median / unit <= _YEAR_2286]
    seconds = numbers / min(fitting_units, default=1)
    for unit in _UNITS_IN_A_SECOND:
        # Units are a thousand apart, so at most one makes a number a recent time.
        in_unit = numbers / unit
        seconds = seconds.mask(in_unit.between(_YEAR_1990, _YEAR_2100), in_unit)
    return seconds


def _from_seconds(seconds: pd.Series) -> pd.Series:
    microseconds = seconds.where(seconds.between(_YEAR_1, _YEAR_10000)) * 10**6
    times = microseconds.round().to_numpy().astype(TIME_TYPE)
    return pd.Series(times, index=seconds.index)
