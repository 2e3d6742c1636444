from datetime import date, datetime, timedelta, timezone

import pandas as pd
import pytest
from dateutil import parser

from tfbert.data.dates.columns import find_date_columns, read_dates, read_dates_or_texts
from tfbert.data.tables.dataframes import read_dataframe
from tfbert.runtime.errors import TfbertError

MOMENTS = [datetime(2023, 12, 5, 9, 30), datetime(2024, 3, 4, 14, 5), datetime(2024, 3, 28, 23, 0)]
DAYS = [each.replace(hour=0, minute=0) for each in MOMENTS]
EPOCH = datetime(1970, 1, 1)


def read(cells):
    table = read_dataframe(pd.DataFrame({"when": pd.Series(cells, dtype=object), "text": "tea"}))
    return read_dates(table, "when", "--by").tolist()


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%-m月%-d日", "%d/%m/%Y", "%-m/%-d/%Y"),
        *("%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%d %B %Y", "%b %d, %Y", "%d-%b-%y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S UTC", "%Y%m%d%H%M%S", "%m/%d/%Y %I:%M %p"),
        *("%d.%m.%Y, %H:%M", "%a %b %d %H:%M:%S +0000 %Y", "%a %b %d %H:%M:%S PDT %Y"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%Y/%m/%d %H:%M", "%B %d, %Y at %I:%M %p"),
        *("%d/%b/%y %-I:%M %p", "%Y%m%dT%H%M%SZ", "%m %d, %Y", "%b %d,%Y", "%Y. %-m. %-d. %H:%M"),
        *("%-m/%-d/%Y %-I:%M:%S %P EET", "%a %m/%d/%Y", "%H:%M %d/%m/%Y", "%d.%m.%Y %Hh%M"),
    ],
)
def test_dates_as_people_write_them(pattern):
    expected = MOMENTS if "%M" in pattern else DAYS
    assert read([each.strftime(pattern) for each in MOMENTS]) == expected


@pytest.mark.parametrize("hours", [-7, 0, 2])
@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S %z EET",
        "%Y-%m-%dT%H:%M%z[Europe/Paris]",
        "%d/%b/%Y:%H:%M:%S %z",
        "%a %b %d %Y %H:%M:%S GMT%z (Central European Standard Time)",
        "%d/%m/%Y %I:%M %p %z",
    ],
)
def test_an_offset_counts_with_its_sign(pattern, hours):
    offset = timedelta(hours=hours)
    local = [(each + offset).replace(tzinfo=timezone(offset)) for each in MOMENTS]
    assert read([each.strftime(pattern) for each in local]) == MOMENTS


def test_one_row_decides_the_order_for_all_formats_in_the_column():
    cells = ["05.12.2023 09:30", "4/3/24 2:05 PM", "Thu 28/03/2024 23:00", "2024-03-04 14:05 UTC"]
    assert read(cells) == [*MOMENTS, MOMENTS[1]]
    assert read(["1/13/24 12:10 AM", "1/5/70 12:10 PM"]) == [
        datetime(2024, 1, 13, 0, 10),
        datetime(1970, 1, 5, 12, 10),
    ]


@pytest.mark.parametrize(
    ("pattern", "first", "frequency"),
    [
        ("%d/%m/%y", "2013-01-31", "ME"),
        ("%d/%m/%y", "2015-01-01", "MS"),
        ("15.%m.%y", "2014-01-01", "MS"),
        ("%y/%m/%d", "2015-01-01", "MS"),
        ("%y/%m/%d", "2015-01-31", "ME"),
    ],
)
def test_monthly_dates_with_short_years_are_refused(pattern, first, frequency):
    cells = pd.date_range(first, periods=120, freq=frequency).strftime(pattern).tolist()
    with pytest.raises(TfbertError, match="no row tells which"):
        read(cells)


def test_a_short_year_comes_first_where_nothing_else_fits():
    assert read(["98/12/05", "99/03/04"]) == [datetime(1998, 12, 5), datetime(1999, 3, 4)]


def test_the_slow_parser_reads_each_day_and_not_each_timestamp(monkeypatch):
    calls = []
    parse = parser.parser.parse

    def counting_parse(*args, **kwargs):
        calls.append(args)
        return parse(*args, **kwargs)

    monkeypatch.setattr(parser.parser, "parse", counting_parse)
    moments = pd.date_range("2024-03-20", periods=2000, freq="5min")
    assert read(moments.strftime("%d/%m/%y %H:%M").tolist()) == moments.tolist()
    assert 0 < len(calls) < 50


def test_months_among_full_dates_are_counted(capsys):
    months = [datetime(2024, 3, 1), datetime(2024, 4, 1), datetime(2024, 7, 1)]
    assert read(["2024-03", "April 2024", "2024-Q3"]) == months
    assert not capsys.readouterr().out
    assert read(["2024-03", "April 2024", "2024-07-01"]) == months
    assert "only a month or a quarter in 2 rows (row 1, 2)" in capsys.readouterr().out


@pytest.mark.parametrize("units", [(1000, 1000, 1), (1, 1, 1000), (10**9, 1, 10**6)])
def test_unix_times_may_mix_their_units(units):
    seconds = [int((each - EPOCH).total_seconds()) for each in MOMENTS]
    assert read([time * unit for time, unit in zip(seconds, units, strict=True)]) == MOMENTS


