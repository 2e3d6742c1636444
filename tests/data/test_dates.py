from datetime import date, datetime, timedelta, timezone

import pandas as pd
import pytest

from tfbert.data.dates import date_columns, read_dates
from tfbert.data.tables import frame_table
from tfbert.runtime.errors import TfbertError

MOMENTS = [datetime(2023, 12, 5, 9, 30), datetime(2024, 3, 4, 14, 5), datetime(2024, 3, 28, 23, 0)]
DAYS = [each.replace(hour=0, minute=0) for each in MOMENTS]
EPOCH = datetime(1970, 1, 1)


def read(cells):
    table = frame_table(pd.DataFrame({"when": pd.Series(cells, dtype=object), "text": "tea"}))
    return read_dates(table, "when", "--by").tolist()


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%-m月%-d日", "%d/%m/%Y", "%-m/%-d/%Y"),
        *("%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%y/%m/%d", "%d %B %Y", "%b %d, %Y", "%d-%b-%y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S UTC", "%Y%m%d%H%M%S", "%m/%d/%Y %I:%M %p"),
        *("%d.%m.%Y, %H:%M", "%a %b %d %H:%M:%S +0000 %Y", "%a %b %d %H:%M:%S PDT %Y"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%Y/%m/%d %H:%M", "%B %d, %Y at %I:%M %p"),
    ],
)
def test_dates_as_people_write_them(pattern):
    expected = MOMENTS if "%M" in pattern else DAYS
    assert read([each.strftime(pattern) for each in MOMENTS]) == expected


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
    assert date_columns(frame_table(pd.DataFrame(columns)), range(7)) == ["Time", "sent"]
