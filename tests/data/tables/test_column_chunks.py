"""Arrays of floats are written whole, and every format then holds what it would from rows."""

import csv
import datetime
import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from pyarrow import parquet

from tfbert.data.tables.writing import write_column_chunks, write_table

HEADER = ["text", '100% "sure"', "=small", "empty", "odd"]
COLUMNS = [
    ["=1+1", 'a,"b"\t', "two\r\nlines", ""],
    np.array([1.0, 0.0, -1 / 3, 1e22]),
    np.array([1e-5, 1.5e-7, 5e-324, 0.1 + 0.2]),
    [None, "", None, "x"],
    np.array([np.nan, np.inf, 2.0, -0.5]),
]


def parse_number(cell):
    return float(cell) if cell[-1:].isdigit() and cell[0] != "'" else cell


def read_cells(path):
    if path.suffix == ".xlsx":
        return list(openpyxl.load_workbook(path).active.values)
    if path.suffix == ".parquet":
        return str(parquet.read_table(path).to_pylist())
    if path.suffix == ".json":
        return str(json.loads(path.read_text()))
    if path.suffix == ".jsonl":
        return str([json.loads(line) for line in path.read_text().splitlines()])
    with path.open(newline="") as file:
        rows = csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        return [list(map(parse_number, row)) for row in rows]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx"])
def test_arrays_are_read_back_as_the_same_cells_in_rows_are(suffix):
    lists = [np.array(column, object).tolist() for column in COLUMNS]
    from_rows, from_arrays = Path(f"rows{suffix}"), Path(f"arrays{suffix}")
    write_table(from_rows, HEADER, [*zip(*lists, strict=True)] * 2)
    write_column_chunks(from_arrays, HEADER, [COLUMNS, COLUMNS])
    assert read_cells(from_arrays) == read_cells(from_rows)


def test_an_empty_cell_is_quoted_only_where_its_line_would_be_blank():
    path = Path("t.csv")
    write_column_chunks(path, ["a", "b"], [[["", "@x"], np.array([1.0, -0.25])]])
    assert path.read_bytes() == b"a,b\r\n,1.0\r\n'@x,-0.25\r\n"
    write_column_chunks(path, ["a"], [[["", "x"]]])
    assert path.read_bytes() == b'a\r\n""\r\nx\r\n'


def test_a_new_workbook_keeps_each_cell_s_type_and_value():
    times = [datetime.datetime(2024, 2, 29, 13, 5), datetime.time(7, 30), datetime.timedelta(2, 60)]
    cells = [*times, True, None, -7, " <a & b> é\n", "=1+1", "#N/A"]
    columns = [*([cell] for cell in cells), [datetime.date(1999, 1, 2)], np.array([0.1 + 0.2])]
    write_column_chunks(Path("t.xlsx"), list("abcdefghijk"), [columns])
    _, row = openpyxl.load_workbook("t.xlsx").active.rows
    assert [cell.value for cell in row] == [*cells, datetime.datetime(1999, 1, 2), 0.1 + 0.2]
    assert "".join(cell.data_type for cell in row) == "dddbnnsssdn"
