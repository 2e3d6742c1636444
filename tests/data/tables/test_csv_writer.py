"""Writing CSV that a spreadsheet can open safely."""

import csv
from pathlib import Path

from tfbert.data import tables


def test_text_is_never_written_as_a_formula_and_numbers_stay_numbers():
    cells = ["=1+1", "@a", "-a", "+cmd", "-1.5", "tea"]
    tables.write_table(Path("t.csv"), ["text", "number"], [(cell, -1 / 3) for cell in cells])
    with Path("t.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    assert [text for text, _ in rows] == ["'=1+1", "'@a", "'-a", "'+cmd", "-1.5", "tea"]
    assert float(rows[0][1]) == -1 / 3
