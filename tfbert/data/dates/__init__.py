"""Parses the dates in a column of a table. Start at `columns.py`."""

from tfbert.data.dates.columns import read_dates_or_texts as read_dates_or_texts  # noqa: E402, E501, F401, I001, RUF100  # fmt: skip  # MOVED