@pytest.mark.parametrize(
    ("pattern", "placeholders"),
    [
        ("%Y-%m-%d", ["9999-12-31", "0000-00-00", "0001-01-01", "1900-01-01", "1753-01-01"]),
        ("%Y-%m-%d", ["1970-01-01", "1969-12-31 19:00", "1899-12-30", "2099-12-31", "4712-12-31"]),
        ("%Y-%m-%d", ["9999-12-31T23:59:59-05:00", "0001-01-01T00:00+01:00", "0000-00-00 00:00"]),
        ("%m/%d/%Y", ["12/31/9999", "1/1/0001 12:00:00 AM", "00/00/0000", "1/0/1900", "1/1/70"]),
        ("%Y%m%d", [99991231, 0, 19000101, 99999999]),
    ],
)
def test_a_placeholder_is_no_date(pattern, placeholders):
    times = read([each.strftime(pattern) for each in DAYS] + placeholders)
    assert times == DAYS + [pd.NaT] * len(placeholders)


def test_a_placeholder_among_unix_times_is_no_date():
    seconds = [int((each - EPOCH).total_seconds()) for each in MOMENTS]
    assert read([*seconds, 0, -1, 253402300799, 2**31 - 1]) == MOMENTS + [pd.NaT] * 4


def test_the_day_of_a_placeholder_is_real_among_its_neighbours():
    assert read(["1969-06-02", "1970-01-01", "1971-08-09"])[1] == EPOCH
    assert read([1900, 1950, 2000]) == [datetime(year, 1, 1) for year in (1900, 1950, 2000)]


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_unix_time_in_any_unit(unit):
    assert read([int((each - EPOCH).total_seconds()) * unit for each in MOMENTS]) == MOMENTS


def test_objects_zones_years_and_a_spreadsheets_days():
    east = timezone(timedelta(hours=2))
    cells = [date(2023, 12, 5), datetime(2024, 3, 4, 16, 5, tzinfo=east), "2024-03-28T18:00-05:00"]
    assert read(cells) == [DAYS[0], *MOMENTS[1:]]
    assert read([2019, "2020.0"]) == [datetime(2019, 1, 1), datetime(2020, 1, 1)]
    assert read([(each - datetime(1899, 12, 30)).days for each in DAYS]) == DAYS


def test_an_empty_cell_has_no_date():
    assert pd.isna(read(["2024-03-04", None, " ", "N/A"])).tolist() == [False, True, True, True]
    assert pd.isna(read([None])).all()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/01/2024", "03/04/2024"], "row 2: .* 03 April 2024 with the day first, and 04 March"),
        (["21/02/22", "22/02/23"], "with the year first, and no row tells which"),
        (["28/03/2024", "03/29/2024"], "'03/29/2024' .* month first, and '28/03/2024' the day"),
        (["28/03/2024", "31/02/2024"], "row 2: '31/02/2024' under 'when' is no date"),
        (["2024-03-04", "yesterday"], "row 2: 'yesterday'"),
        (["5 March", "6 March"], "no date with a year"),
        (["12:30", "13:30"], "no date with a year"),
        (["2024-03-04", "2024"], "row 2: '2024' .* no date with a year"),
        (["2024-03-04", "today"], "row 2: 'today'"),
        (["Mar 5 12:30:00 +0200"], "no date with a year"),
        (["5 March 2024", "Monday 2024"], "row 2: 'Monday 2024'"),
        (["28/03/2024 10:00", "28/03/2024 25:00"], "row 2: '28/03/2024 25:00'"),
        (["28 03, 2024", "03 29, 2024"], "has the month first"),
        ([1, 2, 3], "no date with a year"),
    ],
)
def test_what_is_ambiguous_or_no_date_is_refused_with_the_cause(cells, cause):
    with pytest.raises(TfbertError, match=cause):
        read(cells)


def test_numbers_are_plainly_dates_only_under_such_a_heading():
    columns = {"id": [1303862400, 1346976000], "Time": [1303862400, 1346976000]}
    columns |= {"sent": ["03/04/2024", "05/04/2024"], "version": ["1.2.30", "1.20.45"]}
    columns |= {"price": [2019, 2020], "note": ["in May 2020 it broke", "fine"], "date": ["", ""]}
    assert find_date_columns(read_dataframe(pd.DataFrame(columns)), range(7)) == ["Time", "sent"]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("candidate", ["10501", "30503"]),
        ("candidate", ["1303862400", "1346976000"]),
        ("updated_by", ["20001", "40004"]),
        ("response_time", ["20001", "40004"]),
        ("sku", ["1001-2", "1002-4"]),
        ("sku", ["2001-02", "2002-04"]),
        ("part", ["10-11-32", "12-01-45"]),
        ("order", ["20240304-0012", "20240305-0013"]),
        ("ticket", ["MAR-1234", "MAR-1240"]),
    ],
)
def test_ids_stay_as_they_are(heading, cells):
    table = read_dataframe(pd.DataFrame({heading: cells}))
    assert find_date_columns(table, [0]) == []
    assert read_dates_or_texts(table, heading, "--by").tolist() == cells


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("createdAt", ["1709251200", "1711929600"]),
        ("orderdate", ["45352", "45383"]),
        ("Month", ["2024-03", "2024-04"]),
        ("sold", ["01/Mar/24 12:00 AM", "April 1, 2024"]),
    ],
)
def test_plain_dates_are_sliced_as_dates(heading, cells):
    table = read_dataframe(pd.DataFrame({heading: [*cells, "0000-00-00"]}))
    times = read_dates_or_texts(table, heading, "--by").tolist()
    assert times == [datetime(2024, 3, 1), datetime(2024, 4, 1), pd.NaT]


def test_ambiguous_dates_are_sliced_as_text(capsys):
    cells = ["03/04/2024", "05/04/2024"]
    table = read_dataframe(pd.DataFrame({"sent": cells}))
    assert read_dates_or_texts(table, "sent", "--by").tolist() == cells
    assert "no row tells which" in " ".join(capsys.readouterr().out.split())
