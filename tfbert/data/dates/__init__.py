"""Parses the dates in a column of a table. Start at `columns.py`."""
