"""Reads and writes the user's tables, in any of their formats.

`reading.py` is the main path. It has `formats.py` choose the reader for a file, and `adapting.py`
make the result fit for training. Each format has a file of its own.
"""

from tfbert.data.tables.reading import read_table
from tfbert.data.tables.writing import write_table

__all__ = ["read_table", "write_table"]
